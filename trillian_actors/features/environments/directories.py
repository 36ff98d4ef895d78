"""The directories that sandboxes keep on a node: those of one task, and the environments of a project."""

from pathlib import Path

from trillian_actors.features.workspaces import filesystem
from trillian_actors.records.processes import Process
from trillian_actors.store import Db


def get_tasks_root(home: Path) -> Path:
    """Return the directory that has a subdirectory for each Trillian."""
    return home / "sandboxes"


def get_task_directory(home: Path, process: Process) -> Path:
    """Return the directory for HOME, /tmp and job output. The workers of a task share it within one project."""
    return get_tasks_root(home) / process.trillian / f"{process.task or process.id}-{process.project}"


def get_environments_root(home: Path) -> Path:
    """Return the directory that has TENANT/PROJECT/ with installed packages and results of setup commands."""
    return home / "environments"


def remove_expired_directories(db: Db, home: Path, cutoff: float) -> None:
    """Remove the directories of tasks that ended, and setup results that were last used, before `cutoff`."""
    for directory in get_tasks_root(home).glob("*/*"):
        owner_id = directory.name.partition("-")[0]
        if task := db.tasks.get(owner_id):
            end_time = task.ended
        elif worker := db.processes.get(owner_id):
            end_time = worker.active if worker.closed else None
        else:
            end_time = 0
        if end_time is not None and end_time < cutoff:
            filesystem.remove_tree(directory)
    for directory in get_environments_root(home).glob("*/*/setup/*"):
        if directory.stat().st_mtime < cutoff:
            filesystem.remove_tree(directory)
