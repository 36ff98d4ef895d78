"""Commands for the cluster's nodes."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trillian_actors.cli.options import Json, open_database
from trillian_actors.cli.output import show, show_rows, warn

if TYPE_CHECKING:
    from trillian_actors.store import Db

app = typer.Typer()
node_app = typer.Typer()
app.add_typer(node_app, name="node", help="List and drain the cluster's nodes.")

NodeName = Annotated[str, typer.Argument(metavar="NODE", help="Its address, its id or the start of that.")]


@node_app.command("list")
def list_nodes(as_json: Json = False) -> None:
    """List the nodes.

    Example: trillian node list --json
    """
    with open_database() as db:
        show_rows(
            list_node_rows(db), as_json, "node host state projects actors waiting problem", "No node has reported."
        )


@node_app.command()
def drain(
    node: NodeName, now: Annotated[bool, typer.Option("--now", help="Workers lose their files.")] = False
) -> None:
    """Move a node's projects away, and wait until it has none. Workers that have files there finish first.

    Example: trillian node drain 10.0.0.12
    """
    from trillian_actors.features.projects import placement

    with open_database() as db:
        drained_node = placement.set_drain_mode(db, node, "now" if now else "gently")
        reported_count = 0
        while project_count := db.projects.count_by_node(drained_node.id):
            if project_count != reported_count:
                reported_count = project_count
                warn(f"Projects still on it: {project_count}. Ctrl-C stops the waiting, not the drain.")
            time.sleep(0.5)
    show(f"{drained_node.host} is drained. `trillian node resume` gives it work again.")


@node_app.command()
def resume(node: NodeName) -> None:
    """Let a drained node take work again.

    Example: trillian node resume 10.0.0.12
    """
    from trillian_actors.features.projects import placement

    with open_database() as db:
        show(f"{placement.set_drain_mode(db, node, None).host} takes work again.")


def list_node_rows(db: Db) -> list[dict[str, Any]]:
    return [
        node.model_dump(include={"id", "host", "waiting", "problem"})
        | {"node": node.id[:12], "state": node.get_state(db.now()), "projects": db.projects.count_by_node(node.id)}
        | {"actors": f"{node.actors}/{node.limit}"}
        for node in db.nodes.list_all()
    ]
