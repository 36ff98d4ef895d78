"""What a Trillian has promised to do later. A fulfilled promise becomes a task, so its result reaches the human."""

from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, tzinfo

from pydantic import TypeAdapter

from trillian_actors.exceptions import ConflictError, InvalidArgumentError, NotFoundError, truncate_to_line
from trillian_actors.features.budgets.limits import EffectiveLimits
from trillian_actors.features.tasks import service as task_service
from trillian_actors.records.base import generate_id
from trillian_actors.records.events import OutboxEntry
from trillian_actors.records.processes import TrillianRecord
from trillian_actors.records.tasks import TaskRecord
from trillian_actors.records.threads import Promise
from trillian_actors.store import Db

MAX_OPEN_PROMISES = 100
DEFAULT_TIME_OF_DAY = time(9)
MAX_DUE_TIMESTAMP = datetime(9999, 1, 1, tzinfo=UTC).timestamp()  # can be formatted in every time zone


def add_promise(db: Db, trillian: TrillianRecord, text: str, when: str) -> str:
    zone = EffectiveLimits.load(db, trillian).trillian_limits.zone
    due = _parse_due_time(when.strip(), zone, db.now())
    if due <= db.now():
        raise InvalidArgumentError(f"That is in the past; it is now {_format_local_time(db.now(), zone)}.")
    if len(db.promises.list_by_trillian(trillian.id)) >= MAX_OPEN_PROMISES:
        raise ConflictError(f"{MAX_OPEN_PROMISES} promises are open, which is the limit; drop one first.")
    promise = Promise(id=generate_id(), trillian=trillian.id, text=text, due=due)
    if _is_delay(when):
        promise.scheduled_at = db.now()
    db.promises.add(promise)
    db.outbox.upsert(OutboxEntry.create_rearm_entry(trillian, db.now()))
    return f"Promise {promise.id} is due on {_format_local_time(due, zone)}."


def format_promises(db: Db, trillian: TrillianRecord) -> str:
    zone = EffectiveLimits.load(db, trillian).trillian_limits.zone
    lines = [
        f"{promise.id} {_format_local_time(promise.due, zone)}: {truncate_to_line(promise.text)}"
        for promise in db.promises.list_by_trillian(trillian.id)
    ]
    return "\n".join(lines) or "No promise is open."


def drop_promise(db: Db, trillian: TrillianRecord, id: str) -> Promise:
    promise = db.promises.get(id)
    if not promise or promise.trillian != trillian.id:
        raise NotFoundError(f"No promise {truncate_to_line(id, 80)} is open; check its id.")
    db.promises.remove(id)
    return promise


def fulfill_promise(db: Db, trillian: TrillianRecord, id: str) -> TaskRecord:
    return task_service.enqueue_task(db, trillian, drop_promise(db, trillian, id).text, by_model=True)


def _parse_due_time(text: str, zone: tzinfo | None, now: float) -> float:
    """Parse a local time or an ISO 8601 duration. Durations are needed because a prompt has no time of day."""
    with suppress(ValueError, OverflowError):
        if _is_delay(text):
            due = now + TypeAdapter(timedelta).validate_python(text.upper()).total_seconds()
        else:
            local_time = datetime.fromisoformat(text)
            if len(text) <= len("YYYY-MM-DD"):
                local_time = datetime.combine(local_time, DEFAULT_TIME_OF_DAY)
            due = local_time.replace(tzinfo=local_time.tzinfo or zone).timestamp()
        if due < MAX_DUE_TIMESTAMP:
            return due
    raise InvalidArgumentError(
        "Give the local time as YYYY-MM-DD or YYYY-MM-DDTHH:MM, or a delay such as PT2H or PT30M."
    )


def _is_delay(text: str) -> bool:
    return text.strip().upper().startswith("P")


def _format_local_time(at: float, zone: tzinfo | None) -> str:
    return f"{datetime.fromtimestamp(at, zone):%A %Y-%m-%d %H:%M}"
