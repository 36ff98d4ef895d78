"""Commands for projects and their attached directories."""

from pathlib import Path
from typing import Annotated

import typer

from trillian_actors.cli.options import Json, open_client
from trillian_actors.cli.output import show, show_rows
from trillian_actors.cli.tasks import warn_about_excluded_secrets

app = typer.Typer()
project_app = typer.Typer()
app.add_typer(project_app, name="project", help="Create and list projects, and attach directories.")


@project_app.command()
def create(name: str) -> None:
    """Make a project.

    Example: trillian project create docs
    """
    with open_client() as client:
        show(f"Project {client.projects.create(name).name} is there.")


@project_app.command("list")
def list_projects(as_json: Json = False) -> None:
    """List the projects.

    Example: trillian project list --json
    """
    with open_client() as client:
        directories = client.projects.list_directories()
        rows = [
            {"name": project.name, "home_node": project.home_node, "folder": directories.get(project.name)}
            for project in client.projects.list()
        ]
    show_rows(rows, as_json, "name home_node folder", "You have no projects.")


@project_app.command()
def attach(name: str, directory: Annotated[Path, typer.Argument(exists=True, file_okay=False)]) -> None:
    """Give each task in a project a private copy of a directory. The project is made if it is new.

    Example: trillian project attach shop ~/code/shop
    """
    with open_client() as client:
        warn_about_excluded_secrets(client.projects.attach(client.projects.create(name).name, directory))
    show(f"Tasks in project {name} now work on a copy of {directory.resolve()}.")


@project_app.command()
def detach(name: str) -> None:
    """Detach a project's directory. The directory itself is not modified.

    Example: trillian project detach shop
    """
    with open_client() as client:
        client.projects.detach(name)
