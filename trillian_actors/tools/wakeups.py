"""The tools that schedule and cancel a process's wakeup timers."""

import json
from typing import Annotated, Any

from pydantic import Field

from trillian_actors.features.messaging import timers
from trillian_actors.records.events import Event, EventKind
from trillian_actors.records.processes import ProcessRole
from trillian_actors.tools.context import ToolContext
from trillian_actors.tools.definition import HiddenParameter, tool
from trillian_actors.utils.validation import validate_text

MAX_DELAY_SECONDS = 10 * 365 * 86_400


@tool(accepts_end_turn=True)
def wakeup_in(
    call: ToolContext,
    seconds: Annotated[float, Field(gt=0, le=MAX_DELAY_SECONDS)],
    label: Annotated[str, Field(max_length=500)],
    task_id: str | None = None,
    payload: HiddenParameter[Any] = None,
) -> str:
    """Schedule one event for yourself. Workers report by themselves, so never use it to poll them.

    Args:
        seconds: The delay.
        label: What to do then. The event repeats it.
        task_id: The task that waits for it, if any.
    """
    if call.process.role is ProcessRole.LOOP:
        task = call.resolve_task(task_id)
    else:
        task = None
        call.count_if_unprompted()
    if payload is None:
        text = label
    elif isinstance(payload, str):
        text = payload
    else:
        text = json.dumps(payload, ensure_ascii=False)
    event = Event(kind=EventKind.WAKEUP, text=validate_text(text), task=task, details={"label": label})
    return f"Scheduled, with correlationId {timers.schedule_timer(call.db, call.process.address, seconds, event)}."


@tool()
def wakeup_cancel(call: ToolContext, correlation_id: str) -> str:
    """Cancel a wakeup.

    Args:
        correlation_id: The id that wakeup_in returned.
    """
    call.link_task(timers.cancel_timer(call.db, call.process.id, correlation_id).event.task)
    return "Cancelled."
