"""Control's tools for managing its Trillian. They call the same operations as `//trillian`."""

from trillian_actors.features.approvals import access_requests
from trillian_actors.features.hooks import attributes
from trillian_actors.features.trillians import controls
from trillian_actors.tools.context import ToolContext
from trillian_actors.tools.definition import tool
from trillian_actors.utils.validation import NonEmptyText, ProjectName, Text


@tool(required_role=None)
def user_status(call: ToolContext) -> str:
    """Get the state of the work: the queue, the workers and what they wait for."""
    return controls.describe_trillian(call.db, call.db.trillians.require(call.trillian.id))[0]


@tool(required_role=None)
def user_stop(call: ToolContext) -> str:
    """Pause all work at once. Nothing is lost."""
    return controls.stop_trillian(call.db, call.trillian)


@tool(required_role=None, requires_user_message=True)
def user_continue(call: ToolContext) -> str:
    """Resume paused work."""
    return controls.resume_trillian(call.db, call.trillian)


@tool(requires_user_message=True)
def user_clear(call: ToolContext) -> str:
    """Cancel queued tasks."""
    return controls.clear_queue(call.db, call.trillian, everything=False)


@tool(requires_user_message=True)
def user_reset(call: ToolContext) -> str:
    """Empty the queue and resume."""
    cleared = controls.clear_queue(call.db, call.trillian, everything=True)
    return f"{cleared} {controls.resume_trillian(call.db, call.trillian)}"


@tool(requires_user_message=True, is_mutating=True, reloads_config=True)
def user_attr_set(call: ToolContext, name: str, value: NonEmptyText) -> str:
    """Set a lasting preference of the human, which you, the loop and all workers then follow.

    Args:
        name: The preference, such as tone or language.
        value: Its new value.
    """
    return attributes.set_attribute(call.db, call.trillian.id, call.nature, name, value)


@tool(requires_user_message=True, is_mutating=True, reloads_config=True)
def user_attr_clear(call: ToolContext) -> str:
    """Drop all preferences."""
    return attributes.clear_attributes(call.db, call.trillian.id, call.nature)


@tool()
def user_attr_list(call: ToolContext) -> str:
    """List preferences."""
    return attributes.format_attributes(call.db.trillians.require(call.trillian.id))


@tool(required_role=None)
def user_project_request(call: ToolContext, project_id: ProjectName, reason: Text = "") -> str:
    """Ask an admin to grant you access to a project.

    Args:
        project_id: The project's name.
        reason: Why you need it.
    """
    call.count_if_unprompted()
    request = access_requests.open_request(call.db, call.trillian, project_id, reason)
    approve_command = f"`trillian inbox approve {request.id}`"
    return f"Request {request.id} is PENDING. {request.approver} can grant it with {approve_command}; you will be told."
