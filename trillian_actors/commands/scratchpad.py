"""`//scratchpad`: show or delete a process's notes."""

from trillian_actors.commands.definition import (
    Answer,
    Context,
    create_usage_error,
    require_no_arguments,
    split_first_word,
    verb,
)
from trillian_actors.features.processes import scratchpad as notes


@verb("scratchpad", "[list] | get TITLE | delete TITLE | block", words=("list", "get", "delete", "block"))
def scratchpad(context: Context, text: str) -> Answer:
    """Shows the addressed process's notes, or drops one."""
    db = context.db
    process = context.process
    match split_first_word(text):
        case "" | "list", remainder:
            require_no_arguments(remainder)
            sizes = {note.title: len(note.content) for note in db.notes.list_by_process(process.id)}
            return Answer(
                "\n".join(f"{title} ({size} characters)" for title, size in sizes.items()) or "No notes.", sizes
            )
        case "block", remainder:
            require_no_arguments(remainder)
            block = notes.format_prompt_section(db, process)
            return Answer(block or "No notes.", block)
        case "get", title if title:
            content = notes.read_note(db, process, title)
            return Answer("(not set)" if content is None else content, content)
        case "delete" | "del" | "rm", title if title:
            return Answer(notes.delete_note(db, process, title))
    raise create_usage_error("scratchpad", text)
