"""The tools for a process's scratchpad: notes that are part of its prompt and survive compaction."""

from typing import Annotated

from pydantic import StringConstraints

from trillian_actors.exceptions import truncate_to_line
from trillian_actors.features.processes import scratchpad
from trillian_actors.tools.context import ToolContext
from trillian_actors.tools.definition import tool
from trillian_actors.utils.validation import Text

Title = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200, pattern=r"^\P{Cc}*$")]


@tool(reloads_config=True)
def scratchpad_set(call: ToolContext, title: Title, content: Text) -> str:
    """Keep a note in your context, where it outlasts compaction.

    Args:
        title: Names the note. An existing one is replaced.
        content: The text. Up to 200 characters on one line are shown; scratchpad_get reads more.
    """
    scratchpad.write_note(call.db, call.process, title, content)
    return "Noted."


@tool()
def scratchpad_get(call: ToolContext, title: Title) -> str:
    """Read a note.

    Args:
        title: The note's title.
    """
    return scratchpad.read_note(call.db, call.process, title) or "(not set)"


@tool(reloads_config=True)
def scratchpad_delete(call: ToolContext, title: Title) -> str:
    """Delete a note.

    Args:
        title: The note's title.
    """
    return scratchpad.delete_note(call.db, call.process, title)


@tool()
def scratchpad_list(call: ToolContext) -> str:
    """List your notes."""
    return (
        "\n".join(
            f"{note.title}: {truncate_to_line(note.content, 120)}"
            for note in call.db.notes.list_by_process(call.process.id)
        )
        or "No notes."
    )
