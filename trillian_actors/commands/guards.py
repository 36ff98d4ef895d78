"""`//guard`: the runtime guard and its stored values."""

from trillian_actors.commands.definition import (
    Answer,
    Context,
    create_usage_error,
    require_no_arguments,
    split_first_word,
    verb,
)
from trillian_actors.exceptions import InvalidArgumentError
from trillian_actors.features.recipes import guards
from trillian_actors.features.recipes import loader as recipe_loader
from trillian_actors.features.trillians import creation
from trillian_actors.records.processes import ProcessRole
from trillian_actors.records.recipes import Guard
from trillian_actors.utils.validation import normalize_guard_path

RUNTIME_GUARD_MAX_ROUNDS = 3
TRIGGERS = ("stop", "terminate", "both")


@verb(
    "guard",
    "[get] | script PATH | inline CODE | trigger stop|terminate|both | clear "
    "| status [session] [set KEY VALUE | del KEY | clear]",
    words=("get", "script", "inline", "trigger", "clear", "status"),
)
def guard(context: Context, text: str) -> str | Answer:
    """A script that can send a worker back to work when it is about to finish."""
    current_guard = context.steering.guard
    match split_first_word(text):
        case "" | "get", "":
            return _describe_guards(context)
        case "script", path if path:
            return _set_guard(
                context,
                Guard.model_validate({"script": normalize_guard_path(path), "maxRounds": RUNTIME_GUARD_MAX_ROUNDS}),
            )
        case "inline", code if code:
            return _set_guard(
                context, Guard.model_validate({"scriptBody": code, "maxRounds": RUNTIME_GUARD_MAX_ROUNDS})
            )
        case "trigger", _ if not current_guard:
            raise InvalidArgumentError("No runtime guard is set; set one with `script` or `inline` first.")
        case "trigger", trigger if current_guard and trigger.lower() in TRIGGERS:
            return _set_guard(context, current_guard.model_copy(update={"trigger": trigger.lower()}))
        case "clear", "":
            _store_guard(context, None)
            return "The runtime guard is cleared."
        case "status", remainder:
            return _handle_status(context, remainder)
    raise create_usage_error("guard", text)


def _set_guard(context: Context, new_guard: Guard) -> str:
    guards.check_syntax(guards.load_source(context.db, context.trillian, context.trillian.project, new_guard))
    _store_guard(context, new_guard)
    scope = context.process.name if context.process.role is ProcessRole.WORKER else "every worker"
    return f"The guard is set for {scope}, with trigger {new_guard.trigger} and {new_guard.max_rounds} rounds."


def _store_guard(context: Context, new_guard: Guard | None) -> None:
    context.update_steering(guard=new_guard)
    context.db.trillians.update_fields(context.trillian.id, guard_errors=None)


def _describe_guards(context: Context) -> Answer:
    db = context.db
    process = context.process
    current_guard = context.steering.guard
    recipe_name = creation.get_worker_recipe_name(db, context.trillian, process)
    recipe_guard_count = len(recipe_loader.load_recipe(db, process.tenant, process.project, recipe_name).guard)
    description = (
        f"{current_guard.script or current_guard.script_body} (trigger {current_guard.trigger})"
        if current_guard
        else "none"
    )
    value: dict[str, object] = {
        "runtime": current_guard and current_guard.model_dump(by_alias=True),
        "recipeGuards": recipe_guard_count,
    }
    message = f"Runtime guard: {description}\nRecipe guards: {recipe_guard_count}"
    if error := next(reversed(context.trillian.guard_errors.values()), ""):
        value["lastError"] = error
        message += f"\nLast error: {error}"
    return Answer(message, value)


def _handle_status(context: Context, text: str) -> Answer:
    word, remainder = split_first_word(text)
    is_session_scope = word == "session"
    record = context.trillian if is_session_scope else context.process
    values = dict(record.guard_values)
    action, arguments = split_first_word(remainder if is_session_scope else text)
    key, value = split_first_word(arguments, lower=False)
    if action == "set" and value:
        values[key] = value
    elif action == "del" and key:
        require_no_arguments(value)
        values.pop(key, None)
    elif action == "clear" and not key:
        values = {}
    elif action:
        raise create_usage_error("guard status", text)
    table = context.db.trillians if is_session_scope else context.db.processes
    table.update_fields(record.id, guard_values=guards.to_storable_values(values))
    return Answer("\n".join(f"{name}: {stored}" for name, stored in values.items()) or "No values.", values)
