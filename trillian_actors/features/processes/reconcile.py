"""Finds the processes that are due. Recovery only releases a claim; any actor can then claim the process."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from trillian_actors.features.messaging import timers
from trillian_actors.records.processes import Process
from trillian_actors.store import Db, Store

MAX_CRASHES = 3


@dataclass
class SweepResult:
    runnable: list[Process] = field(default_factory=list)
    claimed: list[Process] = field(default_factory=list)


def sweep_processes(store: Store, is_local: Callable[[str], bool]) -> SweepResult:
    """Fire the due timers, and return the runnable and the claimed processes.

    Args:
        is_local: Returns whether this node is the home node of a project. Other projects are skipped.
    """
    db = store.db
    result = SweepResult()
    db.clock_monitor.correct_due_times(db.now())
    for timer in db.timers.list_due(db.now()):
        if is_local(timer.to.project):
            store.transaction(partial(timers.fire_timer, timer=timer))
    candidates = db.processes.list_due_or_with_messages(db.inbox.list_recipient_ids(), db.now())
    for process in sorted(candidates, key=lambda candidate: candidate.active):
        if not is_local(process.address.project):
            continue
        if process.claim:
            result.claimed.append(process)
        elif process.closed:  # a message arrived concurrently with the close
            db.inbox.delete_by_process(process.id)
        elif not process.paused and process.reserved_until <= db.now():
            result.runnable.append(process)
    return result


def recover_process(db: Db, process: Process, crashed: bool) -> None:
    """Release the claim of `process`, whose run has ended."""
    if process.claim:
        db.end_session(process.claim.session)
        # After `MAX_CRASHES` a turn only reports its failure. The delay prevents a busy loop if that crashes too.
        delay_seconds = 30 if crashed and process.crashes >= MAX_CRASHES else 0
        db.processes.release(process.id, process.claim.run, db.now() + delay_seconds, crashed)
