"""What the commands share: option types, opening the client, selecting a Trillian and reading arguments."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from trillian_actors.cli.output import warn
from trillian_actors.exceptions import ConfigurationError, InvalidArgumentError, NotFoundError

if TYPE_CHECKING:
    from trillian_actors.client import Client, Trillian
    from trillian_actors.instance.manager import InstanceManager
    from trillian_actors.store import Db

TrillianName = Annotated[
    str | None, typer.Option("--as", metavar="NAME", help="Call name, account or session id, if there are several.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Recipe = Annotated[str | None, typer.Option(help="The recipe of a new Trillian.")]
Project = Annotated[str, typer.Option("--project", "-p", help="The project.")]
HomeProject = Annotated[str | None, typer.Option("--project", "-p", help="The Trillian's home project.")]
Text = Annotated[str, typer.Argument(help="The text, or - to read it from standard input.")]


def load_instance() -> InstanceManager:
    from trillian_actors.instance.manager import InstanceManager
    from trillian_actors.records.settings import Settings

    return InstanceManager(Settings.load())


def open_client(needs_model: bool = False) -> Client:
    from trillian_actors.client import connect
    from trillian_actors.records.model_settings import NO_MODEL_MESSAGE

    instance = load_instance()
    if needs_model and not instance.settings.model and not instance.get_running_instance():
        raise ConfigurationError(NO_MODEL_MESSAGE)
    client = connect()
    if needs_model and (instance_info := instance.get_running_instance()):
        if instance_info.model_problem:
            raise ConfigurationError(instance_info.model_problem)
        if instance_info.holder == instance.holder and instance_info.fingerprint != instance.get_fingerprint():
            warn("Settings other than models and keys differ from the instance's. `trillian down` applies yours.")
    return client


def find_trillian(
    client: Client, name: str | None, project: str | None = None, recipe: str | None = None
) -> Trillian | None:
    """Return the Trillian `name`, else the only active one that matches `project` and `recipe`, else None.

    Raises:
        NotFoundError: If `name` is unknown, or several active Trillians match.
    """
    if name:
        return client.get(name)
    matching_trillians = [
        trillian
        for trillian in client.list()
        if trillian.project == (project or trillian.project).lower()
        and trillian.recipe == (recipe or trillian.recipe).lower()
    ]
    active_trillians = [trillian for trillian in matching_trillians if trillian.state == "active"]
    if len(active_trillians) > 1:
        accounts = ", ".join(trillian.account for trillian in active_trillians[:8])
        raise NotFoundError(f"There are several Trillians; choose one with --as: {accounts}.")
    return active_trillians[0] if active_trillians else None


def require_trillian(client: Client, name: str | None) -> Trillian:
    """Return the result of `find_trillian`, else the user's only Trillian even if it is inactive."""
    if trillian := find_trillian(client, name):
        return trillian
    if len(inactive_trillians := client.list()) == 1:
        return inactive_trillians[0]
    raise NotFoundError(
        "There is no active Trillian. `trillian new` makes one; `trillian list` shows those that --as can name."
    )


def decode_utf8(data: bytes, source: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidArgumentError(f"{source} is not UTF-8 text; save it as UTF-8.") from None


def read_text_argument(argument: str) -> str:
    """Return `argument`, or standard input if it is "-"."""
    return decode_utf8(sys.stdin.buffer.read(), "Standard input") if argument == "-" else argument


def read_secret_argument(argument: str, prompt: str) -> str:
    """Return `argument`. If it is "-", prompt without echo in a terminal, or else read standard input."""
    if argument == "-" and sys.stdin.isatty():
        return str(typer.prompt(prompt, hide_input=True))
    return read_text_argument(argument)


@contextmanager
def open_database() -> Iterator[Db]:
    """Open the instance's database, and start the instance if it is not running."""
    from trillian_actors.instance.deployment import open_store

    instance = load_instance()
    with open_store(instance.attach(warn, dict(os.environ)).mongo_uri, instance.get_connection_hint()) as store:
        store.check_format()
        yield store.db
