"""Commands for operators: the live view, backups and the service unit."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from trillian_actors.cli.options import Json, load_instance, open_database
from trillian_actors.cli.output import show, show_json, warn

app = typer.Typer()

service_app = typer.Typer()

app.add_typer(service_app, name="service", help="Have systemd or launchd keep the instance up.")


@app.command()
def top(as_json: Json = False) -> None:
    """Watch nodes, busy Trillians, their open tasks, workers, waits and spend.

    Example: trillian top --json
    """
    from trillian_actors.cli.top import load_overview, watch_overview
    from trillian_actors.records.access import Caller

    caller = Caller.from_user_name(os.environ.get("TRILLIAN_TENANT"), os.environ.get("TRILLIAN_USER"))
    with open_database() as db, suppress(KeyboardInterrupt):
        if as_json:
            show_json(load_overview(db, caller))
        else:
            watch_overview(db, caller)


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(dir_okay=False)],
    force: Annotated[bool, typer.Option("--force", help="Overwrite the file.")] = False,
) -> None:
    """Write all data to a file, as of one moment, while work goes on.

    Example: trillian backup trillian.zip
    """
    from trillian_actors.client.backups import write_backup
    from trillian_actors.exceptions import InvalidArgumentError

    if file.exists() and not force:
        raise InvalidArgumentError(f"{file} exists; --force overwrites it.")
    if not file.parent.is_dir():
        raise InvalidArgumentError(f"There is no directory {file.parent}; make it first.")
    show(f"Wrote {write_backup(load_instance(), file, warn):,} records to {file}.")


@app.command()
def restore(file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)]) -> None:
    """Read a backup into an empty instance.

    Example: TRILLIAN_HOME=new-home trillian restore trillian.zip
    """
    from trillian_actors.client import backups

    show(
        f"Restored {backups.restore_backup(load_instance(), file, warn):,} records. "
        "Each Trillian with pending work is stopped, because that work may have been done since. "
        'Check `trillian tasks`, then `trillian send "//trillian continue"`.'
    )


@service_app.command()
def install() -> None:
    """Write a user unit with this shell's settings and model keys.

    Example: trillian service install
    """
    from trillian_actors.instance.service_units import build_service_unit

    instance = load_instance()
    unit = build_service_unit(instance)
    with instance.acquire_start_lock():
        unit.install()
    show(f"Wrote {' and '.join(map(str, unit.files))}. To start it now and at every boot:\n{unit.start_command}")


@service_app.command()
def remove() -> None:
    """Remove the unit, and the keys that it kept.

    Example: trillian service remove
    """
    from trillian_actors.instance.service_units import build_service_unit

    unit = build_service_unit(load_instance())
    unit.remove()
    show(f"The unit is removed. If it is still running:\n{unit.stop_command}")
