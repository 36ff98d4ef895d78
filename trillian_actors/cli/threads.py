"""Commands for threads, which extend `trillian inbox`, and for the activity feed."""

from typing import Annotated

import typer

from trillian_actors.cli.approvals import expand_inbox_id, inbox_app
from trillian_actors.cli.options import Json, Text, TrillianName, open_client, read_text_argument, require_trillian
from trillian_actors.cli.output import format_local_time, show, show_result, show_rows

app = typer.Typer()

Name = Annotated[str, typer.Argument(help="A user, or a Trillian's account.")]


@inbox_app.command()
def send(
    title: str,
    text: Text = "",
    name: TrillianName = None,
    to: Annotated[str | None, typer.Option(help="A user or an account. Default: your Trillian.")] = None,
    ask: Annotated[bool, typer.Option("--ask", help="It stays open until a human answers it.")] = False,
    as_json: Json = False,
) -> None:
    """Start a thread. A Trillian reads it at its next self-check.

    Example: trillian inbox send "Figures" "The 2026 figures are in finance/ now."
    """
    with open_client() as client:
        thread = client.threads.start(
            to or require_trillian(client, name).account, title, read_text_argument(text), ask=ask
        )
    show_result(thread.model_dump(), as_json, f"Thread {thread.id} is in the inbox of {thread.assignee}.")


@inbox_app.command()
def reply(id: str, text: Text) -> None:
    """Contribute to a thread. An ask stays open.

    Example: trillian inbox reply 3f9c2a1b7d4e "I will look on Friday."
    """
    text = read_text_argument(text)
    with open_client() as client:
        client.threads.reply(expand_inbox_id(client, id), text)
    show("Added.")


@inbox_app.command()
def react(id: str, key: str) -> None:
    """Acknowledge with eyes, thumbsup, white_check_mark, question, warning or hourglass.

    Example: trillian inbox react 3f9c2a1b7d4e eyes
    """
    with open_client() as client:
        client.threads.react(expand_inbox_id(client, id), key)
    show("Reacted.")


@inbox_app.command()
def invite(id: str, name: Name) -> None:
    """Bring someone into a thread.

    Example: trillian inbox invite 3f9c2a1b7d4e reviewer
    """
    with open_client() as client:
        client.threads.invite(expand_inbox_id(client, id), name)
    show("Invited.")


@inbox_app.command()
def delegate(id: str, user: str) -> None:
    """Hand an ask to another user.

    Example: trillian inbox delegate 3f9c2a1b7d4e reviewer
    """
    with open_client() as client:
        client.threads.delegate(expand_inbox_id(client, id), user)
    show("Delegated.")


@inbox_app.command()
def leave(id: str) -> None:
    """Leave a thread.

    Example: trillian inbox leave 3f9c2a1b7d4e
    """
    with open_client() as client:
        client.threads.leave(expand_inbox_id(client, id))
    show("Left.")


@app.command()
def feed(
    name: TrillianName = None,
    last: Annotated[int, typer.Option(min=0, max=2**31, help="Only the newest N; 0 for all.")] = 100,
    as_json: Json = False,
) -> None:
    """Show when Trillians woke by themselves, and why.

    Example: trillian feed --last 10
    """
    with open_client() as client:
        entries = client.feed(name, last)
    rows = [entry.model_dump() | ({} if as_json else {"at": format_local_time(entry.at)}) for entry in entries]
    show_rows(rows, as_json, "at actor event message", "No Trillian has woken by itself.")
