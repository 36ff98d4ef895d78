"""Completion guards: Python that runs in Monty's sandbox, with no files, network or environment."""

import ast
import json
import textwrap
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from trillian_actors.exceptions import InvalidArgumentError, truncate_to_line
from trillian_actors.features.messaging import messages
from trillian_actors.features.recipes import loader as recipe_loader
from trillian_actors.records.processes import TrillianRecord
from trillian_actors.records.recipes import Guard
from trillian_actors.store import Db
from trillian_actors.utils.validation import truncate_to_max_bytes

TIMEOUT_SECONDS = 30
MEMORY_BYTES = 64 * 2**20
MAX_VALUE_CHARACTERS = 20_000
MAX_STORED_ERRORS = 20

_PRELUDE = """
class _Scope:
    pass
vance = _Scope()
vance.params = params
vance.guard = guard = _Scope()
for _name, _value in _facts.items():
    setattr(guard, _name, _value)
_prompts = []
def continue_with(prompt):
    if _facts["round"] >= _facts["maxRounds"]:
        return False
    _prompts.append(str(prompt))
    return True
guard.continueWith = continue_with
"""


class GuardResult(NamedTuple):
    prompt: str | None
    loop_values: dict[str, Any]
    session_values: dict[str, Any]


def load_source(db: Db, trillian: TrillianRecord, project: str, guard: Guard) -> str:
    """Return the code of `guard`. A script path is resolved for `project`, then for the Trillian's project."""
    text = guard.script_body
    if guard.script:
        path = guard.script
        cascade = recipe_loader.ConfigCascade(db, trillian.tenant, [project, trillian.project], [path])
        text = text or cascade.resolve_text(project, path) or cascade.resolve_text(trillian.project, path) or ""
        if not text:
            raise InvalidArgumentError(f"There is no guard script {path} in project {project}; write it first.")
    return textwrap.dedent(text.replace("\r\n", "\n"))


def check_syntax(code: str) -> None:
    try:
        ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InvalidArgumentError(f"The guard is not valid Python: {error}.") from None


def evaluate_guard(
    code: str, facts: dict[str, Any], params: dict[str, Any], read_document: Callable[[str], str | None]
) -> GuardResult:
    """Run the guard `code`. Any error in the script propagates to the caller."""
    from pydantic_monty import Monty, ResourceLimits  # imported here because few actors need it

    limits = ResourceLimits(
        max_memory=MEMORY_BYTES, max_feed_duration_secs=TIMEOUT_SECONDS, max_total_sleep_secs=TIMEOUT_SECONDS
    )
    with Monty(request_timeout=TIMEOUT_SECONDS + 1) as pool, pool.checkout(limits=limits) as session:
        session.feed_run(_PRELUDE, inputs={"_facts": facts, "params": params})
        session.feed_run(code, external_lookup={"read_document": read_document}, print_callback=lambda *_: None)
        prompts, loop_values, session_values = session.feed_run("[_prompts, guard.loopValues, guard.sessionValues]")
    return GuardResult(
        str(prompts[0]) if prompts else None, to_storable_values(loop_values), to_storable_values(session_values)
    )


def record_error(db: Db, trillian: str, guard: Guard, error: str) -> None:
    """Record the error of `guard`, and post it to the chat unless this guard has failed before."""
    errors = db.trillians.require(trillian).guard_errors
    name = guard.script or guard.script_body
    key = str(zlib.crc32(name.encode()))
    text = truncate_to_max_bytes(f"`{truncate_to_line(name, 60)}`: {truncate_to_line(error)}")
    if not errors.pop(key, None):
        messages.post_chat_message(db, trillian, f"A guard failed, which counts as a pass. {text}")
    db.trillians.update_fields(trillian, guard_errors=dict([*errors.items(), (key, text)][-MAX_STORED_ERRORS:]))


def to_storable_values(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` as JSON data that MongoDB can store."""
    text = json.dumps(dict(values), default=str)
    if len(text) > MAX_VALUE_CHARACTERS or "\\u0000" in text:
        raise InvalidArgumentError(f"A guard's values are plain data of up to {MAX_VALUE_CHARACTERS:,} characters.")
    return dict(json.loads(text, parse_int=lambda digits: int(digits) if len(digits) < 19 else float(digits)))
