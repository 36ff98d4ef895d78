"""Selects the inbox messages to include in the next model request."""

from trillian_actors.engine.run import Run
from trillian_actors.records.events import EventKind, InboxMessage

MAX_BATCH_SIZE = 16
DELAY_FRACTION = 1 / 8  # of the duration of the last model call
MIN_DELAY_SECONDS = 0.02
MAX_DELAY_SECONDS = 0.25
MAX_DELAY_COUNT = 3


def read_message_batch(run: Run) -> list[InboxMessage]:
    """Return the pending messages that one model request may include, without waiting."""
    return run.engine.select_batch(run.read_inbox(MAX_BATCH_SIZE))


def collect_message_batch(run: Run) -> list[InboxMessage]:
    """Return the first batch of a run, debounced while other processes of the Trillian are working.

    A message that arrives just after a model call has started waits for that call, and then costs another one.
    """
    inbox_messages = run.read_inbox(MAX_BATCH_SIZE)
    delay_seconds = _get_delay_seconds(run)
    delay_count = MAX_DELAY_COUNT if delay_seconds >= MIN_DELAY_SECONDS else 0
    for _ in range(delay_count):
        message_count = len(inbox_messages)
        is_user_waiting = any(message.event.kind is EventKind.CHAT for message in inbox_messages)
        if message_count in (0, MAX_BATCH_SIZE) or is_user_waiting:
            break
        if not run.store.db.processes.has_other_claimed_process(run.process):
            break
        run.sleep(delay_seconds)
        inbox_messages = run.read_inbox(MAX_BATCH_SIZE)
        if len(inbox_messages) <= message_count:
            break
    return run.engine.select_batch(inbox_messages)


def _get_delay_seconds(run: Run) -> float:
    exchanges = run.transcript.exchanges
    if not exchanges or run.engine.is_worker:
        return 0
    return min(exchanges[-1].step.seconds * DELAY_FRACTION, MAX_DELAY_SECONDS)
