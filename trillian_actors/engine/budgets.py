"""Defers a task whose own budget refuses a model call of the loop, so that the loop continues with other tasks."""

from trillian_actors.engine.batching import MAX_BATCH_SIZE
from trillian_actors.engine.run import ReleaseFields, Run
from trillian_actors.features.messaging import messages, timers
from trillian_actors.features.tasks import orphan_check
from trillian_actors.records.budgets import NEVER, BudgetExceededError
from trillian_actors.records.events import Event, EventKind
from trillian_actors.records.processes import Process
from trillian_actors.records.steps import Step, TurnEndReason
from trillian_actors.records.tasks import OPEN_STATUSES, TaskStatus
from trillian_actors.store import Db
from trillian_actors.utils.validation import truncate_to_max_bytes

REMINDER = "A budget ended your last turn before you had finished with this task. Go on with it:"
_ORDER_SECONDS = 0.001  # between the due times of deferred events, which keeps their order


def defer_task(run: Run, task_id: str, error: BudgetExceededError) -> None:
    """Defer the events of `task_id` until `refusal.until`, end the unfinished turn, and release the lane."""
    if run.transcript.turn:
        step = run.create_step()
        step.ending = TurnEndReason.STOP
        run.commit(step, lambda db, _: _remind_of_unfinished_tasks(db, run))  # the next turn defers its reminder
        run.request_another_run()
        return

    def defer_events(db: Db, process: Process) -> None:
        if process.revised == run.config.revision:  # else the limit has just been changed
            _defer_inbox_events(db, process, task_id, error)

    run.release_claim(ReleaseFields(due=None, waiting=None, crashes=0), defer_events)
    run.request_another_run()


def _remind_of_unfinished_tasks(db: Db, run: Run) -> None:
    """Without these reminders, the end of the turn could fail a task as neglected."""
    turn: list[Step] = run.transcript.turn
    handled_tasks = {task for step in turn for task in step.handled}
    for task in db.tasks.list_by_ids(run.transcript.turn_tasks, [TaskStatus.RUNNING]):
        if task.id not in handled_tasks or not orphan_check.has_pending_activity(db, run.trillian, task):
            reminder = Event(
                kind=EventKind.REMINDER, text=truncate_to_max_bytes(f"{REMINDER}\n{task.description}"), task=task.id
            )
            messages.send_event(db, run.process.address, reminder)


def _defer_inbox_events(db: Db, loop: Process, task_id: str, error: BudgetExceededError) -> None:
    is_open = bool(db.tasks.list_by_ids([task_id], OPEN_STATUSES))
    for index, message in enumerate(list(db.inbox.iter_by_process(loop.id, MAX_BATCH_SIZE))):
        event = message.event
        if task_id not in (event.task, *event.concerns):
            continue
        if event.task != task_id and (event.task or set(event.concerns) != {task_id}):  # other tasks need it too
            event.concerns = [task for task in event.concerns if task != task_id]
            db.inbox.upsert(message)
            continue
        db.inbox.remove(message.id)
        if is_open:
            due = NEVER + message.at if error.notice else error.until + index * _ORDER_SECONDS
            timers.defer_event(db, message.to, event.model_copy(update={"task": task_id}), due)
    if is_open and error.notice:
        messages.post_once(db, loop.trillian, error.notice, f"I am waiting: {error.cause} Nothing is lost.")
