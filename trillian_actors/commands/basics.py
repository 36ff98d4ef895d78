"""Verbs for diagnostics, the status label and the mode."""

from trillian_actors.commands.definition import Answer, Context, require_no_arguments, verb
from trillian_actors.exceptions import InvalidArgumentError
from trillian_actors.features.processes import service as process_service
from trillian_actors.records.events import OutboxEntry
from trillian_actors.records.processes import ProcessRole

MAX_LABEL_LENGTH = 48
# Each built-in mode, and whether it is the planning mode.
BUILT_IN_MODES = {"normal": False, "planning": True, "plan": True}


def _allow_any_arguments(text: str) -> bool:
    return True


@verb("ping", for_models=_allow_any_arguments)
def ping(context: Context, text: str) -> str:
    """Answers pong once the lane is free."""
    return "pong"


@verb("echo", "TEXT", for_models=_allow_any_arguments)
def echo(context: Context, text: str) -> str:
    """Answers with the text."""
    return text


@verb("status.set", "LABEL", for_models=_allow_any_arguments)
def status_set(context: Context, text: str) -> Answer:
    """Sets the label that the chat and `list` show."""
    if not text or len(text) > MAX_LABEL_LENGTH or not text.isprintable():
        raise InvalidArgumentError(f"A label is one line of 1 to {MAX_LABEL_LENGTH} characters.")
    context.db.trillians.update_fields(context.trillian.id, label=text)
    return Answer(f"Status: {text}", text)


@verb("status.clear", for_models=_allow_any_arguments)
def status_clear(context: Context, text: str) -> str:
    """Removes the label."""
    require_no_arguments(text)
    context.db.trillians.update_fields(context.trillian.id, label=None)
    return "Status cleared."


def _is_planning_mode(text: str) -> bool:
    return BUILT_IN_MODES.get(text.lower(), False)


@verb(
    "mode.set",
    "normal|planning|low|high|sleep",
    words=("normal", "planning", "low", "high", "sleep"),
    urgent=_is_planning_mode,
    for_models=_is_planning_mode,
)
def mode_set(context: Context, text: str) -> Answer:
    """In planning mode the whole Trillian only reads and proposes. A Nature's own modes set its pace and model."""
    db = context.db
    trillian = context.trillian
    requested_mode = text.lower()
    if requested_mode not in (*BUILT_IN_MODES, *context.nature.modes):
        raise InvalidArgumentError(
            f"Nature {trillian.nature} has the modes {', '.join(['normal', 'planning', *context.nature.modes])}."
        )
    planning = BUILT_IN_MODES.get(requested_mode, False)
    nature_mode = None if requested_mode in BUILT_IN_MODES else requested_mode
    if planning:
        nature_mode = trillian.nature_mode
    db.trillians.update_fields(trillian.id, planning=planning, nature_mode=nature_mode)
    if nature_mode != trillian.nature_mode:
        db.processes.increment_revision(db.now(), trillian=trillian.id)
        db.outbox.upsert(OutboxEntry.create_rearm_entry(trillian, db.now()))
    if planning != trillian.planning:
        for process in db.processes.list_open(trillian.id):
            # A running turn does not reload the mode. Leaving planning mode does not interrupt a worker's command.
            if (
                process.claim
                and not (context.by_model and process.id == context.process.id)
                and (planning or process.role is not ProcessRole.WORKER)
            ):
                process_service.interrupt_process(db, process)
    mode = "planning" if planning else nature_mode or "normal"
    return Answer(f"Mode: {mode}.", mode)
