"""A worker's copy of the files: restored from the database on first use, and saved there after each change."""

import logging
import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from trillian_actors.exceptions import InvalidArgumentError
from trillian_actors.features.workspaces import (
    filesystem,
    history_cache,
    rebasing,
    repository,
    snapshots,
)
from trillian_actors.features.workspaces import upload as directory_upload
from trillian_actors.features.workspaces.chunking import (
    Change,
    Changes,
    ChunkStore,
    Files,
    collect_chunk_ids,
    hash_file,
    is_same_version,
)
from trillian_actors.features.workspaces.diffs import quote_path
from trillian_actors.features.workspaces.ignore_rules import DerivationIndex, GitignoreFilter, create_cache_filter
from trillian_actors.features.workspaces.merging import merge_copies
from trillian_actors.records.blobs import DirectorySnapshot
from trillian_actors.records.processes import Process
from trillian_actors.store import Db

MAX_CHANGED_BYTES = 2**29
MAX_LISTED_ERRORS = 10
TIMESTAMP_RESOLUTION_NS = 10**9  # two changes within this interval can have the same ctime

_UPLOAD_FIELDS = {"path", "machine", "base", "ignore_rules", "head_commit", "head_ref", "included_backups"}

type Commit = Callable[[Callable[[Db], object]], object]  # runs a transaction that is fenced by the worker's epoch

logger = logging.getLogger(__name__)


def apply_changes(files: Files, changes: Changes) -> Files:
    new_versions = {path: change.after for path, change in changes.items()}
    return {path: entry for path, entry in (files | new_versions).items() if entry}


