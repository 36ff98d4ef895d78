"""Commands for secrets."""

from typing import Annotated

import typer

from trillian_actors.cli.options import Json, Project, open_client, read_secret_argument
from trillian_actors.cli.output import show, show_rows

app = typer.Typer()
secret_app = typer.Typer()
app.add_typer(secret_app, name="secret", help="Set, list and remove a project's tokens and passwords.")


@secret_app.command("set")
def set_secret(
    name: str,
    value: Annotated[str, typer.Argument(help="Leave it out, so that it stays out of your shell's history.")] = "-",
    project: Project = "default",
) -> None:
    """Store a secret, encrypted. The value is asked for, or read from standard input.

    Example: gh auth token | trillian secret set GITHUB_TOKEN
    """
    from trillian_actors.records.secrets import normalize_secret_name

    name = normalize_secret_name(name)
    value = read_secret_argument(value, name)
    with open_client() as client:
        client.secrets.set(project, name, value)
    show(f"{name} is set. The configuration of project {project} can name it as ${{secret:{name}}}.")


@secret_app.command("list")
def list_secrets(project: Project = "default", as_json: Json = False) -> None:
    """List the names. Values are never shown.

    Example: trillian secret list -p docs
    """
    with open_client() as client:
        rows = [{"name": name} for name in client.secrets.list(project)]
    show_rows(rows, as_json, "name", f"Project {project} has no secrets. `trillian secret set` stores one.")


@secret_app.command("remove")
def remove_secret(name: str, project: Project = "default") -> None:
    """Remove a secret.

    Example: trillian secret remove GITHUB_TOKEN
    """
    with open_client() as client:
        client.secrets.remove(project, name)
    show(f"{name} is removed.")
