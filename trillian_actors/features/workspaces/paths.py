"""Locates a worker's workspace on its node, and holds the texts that describe the workspace to the worker."""

from contextlib import suppress
from pathlib import Path

from trillian_actors.features.messaging import messages
from trillian_actors.records.events import Event, EventKind
from trillian_actors.records.processes import Process
from trillian_actors.store import Db
from trillian_actors.store.connection import Session

WORKSPACE_LOST_MESSAGE = (
    "You were moved to another machine, and the files in your workspace are gone. Documents are unaffected."
)
WORKSPACE_MOVED_MESSAGE = (
    "You were moved to another machine. Your files came along as last saved, but for ignored ones and your commits."
)
NOTE_DOCUMENT = "_vance/folder.md"  # exists if the project has a directory; read with the recipe at spawn


def get_workspaces_root(home: Path) -> Path:
    """Return the directory that has TRILLIAN/WORKSPACE/ for each worker."""
    return home / "workspaces"


def describe_workspace(path: str) -> str:
    """Return the description of the workspace for the worker's goal."""
    return (
        f"Your workspace is a copy of the human's directory {Path(path).name!r}, without ignored and secret files. "
        "If it has a .git, that is a private repository with the human's history of this directory: git log, blame, "
        "diff and bisect work, there is no remote, and your commits are not handed over, only the files."
    )


def describe_delivery(task: str) -> str:
    commands = f"`trillian diff {task}` and `trillian accept {task}`"
    return f" Work in it. The human gets your changes, but no new file that git ignores, with {commands}."


def resolve_workspace(session: Session, home: Path, process: Process) -> tuple[Process, Path]:
    """Return the worker and its workspace directory. Notify the worker if its previous directory is missing.

    A new directory's name includes the epoch, so that a node does not use stale files when a worker moves back to it.
    """
    trillian_directory = get_workspaces_root(home) / process.trillian
    with suppress(FileNotFoundError):  # is_dir() would report a transient disk error as a missing directory
        if process.workspace and (trillian_directory / process.workspace).stat():
            return process, trillian_directory / process.workspace

    def report_loss(db: Db) -> Process:
        text = WORKSPACE_MOVED_MESSAGE if db.folders.get(process.id) else WORKSPACE_LOST_MESSAGE
        messages.send_event(db, process.address, Event(kind=EventKind.WORKSPACE_LOST, text=text, task=process.task))
        return db.processes.update_if_epoch_matches(process, workspace=None)

    new_directory = trillian_directory / f"{process.id}-{process.epoch}"
    if process.workspace:
        return session.transaction(report_loss), new_directory
    return process, new_directory
