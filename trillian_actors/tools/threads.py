"""The tools with which a Trillian takes part in threads. None decides an ask or removes another participant."""

from trillian_actors.features import threads
from trillian_actors.records.threads import Reaction
from trillian_actors.tools.context import ToolContext
from trillian_actors.tools.definition import tool
from trillian_actors.utils.validation import NonEmptyText


@tool(required_role=None)
def thread_get(call: ToolContext, thread_id: str) -> str:
    """Read a thread.

    Args:
        thread_id: The thread's id.
    """
    return threads.format_thread(threads.read_thread(call.db, call.process.caller, thread_id))


@tool(required_role=None, accepts_end_turn=True)
def thread_message_add(call: ToolContext, thread_id: str, text: NonEmptyText) -> str:
    """Reply in a thread.

    Args:
        thread_id: The thread's id.
        text: Your message.
    """
    call.count_if_unprompted()  # otherwise two Trillians in one thread could reply to each other forever
    threads.add_contribution(call.db, call.process.caller, thread_id, text)
    return "Added."


@tool(required_role=None, accepts_end_turn=True)
def thread_react(call: ToolContext, thread_id: str, key: Reaction) -> str:
    """Acknowledge a thread without a message.

    Args:
        thread_id: The thread's id.
        key: The reaction.
    """
    threads.set_reaction(call.db, call.process.caller, thread_id, key)
    return "Reacted."


@tool(required_role=None, is_mutating=True)
def thread_invite(call: ToolContext, thread_id: str, user: str) -> str:
    """Add a user to a thread.

    Args:
        thread_id: The thread's id.
        user: The user's name.
    """
    threads.invite_participant(call.db, call.process.caller, thread_id, user)
    return "Invited."


@tool(required_role=None, is_mutating=True)
def thread_leave(call: ToolContext, thread_id: str) -> str:
    """Leave a thread.

    Args:
        thread_id: The thread's id.
    """
    threads.leave_thread(call.db, call.process.caller, thread_id)
    return "Left."


@tool(required_role=None, is_mutating=True)
def thread_delegate(call: ToolContext, thread_id: str, user: str) -> str:
    """Hand an ask that is addressed to you to a human.

    Args:
        thread_id: The thread's id.
        user: That user's name.
    """
    threads.delegate_ask(call.db, call.process.caller, thread_id, user)
    return "Delegated."
