"""`//budget`. It has no `for_models`, so no recipe can give it to a model."""

import re

from trillian_actors.commands.definition import Answer, Context, split_first_word, verb
from trillian_actors.exceptions import InvalidArgumentError
from trillian_actors.features.budgets import meters
from trillian_actors.features.budgets.limits import EffectiveLimits
from trillian_actors.records.budgets import NANODOLLARS_PER_DOLLAR, UNLIMITED, Amount
from trillian_actors.records.limits import SETTINGS_DOCUMENT, Limits
from trillian_actors.utils.yaml_loader import validate_record

MAX_LISTED_TASKS = 20
SUFFIX_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6}

_AMOUNT = re.compile(
    r"(?P<sign>\$)?\s*(?P<number>[0-9]{1,3}(?:,[0-9]{3}){1,5}(?:\.[0-9]+)?|[0-9]{1,18}(?:\.[0-9]+)?)(?P<multiple>[km]?)"
    r"\s*(?P<unit>tokens?|dollars?|usd|\$)?"
)


@verb("budget", "[task] N dollars|tokens | reset", words=("task", "reset"), on_lane=False)
def budget(context: Context, text: str) -> Answer:
    """Shows what is spent, or sets the limit per day or per task."""
    word, remainder = split_first_word(text)
    if word in ("project", "tenant"):
        raise InvalidArgumentError(f"An admin sets the budget of a {word} in the document {SETTINGS_DOCUMENT}.")
    if text.lower() == "reset":
        _store_limits(context, {})
    elif text.lower() not in ("", "get", "show"):
        limit = _parse_limit("task", remainder) if word == "task" else _parse_limit("daily", text)
        _store_limits(context, context.trillian.budget | limit)
    return _describe_budgets(context)


def _parse_limit(scope: str, text: str) -> dict[str, float]:
    match = _AMOUNT.fullmatch(text.lower())
    is_token_amount = bool(match and (match["unit"] or "").startswith("token"))
    if not match or not (match["sign"] or match["unit"]) or (match["sign"] and is_token_amount):
        raise InvalidArgumentError("Give an amount with its unit, such as 20 dollars or 500k tokens.")
    value = float(match["number"].replace(",", "")) * SUFFIX_MULTIPLIERS[match["multiple"]]
    return validate_record(
        Limits, {f"{scope}{'Token' if is_token_amount else 'Cost'}Budget": value}, "//budget"
    ).get_explicit_limits()


def _store_limits(context: Context, limits: dict[str, float]) -> None:
    context.trillian.budget = limits
    context.db.trillians.update_fields(context.trillian.id, budget=limits or None)
    context.db.processes.increment_revision(context.db.now(), trillian=context.trillian.id)
    context.db.timers.resume_deferred(context.trillian.tenant, context.trillian.id)


def _describe_budgets(context: Context) -> Answer:
    db = context.db
    effective_limits = EffectiveLimits.load(context.db, context.trillian)
    task_ids = [task.id for task in db.tasks.list_open(context.trillian.id, MAX_LISTED_TASKS)]
    lines = []
    rows = []
    for budget_limit in sorted(
        effective_limits.list_budget_limits(db.now(), task_ids), key=lambda budget_limit: budget_limit.scope == "task"
    ):
        spent, reserved = meters.get_spent_and_reserved(db, budget_limit)
        limit = budget_limit.limit
        line = (
            f"The {budget_limit.title} is {meters.format_amount(limit, limit)}. "
            f"Spent: {meters.format_amount(spent, limit)}."
        )
        if reserved.tokens:
            line += f" Reserved: {meters.format_amount(reserved, limit)}."
        lines.append(line)
        amounts = {"limit": limit, "spent": spent, "reserved": reserved}
        rows.append(
            {"scope": budget_limit.scope} | {name: _serialize_amount(amount) for name, amount in amounts.items()}
        )
    if not task_ids and (task_budget := effective_limits.list_budget_limits(db.now(), ["any"])[0]).scope == "task":
        lines.append(f"The budget of each task is {meters.format_amount(task_budget.limit, task_budget.limit)}.")
    return Answer("\n".join(lines), rows)


def _serialize_amount(amount: Amount) -> dict[str, float | None]:
    return {
        "tokens": amount.tokens if amount.tokens < UNLIMITED else None,
        "dollars": amount.nanodollars / NANODOLLARS_PER_DOLLAR if amount.nanodollars < UNLIMITED else None,
    }
