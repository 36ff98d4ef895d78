"""The limits of a turn. Each check returns the reason to end the turn or to reject a reply, or None."""

from itertools import takewhile
from typing import NamedTuple

from trillian_actors.engine.exchange import Exchange
from trillian_actors.engine.run import Run

MAX_REPEATS = 5


class Rejection(NamedTuple):
    instruction: str  # sent to the model with the retry
    cause: str  # why the turn ends, after `max_retries`
    max_retries: int = 2


def describe_exceeded_limit(run: Run) -> str | None:
    """Return which step or wallclock limit the turn has reached, or None."""
    params = run.config.params
    limit = params.max_steps or run.engine.max_steps
    if len(run.transcript.turn_exchanges) >= limit:
        return f"It reached its limit of {limit} model calls in one turn (maxSteps)."
    if run.engine.is_worker and sum(step.seconds for step in run.transcript.turn) > params.max_wallclock_minutes * 60:
        return f"It reached its wallclock limit of {params.max_wallclock_minutes:g} minutes (maxWallclockMinutes)."
    return None


def describe_repetition(run: Run, reply: Exchange) -> str | None:
    """Return a reason to end the turn if the same calls were made MAX_REPEATS times, except to poll a job."""
    if not reply.calls:  # a guard has its own limit of rounds
        return None
    previous_exchanges = run.transcript.turn_exchanges[1 - MAX_REPEATS :]
    is_polling = all(call.name == "exec_status" for call in reply.calls) and any(
        result.job_running for exchange in previous_exchanges for _, result in exchange.results.values()
    )
    if (
        is_polling
        or len(previous_exchanges) < MAX_REPEATS - 1
        or any(_list_calls(exchange) != _list_calls(reply) for exchange in previous_exchanges)
    ):
        return None
    return f"It is stuck: it repeated the same call {MAX_REPEATS} times ({reply.calls[0].name})."


def describe_running_jobs(run: Run) -> str | None:
    """Return why a worker cannot finish yet: finishing kills its jobs, which could leave a file half written."""
    job_ids = run.workspace.running_job_ids
    if not job_ids:
        return None
    return (
        f"You cannot finish while job {', '.join(job_ids)} is running. "
        "Wait for it with exec_status, or end it with exec_kill and check the files that it was writing."
    )


def find_rejection(run: Run, reply: Exchange, is_truncated: bool) -> Rejection | None:
    """Return why a reply without calls cannot end the turn, or None if it can."""
    if reply.step.rejection:
        return Rejection(reply.step.rejection, "The model wrote tool calls as text that could not be parsed.")
    if is_truncated and (reply.is_empty or run.engine.is_worker):
        return Rejection(
            "Your reply reached the output limit and was discarded. Think less, and write a long result to a "
            "document or file in parts.",
            "The model's reply reached its output limit each time. Raise maxTokens or the budget.",
        )
    if running_jobs := describe_running_jobs(run):
        return Rejection(running_jobs, "It stopped while a job was still running.")
    if reply.is_empty and run.engine.is_reply_required([*run.transcript.turn, reply.step]):
        return Rejection("Your reply was empty. Act on the messages above.", "The model's reply was empty, twice.", 1)
    return None


def count_rejections(run: Run) -> int:
    """Return how many replies in a row have been rejected in this turn."""
    newest_first = reversed(run.transcript.turn_exchanges)
    return sum(1 for _ in takewhile(lambda exchange: exchange.step.rejection, newest_first))


def _list_calls(exchange: Exchange) -> list[tuple[str, str]]:
    return [(call.name, call.arguments) for call in exchange.calls]
