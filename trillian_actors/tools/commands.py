"""The tool with which a model applies an allowed `//` command to its own process."""

from trillian_actors.exceptions import Denied
from trillian_actors.tools.context import ToolContext
from trillian_actors.tools.definition import tool
from trillian_actors.utils.validation import NonEmptyText


@tool(reloads_config=True)
def engine_command(call: ToolContext, command: NonEmptyText) -> str:
    """Apply one of your allowed commands to yourself.

    Args:
        command: The verb and its text, such as "status.set reviewing".
    """
    from trillian_actors.commands import (
        definition,
        dispatch,
    )
    from trillian_actors.commands import (
        registry as verb_registry,
    )  # imported on use, because few recipes allow commands

    def deny_nested_command(line: str) -> definition.CommandResult:
        raise Denied("Permission denied: a model's command cannot run others.")

    parsed = definition.Command.parse(command)
    db = call.db
    verb = verb_registry.find_verb(parsed.name) if parsed.name in call.allowed_commands else None
    if not verb or parsed.target or not verb.for_models(parsed.text):
        allowed_names = ", ".join(call.allowed_commands)
        raise Denied(
            f"Permission denied: you may use {allowed_names} on yourself, and only where that loosens no limit."
        )
    process = db.processes.get(call.process.id) or call.process
    trillian = db.trillians.require(call.trillian.id)
    context = definition.Context(
        db, trillian, process, call.nature, None, deny_nested_command, verb_registry.has_verb, by_model=True
    )
    result = dispatch.execute_command(context, parsed)
    db.counters.increment(trillian.tenant, verb.name, result.outcome)
    return result.message
