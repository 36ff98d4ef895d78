"""Predicates for a worker that has ended its turn without finishing its goal.

The three rules differ on purpose. Each docstring says what its rule is for.
"""

from trillian_actors.records.processes import Process
from trillian_actors.records.steps import TurnEndReason
from trillian_actors.store import Db


def has_asked_question(worker: Process) -> bool:
    """Return whether the last turn of `worker` ended with a question. This selects the recipient of an answer."""
    return worker.ending == TurnEndReason.ASK


def is_parked_on_question(db: Db, worker: Process) -> bool:
    """Return whether `worker` has asked a question and has nothing else to do. A Nature sees this as "parked"."""
    return has_asked_question(worker) and not (worker.paused or worker.waiting or has_pending_work(db, worker))


def needs_intervention(worker: Process) -> bool:
    """Return whether `worker` is idle after a question, a turn limit or a refusal. This explains a waiting task."""
    return worker.due is None and worker.ending in (TurnEndReason.ASK, TurnEndReason.BLOCKED, TurnEndReason.REFUSED)


def has_pending_work(db: Db, worker: Process) -> bool:
    """Return whether `worker` is in a turn, has yet to start its first turn, or has inbox messages."""
    return worker.due is not None or not worker.steps or bool(db.inbox.count_by_process(worker.id))
