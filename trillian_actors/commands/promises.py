"""`//promises`: list or drop a Trillian's promises."""

from trillian_actors.commands.definition import Context, create_usage_error, split_first_word, verb
from trillian_actors.features.self_checks import promises as promise_service


@verb("promises", "[list] | drop ID", words=("list", "drop"), on_lane=False)
def promises(context: Context, text: str) -> str:
    """Shows what the Trillian has promised to do later, or drops a promise."""
    match split_first_word(text):
        case "" | "list", "":
            return promise_service.format_promises(context.db, context.trillian)
        case "drop", id if id:
            promise_service.drop_promise(context.db, context.trillian, id)
            return "Dropped."
    raise create_usage_error("promises", text)
