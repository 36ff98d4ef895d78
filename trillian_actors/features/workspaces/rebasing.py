"""Brings the files that a follow-up has inherited up to date with the user's directory."""

from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from trillian_actors.exceptions import ConflictError
from trillian_actors.features.workspaces import backups
from trillian_actors.features.workspaces.apply import read_entry
from trillian_actors.features.workspaces.chunking import Change, ChunkStore, collect_chunk_ids, is_same_version
from trillian_actors.features.workspaces.merging import merge_copies, merge_entries
from trillian_actors.records.base import generate_id
from trillian_actors.records.blobs import DirectorySnapshot
from trillian_actors.store import Db


def rebase_copies(
    db: Db, chunk_store: ChunkStore, copies: list[DirectorySnapshot], upload: DirectorySnapshot
) -> DirectorySnapshot:
    """Return one copy, based on the new `upload`, with the changes of `copies` that the user has not accepted.

    A change that conflicts with the user's edit stays as it was, so that `accept` refuses it by name.
    """
    first_copy = copies[0]
    assert first_copy.task
    current_files = chunk_store.load_files(upload.base)
    change_set = merge_copies(chunk_store, copies)
    records = backups.list_earlier_backups(db, first_copy.task, Path(upload.path))
    new_records = [record for record in records if record.id not in first_copy.included_backups]
    base = chunk_store.load_files(first_copy.base)
    read_current = partial(read_entry, Path(upload.path))
    changes = backups.exclude_accepted_changes(chunk_store, change_set.changes, base, new_records, read_current)
    for path, (_, after) in change_set.changes.items():
        # An accepted file is missing from `upload` if it is ignored or secret. The worker keeps its own version.
        if after and path not in changes and path not in current_files and read_current(path):
            current_files[path] = after
    new_base = chunk_store.store_listing(current_files)
    for path, (before, after) in changes.items():
        with suppress(ConflictError):
            current = current_files.get(path)
            changes[path] = Change(current, merge_entries(chunk_store, before, current, after))
    changes = {path: change for path, change in changes.items() if not is_same_version(*change)}
    accepted_paths = change_set.changes.keys() - changes.keys()
    errors = {path: error for path, error in change_set.errors.items() if path not in accepted_paths}
    listing = chunk_store.store_listing([{}, changes, errors])
    return upload.model_copy(
        update=first_copy.model_dump(include={"trillian", "task", "source", "created"})
        | {
            "id": generate_id(),
            "base": new_base,
            "changes": listing,
            "included_backups": [record.id for record in records],
            "chunks": sorted(
                {
                    *new_base.chunks,
                    *listing.chunks,
                    *collect_chunk_ids(chain(current_files.values(), *changes.values())),
                }
            ),
        }
    )


def replace_copies(db: Db, copies: list[DirectorySnapshot], rebased_copy: DirectorySnapshot) -> None:
    """Store `rebased_copy` instead of `copies`, unless a concurrent worker has replaced them."""
    if db.folders.remove(*(copy.id for copy in copies)):
        db.chunks.require(rebased_copy.chunks)
        db.folders.upsert(rebased_copy)
