"""Stores files as chunks.

Small files share a chunk. Their paths determine the chunk boundaries, so an edit replaces only one chunk.
"""

import hashlib
import json
import os
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

from trillian_actors.features.workspaces import filesystem
from trillian_actors.records.blobs import Blob
from trillian_actors.store import Db
from trillian_actors.store.chunks import CHUNK_BYTES

FILES_PER_CHUNK = 128

# Git's file modes.
FILE_MODE = "100644"
EXECUTABLE_MODE = "100755"
SYMLINK_MODE = "120000"


class FileEntry(NamedTuple):
    """A stored file. It is serialized as a JSON array, so the field order must not change."""

    mode: str
    digest: str
    size: int
    chunks: list[str]
    start: int = 0


class Change(NamedTuple):
    before: FileEntry | None
    after: FileEntry | None


Files = dict[str, FileEntry]
Changes = dict[str, Change]


def is_same_version(first: FileEntry | None, second: FileEntry | None) -> bool:
    """Return whether both entries have the same mode and digest, or are both None."""
    return (first and first[:2]) == (second and second[:2])


def parse_changes(listing: dict[str, Any]) -> Changes:
    return {path: Change(*(entry and FileEntry(*entry) for entry in pair)) for path, pair in listing.items()}


def collect_chunk_ids(entries: Iterable[FileEntry | None]) -> set[str]:
    return {chunk for entry in entries if entry for chunk in entry.chunks}


def hash_file(scanned_file: filesystem.ScannedFile, on_block: Callable[[bytes], object] = len) -> FileEntry:
    """Read a file and return its entry without chunks. `on_block` is called with each block of its content."""
    digest = hashlib.sha256()
    size = 0
    mode = scanned_file[2].st_mode
    for block in _read_blocks(*scanned_file):
        digest.update(block)
        size += len(block)
        on_block(block)
    return FileEntry(
        SYMLINK_MODE if stat.S_ISLNK(mode) else EXECUTABLE_MODE if mode & 0o100 else FILE_MODE,
        digest.hexdigest(),
        size,
        [],
    )


def _read_blocks(path: str, parent: int, status: os.stat_result) -> Iterator[bytes]:
    if stat.S_ISLNK(status.st_mode):
        yield os.fsencode(os.readlink(filesystem.get_basename(path), dir_fd=parent))
        return
    with filesystem.open_file(parent, path) as file:
        remaining_bytes = status.st_size  # the file may be growing
        while remaining_bytes and (block := file.read(min(remaining_bytes, CHUNK_BYTES))):
            remaining_bytes -= len(block)
            yield block


class ChunkStore:
    """Reads and writes one tenant's chunks. Use it outside transactions."""

    def __init__(self, db: Db, tenant: str, check_cancelled: Callable[[], object] = lambda: None) -> None:
        self._db = db
        self._tenant = tenant
        self._check_cancelled = check_cancelled
        self._load_chunk = lru_cache(4)(db.chunks.read_chunk)

    def store_files(self, files: Iterable[filesystem.ScannedFile], errors: dict[str, str] | None = None) -> Files:
        """Store `files`. An unreadable one is recorded in `errors`, or else raises InvalidArgumentError."""
        packed: Files = {}
        shared_buffer = bytearray()
        buffered_paths = list[str]()

        def flush_buffer() -> None:
            chunks = [self._store_chunk(bytes(shared_buffer))] if shared_buffer else []
            packed.update({path: packed[path]._replace(chunks=chunks) for path in buffered_paths})
            shared_buffer.clear()
            buffered_paths.clear()

        for scanned_file in files:
            path = scanned_file[0]
            start = len(shared_buffer)
            file_chunks = list[str]()
            try:
                if scanned_file[2].st_size >= CHUNK_BYTES // 4:
                    entry = hash_file(scanned_file, partial(self._append_chunk, file_chunks))
                    packed[path] = entry._replace(chunks=file_chunks)
                else:
                    packed[path] = hash_file(scanned_file, shared_buffer.extend)._replace(start=start)
                    buffered_paths.append(path)
            except FileNotFoundError:
                continue
            except OSError as error:
                filesystem.report_unreadable(path, error, errors)
            if len(shared_buffer) >= CHUNK_BYTES or zlib.crc32(os.fsencode(path)) % FILES_PER_CHUNK == 0:
                flush_buffer()
        flush_buffer()
        return packed

    def read_blocks(self, entry: FileEntry) -> Iterator[bytes]:
        for chunk in entry.chunks:
            self._check_cancelled()
            yield self._load_chunk(chunk)[entry.start : entry.start + entry.size]

    def read(self, entry: FileEntry | None) -> bytes:
        return b"".join(self.read_blocks(entry)) if entry else b""

    def extract_file(self, entry: FileEntry, parent: int, name: str) -> None:
        if entry.mode == SYMLINK_MODE:
            return os.symlink(self.read(entry), name, dir_fd=parent)
        with filesystem.create_file(parent, name, 0o777 if entry.mode == EXECUTABLE_MODE else 0o666) as file:
            return file.writelines(self.read_blocks(entry))

    def store_listing(self, listing: object) -> Blob:
        return self._db.chunks.write_blob(self._tenant, zlib.compress(json.dumps(listing).encode(), 1), self._db.now())

    def load_files(self, blob: Blob | None) -> Files:
        return {path: FileEntry(*entry) for path, entry in self.load_listing(blob).items()} if blob else {}

    def store_content(self, content: bytes, mode: str) -> FileEntry:
        blob = self._db.chunks.write_blob(self._tenant, content, self._db.now())
        return FileEntry(mode, hashlib.sha256(content).hexdigest(), len(content), blob.chunks)

    def load_copy_state(self, blob: Blob | None) -> tuple[Changes, Changes, dict[str, str]]:
        """Return a copy's inherited changes, its own changes, and the error message for each unsaved path."""
        inherited_changes, own_changes, *errors = self.load_listing(blob) if blob else ({}, {})
        return parse_changes(inherited_changes), parse_changes(own_changes), errors[0] if errors else {}

    def load_listing(self, blob: Blob) -> Any:
        return json.loads(zlib.decompress(self._db.chunks.read_blob(blob)))

    def _append_chunk(self, chunks: list[str], data: bytes) -> None:
        chunks.append(self._store_chunk(data))

    def _store_chunk(self, data: bytes) -> str:
        self._check_cancelled()
        return self._db.chunks.store_chunk(self._tenant, data, self._db.now())
