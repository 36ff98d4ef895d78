"""The tools that manage promises: tasks that start once, at a later time."""

from typing import Annotated

from pydantic import Field

from trillian_actors.exceptions import truncate_to_line
from trillian_actors.features.messaging import messages
from trillian_actors.features.self_checks import promises
from trillian_actors.records.access import Role
from trillian_actors.tools.context import ToolContext
from trillian_actors.tools.definition import tool
from trillian_actors.utils.validation import NonEmptyText


@tool(is_mutating=True, accepts_end_turn=True)
def promise_add(call: ToolContext, task: Annotated[NonEmptyText, Field(max_length=4000)], due: str) -> str:
    """Write down a task to be started once, at a later time.

    Args:
        task: What to do then, worded to stand alone.
        due: The human's local time as YYYY-MM-DD or YYYY-MM-DDTHH:MM, or a delay such as PT2H.
    """
    call.count_if_unprompted()
    return promises.add_promise(call.db, call.trillian, task, due)


@tool()
def promise_list(call: ToolContext) -> str:
    """List open promises."""
    return promises.format_promises(call.db, call.trillian)


@tool(required_role=Role.WRITER, accepts_end_turn=True)
def promise_keep(call: ToolContext, promise_id: str) -> str:
    """Start a promise that is due as a task.

    Args:
        promise_id: The promise's id.
    """
    return f"Queued as task {promises.fulfill_promise(call.db, call.trillian, promise_id).id}."


@tool(is_mutating=True)
def promise_drop(call: ToolContext, promise_id: str) -> str:
    """Withdraw a promise.

    Args:
        promise_id: The promise's id.
    """
    promise = promises.drop_promise(call.db, call.trillian, promise_id)
    if not call.is_user_initiated:
        messages.post_chat_message(
            call.db, call.trillian.id, f"I have dropped my promise: {truncate_to_line(promise.text)}"
        )
    return "Dropped."
