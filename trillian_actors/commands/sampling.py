"""Verbs that override the addressed process's sampling params, starting with its next model call."""

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from trillian_actors.commands.definition import Answer, Context, require_no_arguments, split_first_word, verb
from trillian_actors.exceptions import InvalidArgumentError, format_validation_error
from trillian_actors.records.recipes import SAMPLING_PARAMS, THINKING_LEVELS, Params

PARAM_KEYS = {name.replace("_", ""): to_camel(name) for name in SAMPLING_PARAMS}


def _find_param_key(word: str) -> str | None:
    return PARAM_KEYS.get(word.replace("_", "").replace("-", ""))


@verb(
    "llm",
    f"[get] | {'|'.join(PARAM_KEYS.values())} NUMBER|clear",
    words=("get", *PARAM_KEYS.values()),
    for_models=lambda text: _find_param_key(split_first_word(text)[0]) != "maxTokens",
)
def llm(context: Context, text: str) -> Answer:
    """Shows or overrides a sampling param."""
    word, value = split_first_word(text)
    if word in ("", "get"):
        require_no_arguments(value)
        overrides = {key: override for key, override in context.process.overrides.items() if key in PARAM_KEYS.values()}
        return Answer(
            ", ".join(f"{key} {override}" for key, override in overrides.items()) or "No overrides.", overrides
        )
    if not (key := _find_param_key(word)):
        raise InvalidArgumentError(f"{word[:40]!r} is not a sampling param.")
    return _set_override(context, key, value.lower())


@verb("thinking", f"[get] | {'|'.join(THINKING_LEVELS)} | clear", words=("get", "clear", *THINKING_LEVELS))
def thinking(context: Context, text: str) -> Answer:
    """Shows or overrides how hard the model thinks."""
    if text.lower() in ("", "get"):
        level = context.process.overrides.get("thinking")
        return Answer(f"thinking {level or '(not set)'}", level)
    return _set_override(context, "thinking", text.lower())


def _set_override(context: Context, key: str, text: str) -> Answer:
    overrides = {name: value for name, value in context.process.overrides.items() if name != key}
    if text != "clear":
        try:
            overrides[key] = Params.model_validate({key: text}).model_dump(by_alias=True)[key]
        except ValidationError as error:
            raise InvalidArgumentError(f"{format_validation_error(error)}.") from None
    context.db.processes.update_fields(context.process.id, overrides=overrides)
    return Answer(f"{key} {overrides.get(key, 'cleared')}", overrides.get(key))
