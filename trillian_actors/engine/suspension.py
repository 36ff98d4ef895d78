"""Suspends a process: it stores the reason and the due time, and releases its claim. Waiting occupies no actor."""

from trillian_actors.engine import budgets
from trillian_actors.engine.run import ReleaseFields, Run
from trillian_actors.exceptions import ConfigurationError, UnavailableError
from trillian_actors.features.approvals import tool_calls as tool_approvals
from trillian_actors.features.messaging import messages
from trillian_actors.records.access import RequestStatus
from trillian_actors.records.approvals import APPROVAL_WAIT, ToolApproval
from trillian_actors.records.budgets import BUDGET_WAIT, BudgetExceededError
from trillian_actors.records.events import REPORT_KINDS
from trillian_actors.records.llm import ModelError
from trillian_actors.records.processes import ACCESS_WAIT, Process, ProcessRole, WaitState
from trillian_actors.store import Db

MIN_RETRY_SECONDS = 1
MAX_RETRY_SECONDS = 60
MAX_RETRY_AFTER_SECONDS = 3600
MAX_ACCESS_RETRY_SECONDS = 3600
RESTART_RETRY_SECONDS = 0.5
RESTART_WAIT = "restart"


def suspend_for_provider(run: Run, error: ModelError) -> None:
    """Wait after a failed model call. All transient errors share one kind, so the user is notified only once."""
    kind = ACCESS_WAIT if error.kind == "access" else "provider"
    min_delay_seconds = min(error.retry_after, MAX_RETRY_AFTER_SECONDS)
    _suspend_with_backoff(run, kind, error.cause, min_delay_seconds, is_timeout=error.kind == "timeout")


def suspend_for_configuration(run: Run, error: ConfigurationError) -> None:
    """Wait until the configuration has been corrected."""
    _suspend_with_backoff(run, "configuration", str(error))


def suspend_for_restart(run: Run, error: UnavailableError) -> None:
    """Wait for an internal service to restart. The user is notified only after MAX_RETRY_SECONDS."""
    now = run.store.db.now()
    waiting = run.process.waiting or WaitState(kind=RESTART_WAIT, cause=str(error), since=now)
    if waiting.kind in (RESTART_WAIT, "service") and now - waiting.since > MAX_RETRY_SECONDS:
        _suspend_with_backoff(run, "service", f"{error} `trillian doctor` may say why.")
    else:
        run.release_claim(ReleaseFields(due=now + RESTART_RETRY_SECONDS, waiting=waiting, crashes=0))


def suspend_for_budget(run: Run, error: BudgetExceededError) -> None:
    """Wait without polling: the process becomes due when a limit changes or the next day starts."""
    if error.task and run.process.role is ProcessRole.LOOP:
        return budgets.defer_task(run, error.task, error)
    if error.task and run.process.role is ProcessRole.CONTROL:
        return post_reports_verbatim(run)

    def compute_fields(db: Db) -> ReleaseFields:
        waiting = WaitState(kind=BUDGET_WAIT, cause=error.cause, since=db.now())
        due = db.now() + MIN_RETRY_SECONDS if _may_miss_report(db, run) else error.until
        return ReleaseFields(due=due, waiting=waiting, crashes=0)

    def notify_or_retry(db: Db, process: Process) -> None:
        if process.revised != run.config.revision:  # the limit has just been changed
            db.processes.update_and_notify(process.id, due=db.now())
        elif error.notice:
            messages.post_once(db, process.trillian, error.notice, f"I am waiting: {error.cause} Nothing is lost.")

    if error.notice:
        run.commit_fallback_steps()
    return run.release_claim(compute_fields, notify_or_retry)


def suspend_for_approval(run: Run, required_approval: ToolApproval) -> None:
    """Request the approval and wait without polling: the process becomes due when it is decided or expires."""

    def request_approval(db: Db) -> ReleaseFields:
        approval = db.approvals.get(required_approval.id)
        if not approval:
            approval = required_approval
            tool_approvals.request_approval(db, approval)
        due = approval.expires if approval.status is RequestStatus.PENDING else db.now()
        cause = tool_approvals.format_wait_cause(approval)
        waiting = WaitState(kind=APPROVAL_WAIT, cause=cause, since=approval.created, approval=approval.id)
        return ReleaseFields(due=due, waiting=waiting, crashes=0)

    run.release_claim(request_approval)


def post_reports_verbatim(run: Run) -> None:
    """Post Control's reports without a model call, and release the lane for its other messages."""
    run.commit_fallback_steps()
    due = run.store.db.now() if run.transcript.turn else None
    run.release_claim(ReleaseFields(due=due, waiting=None, crashes=0))
    run.request_another_run()


def _may_miss_report(db: Db, run: Run) -> bool:
    """A report wakes Control only if Control is already waiting, so one that is sent concurrently would not."""
    if run.process.role is not ProcessRole.CONTROL:
        return False
    loop = db.processes.get(run.trillian.loop)
    return bool(loop and loop.claim) or any(db.inbox.iter_by_process(run.process.id, 1, REPORT_KINDS))


def _suspend_with_backoff(
    run: Run, kind: str, cause: str, min_delay_seconds: float = 0, is_timeout: bool = False
) -> None:
    """Retry after a quarter of the time waited so far. The first process to wait for `kind` notifies the user."""

    def start_wait(db: Db) -> ReleaseFields:
        process = run.process
        now = db.now()
        if not db.processes.has_waiting_process(process.trillian, kind):
            messages.post_chat_message(
                db, process.trillian, f"I am waiting: {cause} Nothing is lost, and I will go on by myself."
            )
        previous = process.waiting or WaitState(kind=kind, cause=cause, since=now)
        counts = {"timeouts": previous.timeouts + int(is_timeout), "attempts": previous.attempts + 1}
        waiting = previous.model_copy(update={"kind": kind, "cause": cause, **counts})
        max_delay_seconds = MAX_RETRY_SECONDS
        if kind == ACCESS_WAIT:  # a changed API key or a user message ends this wait early
            max_delay_seconds = MAX_ACCESS_RETRY_SECONDS
            db.trillians.update_fields(process.trillian, was_denied_access=True)
        delay_seconds = max(min((now - waiting.since) / 4, max_delay_seconds), MIN_RETRY_SECONDS, min_delay_seconds)
        return ReleaseFields(due=now + delay_seconds, waiting=waiting, crashes=0)

    run.commit_fallback_steps()
    run.release_claim(start_wait)
