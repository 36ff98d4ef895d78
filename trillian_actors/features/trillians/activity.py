"""Summarizes the current activity of one Trillian."""

from dataclasses import dataclass

from trillian_actors.records.processes import Process, ProcessRole, TrillianRecord
from trillian_actors.store import Db


@dataclass
class Activity:
    busy: bool  # a process is running, or has a message to handle
    control_wait_cause: str | None
    summary: str


def get_activity(db: Db, trillian: TrillianRecord) -> Activity:
    """Return the activity of `trillian`.

    Call this in a transaction. Work moves between inboxes and processes, and separate reads could miss it.
    """
    processes = db.processes.list_open(trillian.id)
    active_processes = [process for process in processes if _is_active(db, process)]
    wait_causes = {process.role: process.waiting.cause for process in processes if process.waiting}
    open_task_count = db.tasks.count_open(trillian.id)
    parts = [trillian.label]
    if trillian.planning:
        parts.append("planning mode")
    if any(process.paused for process in processes):
        parts.append("stopped")
    if any(process.role is ProcessRole.CONTROL for process in active_processes):
        parts.append("thinking")
    if open_task_count:
        parts.append("1 open task" if open_task_count == 1 else f"{open_task_count} open tasks")
    if wait_causes:
        parts.append(f"waiting: {next(iter(wait_causes.values()))}")
    return Activity(
        bool(active_processes), wait_causes.get(ProcessRole.CONTROL), ", ".join(filter(None, parts)) or "idle"
    )


def _is_active(db: Db, process: Process) -> bool:
    return process.status == "RUNNING" or (
        process.status in ("IDLE", "BLOCKED") and any(db.inbox.iter_by_process(process.id, 1))
    )
