"""Backup and restore of all tenants' data. Neither starts Ray, so neither resumes any work."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from trillian_actors.exceptions import ConflictError
from trillian_actors.instance import mongod
from trillian_actors.instance.deployment import open_store
from trillian_actors.instance.manager import InstanceManager, ProgressCallback
from trillian_actors.store import Store, backup


def write_backup(instance: InstanceManager, file: Path, progress: ProgressCallback) -> int:
    """Write a consistent snapshot of the database to `file`, and return the number of records."""
    with _open_database(instance, progress) as store:
        return backup.write_backup(store, file)


def restore_backup(instance: InstanceManager, file: Path, progress: ProgressCallback) -> int:
    """Read the backup `file` into an empty database, and return the number of records.

    A running instance is stopped first.

    Raises:
        ConflictError: If an instance that was started elsewhere uses the database.
    """
    version = backup.verify_backup(file)
    if instance_info := instance.get_running_instance():
        with open_store(instance_info.mongo_uri) as store:
            backup.require_empty(store)
        instance.stop()
    with _open_database(instance, progress) as store:
        if instance.get_running_instance():
            raise ConflictError("An instance uses this database. Run `trillian down` where it was started.")
        return backup.restore_backup(store, file, version)


@contextmanager
def _open_database(instance: InstanceManager, progress: ProgressCallback) -> Iterator[Store]:
    """Lock the instance and open its database, starting a temporary embedded mongod if none is running."""
    home = instance.settings.home
    with instance.acquire_start_lock(), ExitStack() as stack:
        uri = instance.settings.mongo_uri or mongod.build_uri(instance.socket_directory)
        if not instance.settings.mongo_uri and not instance.get_daemon_pid():
            mongod.stop_orphan(home)
            stack.enter_context(mongod.run_server(mongod.ensure_executable(progress), home, instance.socket_directory))
        yield stack.enter_context(open_store(uri, instance.get_connection_hint()))