class WorkingCopy:
    def __init__(
        self, db: Db, commit: Commit, process: Process, root: Path, home: Path, check_cancelled: Callable[[], None]
    ):
        self._db = db
        self._commit = commit
        self._process = process
        self.root = root
        self._check_cancelled = check_cancelled
        self._home = home.absolute()
        self._chunk_store = ChunkStore(db, process.tenant, check_cancelled)
        stored_record = db.folders.get(process.id)
        self._record = stored_record or self._create_record()
        self._inherited_changes, self._own_changes, self._errors = self._chunk_store.load_copy_state(
            self._record.changes
        )
        self._initial_files = apply_changes(self._chunk_store.load_files(self._record.base), self._inherited_changes)
        self._files = apply_changes(self._initial_files, self._own_changes)
        self._base_chunks = {
            *collect_chunk_ids(self._initial_files.values()),
            *collect_chunk_ids(chain(*self._inherited_changes.values())),
        }
        self._base_chunks.update(self._record.base.chunks if self._record.base else ())
        self._file_versions: dict[str, tuple[int, int]] = {}
        self._checkout_warning: str | None = None
        if not stored_record and self._base_chunks:
            self._store_changes(self._own_changes, self._errors)
        if self._files and not any(root.iterdir()):
            self._restore_files()

    @property
    def source_directory(self) -> Path | None:
        """The user's directory, if this node can read it."""
        return Path(self._record.path) if snapshots.is_local(self._record) else None

    def list_read_only_mounts(self) -> list[tuple[Path, str]]:
        """Return the (host path, sandbox path) pairs that git needs in the copy."""
        if self._record.history_cache:
            with suppress(FileNotFoundError):
                os.utime(self._home / self._record.history_cache)  # postpones its removal
                return [(self._home / self._record.history_cache / "objects", repository.HISTORY_MOUNT_POINT)]
        return []

    def save(self, get_incomplete_paths: Callable[[], Collection[str]] = tuple) -> str | None:
        """Save every change that can be saved. Return a message for the worker if there is a new error or warning.

        `get_incomplete_paths` is called after the scan. The files that it returns keep their last saved version.
        """
        old_errors = self._errors
        old_warning = self._checkout_warning
        try:
            self._scan_and_save(get_incomplete_paths)
        except (InvalidArgumentError, OSError) as error:
            self._file_versions.clear()
            error_message = f"{error.strerror}." if isinstance(error, OSError) else str(error)
            if error_message == self._record.problem:
                return None
            self._store_changes(self._own_changes, self._errors, error_message)
            return f"Your files cannot be saved for the human until you fix this: {error_message}"
        new_errors = [(path, error) for path, error in self._errors.items() if path not in old_errors]
        lines = [f"{quote_path(path)} cannot be saved for the human: {error}." for path, error in new_errors]
        if len(lines) > MAX_LISTED_ERRORS:
            lines[MAX_LISTED_ERRORS:] = [f"Nor can {len(lines) - MAX_LISTED_ERRORS:,} more files."]
        if self._checkout_warning and self._checkout_warning != old_warning:
            lines.append(self._checkout_warning)
        return "\n".join(lines) or None

    def _create_record(self) -> DirectorySnapshot:
        """Start from the task's earlier workers, else from the user's directory, if there is one."""
        db = self._db
        process = self._process
        project = f"{self._process.tenant}/{self._process.project}"
        upload = db.folders.get(process.task or "") or db.folders.get(project)
        source = upload.id if upload else project
        earlier_copies = self._list_copies(source)
        if (
            earlier_copies
            and all(copy.is_inherited for copy in earlier_copies)
            and snapshots.is_local(earlier_copies[0])
        ):
            rebased_copy = rebasing.rebase_copies(
                db, self._chunk_store, earlier_copies, self._upload_directory(earlier_copies[0])
            )
            self._commit(partial(rebasing.replace_copies, copies=earlier_copies, rebased_copy=rebased_copy))
            earlier_copies = self._list_copies(source)
        if earlier_copies:
            upload = earlier_copies[0]
        elif upload and (upload.id == project or upload.is_inherited) and snapshots.is_local(upload):
            upload = self._upload_directory(upload)
        initial_fields = upload.model_dump(include=_UPLOAD_FIELDS) if upload else {}
        changes = (
            self._chunk_store.store_listing([merge_copies(self._chunk_store, earlier_copies).changes, {}])
            if earlier_copies
            else None
        )
        owner_fields = {"id": process.id, "trillian": process.trillian, "task": process.task, "source": source}
        # Copies are merged in the order of `created`, and the clocks of two nodes can differ.
        created = max([db.now(), *(copy.created + 0.001 for copy in earlier_copies)])
        return DirectorySnapshot.model_validate(
            initial_fields | owner_fields | {"changes": changes, "created": created, "saved": db.now()}
        )

    def _list_copies(self, source: str) -> list[DirectorySnapshot]:
        return [
            copy for copy in self._db.folders.list_working_copies(self._process.task or "") if copy.source == source
        ]

    def _upload_directory(self, record: DirectorySnapshot) -> DirectorySnapshot:
        return directory_upload.upload_directory(
            self._db, self._process.tenant, record.path, self._home, self._check_cancelled
        ).snapshot

    def _restore_files(self) -> None:
        """Write to a staging directory and rename it, or after a crash the missing files would count as deleted."""
        staging_directory = self.root.with_suffix(".part")
        filesystem.remove_tree(staging_directory)
        staging_directory.mkdir()
        for parent_names, paths in groupby(self._files, lambda path: path.split("/")[:-1]):
            # A follow-up can inherit a file at a path where the user has since made a directory, or the reverse.
            with (
                suppress(NotADirectoryError),
                filesystem.open_directory(staging_directory, parent_names, create=True) as parent,
            ):
                for path in paths:
                    with suppress(FileExistsError):
                        self._chunk_store.extract_file(self._files[path], parent, filesystem.get_basename(path))
                        self._file_versions[path] = filesystem.get_file_version(
                            os.lstat(filesystem.get_basename(path), dir_fd=parent)
                        )
        self._add_history(staging_directory)
        staging_directory.replace(self.root)
        self._drop_recent_versions(time.time_ns())

    def _add_history(self, root: Path) -> None:
        """Create `root/.git` if this node can read the user's repository. The task goes on without it otherwise."""
        cache_name = None
        if self._record.head_commit and (directory := self.source_directory):
            try:
                history = history_cache.update_cache(
                    directory, self._record.head_commit, self._home, self._check_cancelled
                )
                repository.create_repository(root, history, self._record, self._check_cancelled)
                cache_name = str(history.cache_path.relative_to(self._home))
            except (InvalidArgumentError, OSError) as error:
                logger.warning("The git history of %s is unavailable: %s", directory, error)
                filesystem.remove_tree(root / ".git")
        if cache_name != self._record.history_cache:
            self._commit(lambda db: db.folders.update_fields(self._record.id, history_cache=cache_name))
            self._record = self._record.model_copy(update={"history_cache": cache_name})

    def _scan_and_save(self, get_incomplete_paths: Callable[[], Collection[str]]) -> None:
        start_time = time.time_ns()
        files: Files = {}
        errors: dict[str, str] = {}
        with filesystem.open_directory(self.root, ()) as root_descriptor:
            rules = GitignoreFilter(self._initial_files, self._record.ignore_rules)
            self._collect_files(
                filesystem.walk_files(root_descriptor, rules.enter_directory, errors=errors), files, errors
            )
            self._collect_files(self._find_ignored_successors(root_descriptor, files), files, errors)
        held_paths = self._find_held_paths(files, errors)
        held_paths.update(get_incomplete_paths())
        if errors:
            held_paths.update(
                path for path in self._files if not errors.keys().isdisjoint([path, *filesystem.list_parents(path)])
            )
        for path in held_paths:
            self._file_versions.pop(path, None)
            files.pop(path, None)
            if path in self._files:
                files[path] = self._files[path]
        pairs = (
            (path, Change(self._initial_files.get(path), files.get(path))) for path in {*self._initial_files, *files}
        )
        own_changes = {
            path: pair for path, pair in pairs if pair.before is not pair.after and not is_same_version(*pair)
        }
        if own_changes != self._own_changes or errors != self._errors or self._record.problem:
            self._store_changes(own_changes, errors)
        self._files = apply_changes(self._initial_files, own_changes)
        self._drop_recent_versions(start_time)

    def _find_held_paths(self, files: Files, errors: dict[str, str]) -> set[str]:
        record = self._record
        if not record.history_cache or not record.head_commit:
            return set()
        cache_path = self._home / record.history_cache
        inspector = repository.CheckoutInspector(self.root, cache_path, record.head_commit, self._check_cancelled)
        held_files = inspector.find_held_files(self._chunk_store, self._initial_files, self._files, files)
        errors |= held_files.errors
        self._checkout_warning = held_files.warning
        return held_files.paths

    def _collect_files(
        self, candidates: Iterator[filesystem.ScannedFile], files: Files, errors: dict[str, str]
    ) -> None:
        """Add `candidates` to `files`, or to `errors` if they are unreadable or exceed the limits."""
        modified_files: dict[str, os.stat_result] = {}
        for scanned_file in candidates:
            path, _, status = scanned_file
            entry = self._files.get(path)
            version = filesystem.get_file_version(status)
            if entry and (self._file_versions.get(path) == version or self._is_unchanged(scanned_file)):
                files[path] = entry
            else:
                modified_files[path] = status
            self._file_versions[path] = version
        changed_sizes = [
            entry.size for path, entry in files.items() if not is_same_version(entry, self._initial_files.get(path))
        ]
        file_count = len(changed_sizes)
        byte_count = sum(changed_sizes)
        # The user's own files have priority, and then small ones.
        for path in sorted(
            modified_files, key=lambda path: (path not in self._initial_files, modified_files[path].st_size)
        ):
            size = modified_files[path].st_size
            if file_count < directory_upload.MAX_FILES and byte_count + size <= MAX_CHANGED_BYTES:
                file_count += 1
                byte_count += size
            else:
                errors[path] = (
                    f"the changes would exceed {MAX_CHANGED_BYTES >> 20} MB or {directory_upload.MAX_FILES:,} files"
                )
                del modified_files[path]
        files.update(self._chunk_store.store_files(filesystem.open_parents(self.root, modified_files), errors))
        for path in errors:
            self._file_versions.pop(path, None)

    def _find_ignored_successors(self, root_descriptor: int, files: Files) -> Iterator[filesystem.ScannedFile]:
        """Yield the ignored files that hold the content of a deleted file. Otherwise `accept` would only delete."""
        deleted_files = {path: entry for path, entry in self._initial_files.items() if path not in files and entry.size}
        moved_digests = {entry.digest for path, entry in files.items() if path not in self._initial_files}
        lost_files = {path: entry for path, entry in deleted_files.items() if entry.digest not in moved_digests}
        derivations = DerivationIndex(lost_files)
        names = set(map(filesystem.get_basename, lost_files))
        sizes = {entry.size for entry in lost_files.values()}
        digests = {entry.digest for entry in lost_files.values()}
        for scanned_file in (
            filesystem.walk_files(root_descriptor, create_cache_filter, errors={}) if lost_files else ()
        ):
            path, _, status = scanned_file
            if path in files:
                continue
            self._check_cancelled()
            is_edited_after_move = path in self._own_changes and filesystem.get_basename(path) in names
            with suppress(OSError):
                if (
                    is_edited_after_move
                    or derivations.find_sources(path)
                    or (status.st_size in sizes and hash_file(scanned_file).digest in digests)
                ):
                    yield scanned_file

    def _is_unchanged(self, scanned_file: filesystem.ScannedFile) -> bool:
        self._check_cancelled()
        entry = self._files[scanned_file[0]]
        try:
            return entry.size == scanned_file[2].st_size and is_same_version(entry, hash_file(scanned_file))
        except OSError:
            return False

    def _drop_recent_versions(self, time_ns: int) -> None:
        """Drop the cached versions that are too close to `time_ns` to reveal a further change."""
        self._file_versions = {
            path: version
            for path, version in self._file_versions.items()
            if version[1] < time_ns - TIMESTAMP_RESOLUTION_NS
        }

    def _store_changes(self, own_changes: Changes, errors: dict[str, str], error_message: str | None = None) -> None:
        old_record = self._record
        changes = self._chunk_store.store_listing([self._inherited_changes, dict(sorted(own_changes.items())), errors])
        chunks = {
            *self._base_chunks,
            *changes.chunks,
            *collect_chunk_ids(change.after for change in own_changes.values()),
        }
        fields = {"changes": changes, "problem": error_message, "chunks": sorted(chunks), "saved": self._db.now()}
        new_record = old_record.model_copy(update=fields)

        def write_record(db: Db) -> None:
            db.chunks.require(chunks.difference(old_record.chunks))
            db.folders.upsert(new_record)
            if new_record.task and (own_changes or errors or error_message) and not self._own_changes:
                db.tasks.update_fields(new_record.task, has_files=True)

        self._commit(write_record)
        self._record = new_record
        self._own_changes = own_changes
        self._errors = errors
        snapshots.delete_unreferenced_chunks(self._db, set(old_record.chunks) - chunks, old_record.saved)
