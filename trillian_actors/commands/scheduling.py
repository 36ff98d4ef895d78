"""`//after`: run a command later."""

import re

from trillian_actors.commands.definition import Answer, Command, Context, split_first_word, verb
from trillian_actors.exceptions import InvalidArgumentError, NotFoundError
from trillian_actors.features.hooks import runner as hook_runner
from trillian_actors.records.budgets import NEVER
from trillian_actors.records.events import RUN_COMMAND, format_timestamp

# Trigger intervals have another syntax: they require a unit, and are limited to between a second and a year.
SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


@verb("after", "DELAY COMMAND | list | cancel ID", words=("list", "cancel"), on_lane=False)
def after(context: Context, text: str) -> str | Answer:
    """Runs a command later, also across restarts. DELAY is like 90s, 10m, 2h or 1d."""
    db = context.db
    word, remainder = split_first_word(text)
    pending = {
        entry.id: entry for entry in db.outbox.list_by_trillian(context.trillian.id) if entry.action == RUN_COMMAND
    }
    if word in ("", "list"):
        lines = [
            f"{entry.id} {format_timestamp(entry.due % NEVER)} //{entry.arguments['line']}"
            for entry in pending.values()
        ]
        return Answer("\n".join(lines) or "No command is scheduled.", list(pending))
    if word == "cancel":
        if remainder not in pending:
            raise NotFoundError(f"No command {remainder[:40]} is scheduled; `//after list` shows them.")
        db.outbox.remove(remainder)
        return "Cancelled."
    delay = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?)([smhd]?)", word)
    command = Command.parse(remainder)
    if not delay or not context.has_verb(command.name):
        raise InvalidArgumentError("A delay and a known command are needed.")
    due = db.now() + float(delay[1]) * SECONDS_PER_UNIT[delay[2]]
    line = f"{command.name} {command.text}".rstrip()
    if due >= NEVER:
        raise InvalidArgumentError("That delay is too long.")
    entry_id = hook_runner.enqueue_action(
        db, context.trillian, RUN_COMMAND, due, line=line, target=command.target or context.target or ""
    )
    return Answer(f"Scheduled for {format_timestamp(due)} as {entry_id}.", entry_id)
