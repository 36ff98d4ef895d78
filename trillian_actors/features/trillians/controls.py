"""Inspects, stops and clears a Trillian's work, for `//trillian` and for Control's `user_*` tools."""

from typing import Any

from trillian_actors.exceptions import truncate_to_line
from trillian_actors.features.hooks import attributes
from trillian_actors.features.hooks import runner as hook_runner
from trillian_actors.features.messaging import messages
from trillian_actors.features.processes import service as process_service
from trillian_actors.features.tasks import orphan_check
from trillian_actors.features.tasks import service as task_service
from trillian_actors.records.events import EventKind, OutboxEntry
from trillian_actors.records.processes import Process, ProcessRole, TrillianRecord
from trillian_actors.records.tasks import TaskStatus
from trillian_actors.store import Db

MAX_LISTED_ENTRIES = 50


def describe_trillian(db: Db, trillian: TrillianRecord) -> tuple[str, dict[str, Any]]:
    processes = {process.id: process for process in db.processes.list_open(trillian.id)}
    control = processes.pop(trillian.control)
    loop = processes.pop(trillian.loop)
    inbox_depth = db.inbox.count_by_process(loop.id)
    now = db.now()
    workers = [
        {
            "name": process.name,
            "project": process.project,
            "task": process.task,
            "status": _format_status(process),
            "age": round(now - process.created),
        }
        for process in processes.values()
    ]
    lines = [
        f"{trillian.name} ({trillian.account}), Nature {trillian.nature}, in {trillian.project}, {trillian.mode} mode",
        f"Status: {trillian.label}" if trillian.label else "",
        f"Control: {_format_status(control)}, session {trillian.id}",
        f"Loop: {_format_status(loop)}, {inbox_depth} in its inbox, {db.tasks.count_open(trillian.id)} open tasks",
        *(
            "Worker {name}: {status} in {project}, task {task}, {age} s old".format_map(worker)
            for worker in workers[:MAX_LISTED_ENTRIES]
        ),
        f"and {len(workers) - MAX_LISTED_ENTRIES} more workers" if len(workers) > MAX_LISTED_ENTRIES else "",
        attributes.format_attributes(trillian) if trillian.attributes else "",
    ]
    value = trillian.model_dump(include={"name", "account", "nature", "project", "label", "attributes"})
    value |= {
        "mode": trillian.mode,
        "control": control.status,
        "loop": loop.status,
        "inbox": inbox_depth,
        "workers": workers,
    }
    return "\n".join(filter(None, lines)), value


def describe_queue(db: Db, trillian: TrillianRecord) -> tuple[str, list[dict[str, Any]]]:
    entries = [
        {
            "type": inbox_message.event.kind.value,
            "taskId": inbox_message.event.task,
            "text": truncate_to_line(inbox_message.event.text[:200], 80),
            "age": round(db.now() - inbox_message.at),
        }
        for inbox_message in db.inbox.iter_by_process(trillian.loop, MAX_LISTED_ENTRIES)
    ]
    lines = ["{type} {taskId} ({age} s): {text}".format_map(entry) for entry in entries]
    if omitted_count := db.inbox.count_by_process(trillian.loop) - len(entries):
        lines.append(f"and {omitted_count} more")
    return "\n".join(lines) or "The queue is empty.", entries


def stop_trillian(db: Db, trillian: TrillianRecord) -> str:
    """Pause the loop and its workers, but not Control.

    The write to the loop's record conflicts with a concurrent spawn, so no new worker is missed.
    """
    for process in db.processes.list_open(trillian.id):
        if process.role is not ProcessRole.CONTROL and not process.paused:
            process_service.interrupt_process(db, process, paused=True)
    return "Stopped: the loop and its workers are paused. `//trillian continue` resumes them."


def resume_trillian(db: Db, trillian: TrillianRecord) -> str:
    for process in db.processes.list_open(trillian.id):
        if process.paused or process.waiting:  # a waiting process is retried immediately
            db.processes.update_and_notify(process.id, paused=None, due=process.due and db.now())
        if process.paused and process.role is ProcessRole.LOOP:
            db.outbox.upsert(OutboxEntry.create_rearm_entry(trillian, db.now()))
    hook_runner.resume_suspended(db, trillian.id)
    return "Continuing."


def clear_queue(db: Db, trillian: TrillianRecord, everything: bool) -> str:
    """Cancel the queued tasks.

    With `everything`, also delete the loop's other inbox messages and cancel the tasks that depended on them.
    """
    loop = db.processes.get(trillian.loop)
    if loop and loop.claim:  # its run may have read the messages that are deleted below
        process_service.interrupt_process(db, loop)
    queued_ids = db.inbox.list_task_ids(trillian.loop, EventKind.TASK_REQUEST)
    cancelled_count = task_service.cancel_queued_tasks(db, trillian, queued_ids, "Cleared from the queue.")
    if everything:
        orphans = db.tasks.list_by_ids(db.inbox.list_task_ids(trillian.loop), [TaskStatus.RUNNING])
        db.inbox.delete_by_process(trillian.loop)
        for task in orphans:
            if not orphan_check.has_pending_activity(db, trillian, task):
                task_service.cancel_task(db, trillian, task.id, "Its news was cleared from the queue.", announce=False)
                cancelled_count += 1
        db.inbox.delete_by_process(trillian.loop)
    text = f"Cleared the queue: {cancelled_count} {'task' if cancelled_count == 1 else 'tasks'} cancelled."
    if cancelled_count:
        messages.post_chat_message(db, trillian.id, text, chat_only=True)
    return text


def _format_status(process: Process) -> str:
    return f"{process.status} ({process.waiting.cause})" if process.waiting else process.status
