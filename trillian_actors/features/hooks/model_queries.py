"""Single model requests with structured output, such as a Nature's reflection. They count against the budgets."""

import json
from contextlib import suppress
from dataclasses import dataclass

from pydantic import BaseModel

from trillian_actors.exceptions import ConfigurationError, NotFoundError
from trillian_actors.features.budgets.enforcer import BudgetEnforcer, record_usages
from trillian_actors.features.budgets.limits import EffectiveLimits
from trillian_actors.features.recipes import loader as recipe_loader
from trillian_actors.records.budgets import BudgetExceededError
from trillian_actors.records.events import escape_reserved_tags
from trillian_actors.records.llm import Model, ModelRequest
from trillian_actors.records.processes import TrillianRecord, TrillianState
from trillian_actors.records.recipes import SINGLE_SHOT_ENGINE
from trillian_actors.records.settings import Settings
from trillian_actors.store import Db, Store

RETRY_PROMPT = "That was not the JSON object that was asked for. Answer with it alone."
MAX_SEARCHED_CHARACTERS = 50_000


class TrillianStoppedError(Exception):
    """A hook asked a model while its Trillian is stopped or archived. The hook runs again once that ends."""


@dataclass
class StructuredModelClient:
    store: Store
    settings: Settings
    model: Model

    def query[A: BaseModel](
        self,
        trillian_id: str,
        recipe_name: str,
        text: str,
        answer_type: type[A],
        task: str | None,
        variables: dict[str, str],
    ) -> A | None:
        """Send `text` with the recipe `recipe_name`, and parse the reply as `answer_type`.

        Returns:
            None if no attempt gives a valid reply, or if the budget of `task` is exhausted.
        """
        db = self.store.db
        trillian = db.trillians.require(trillian_id)
        if not db.accounts.get_by_name(trillian.tenant, trillian.account):
            raise NotFoundError(f"{trillian.account} is closed.")
        recipe = recipe_loader.load_recipe(db, trillian.tenant, trillian.project, recipe_name)
        if recipe.engine != SINGLE_SHOT_ENGINE:
            raise ConfigurationError(f"Recipe {recipe_name} must have `engine: {SINGLE_SHOT_ENGINE}`. Correct it.")
        params = recipe_loader.merge_params(recipe, trillian.params)
        limits = EffectiveLimits.load(db, trillian)
        template_variables = variables | {"taskId": task, "params": params.model_dump(by_alias=True, exclude_none=True)}
        prompt = recipe_loader.render_template(
            recipe.prompt_prefix, template_variables, f"Recipe {recipe_name}, promptPrefix"
        )
        models = self.settings.resolve_distinct(params.model, *params.fallback_models)
        tasks = [task] if task else []
        budget_enforcer = BudgetEnforcer(
            self.store, self.settings, before_attempt=lambda: require_running(db, trillian_id)
        )
        for attempt in range(params.max_attempts):
            question = escape_reserved_tags(f"{text}\n\n{RETRY_PROMPT}" if attempt else text)
            messages = [{"role": "system", "content": prompt}, {"role": "user", "content": question}]
            request = ModelRequest(models, messages, [], params.build_model_options(), params.model_timeout_seconds)
            request.context_tokens = int(params.context_tokens)
            try:
                completion = budget_enforcer.complete(self.model, request, limits, params.context_tokens, tasks=tasks)
            except BudgetExceededError as error:
                if error.task and error.notice:  # that budget never resets, so there is nothing to wait for
                    return None
                raise
            record_usages(self.store, trillian_id, tasks, [completion.spend])
            result = parse_answer(str(completion.message.get("content") or ""), answer_type)
            if result is not None:
                return result
        return None


def require_running(db: Db, trillian_id: str) -> None:
    """Check that a hook of the Trillian may call a model.

    Raises:
        NotFoundError: If the Trillian is closed or deleted.
        TrillianStoppedError: If it is stopped or archived.
    """
    trillian = db.trillians.require(trillian_id)
    if trillian.state is TrillianState.CLOSED:
        raise NotFoundError(f"{trillian.account} is closed.")
    if is_stopped(db, trillian):
        raise TrillianStoppedError(f"{trillian.account} is stopped or archived.")


def is_stopped(db: Db, trillian: TrillianRecord) -> bool:
    """Return whether `trillian` is archived, or its loop is paused."""
    loop = db.processes.get(trillian.loop)
    return trillian.state is TrillianState.ARCHIVED or bool(loop and loop.paused and not loop.closed)


def parse_answer[A: BaseModel](reply: str, answer_type: type[A]) -> A | None:
    """Return the last JSON object in `reply` that is a valid `answer_type`, ignoring the surrounding text."""
    reply = reply[-MAX_SEARCHED_CHARACTERS:]
    start = len(reply)
    while (start := reply.rfind("{", 0, start)) >= 0:
        with suppress(ValueError, RecursionError):
            return answer_type.model_validate(json.JSONDecoder(strict=False).raw_decode(reply, start)[0])
    return None
