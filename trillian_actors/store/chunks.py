"""The `chunks` collection: binary data, addressed by content."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from io import BytesIO

from pymongo import IndexModel
from pymongo.errors import DuplicateKeyError

from trillian_actors.exceptions import NotFoundError
from trillian_actors.records.base import build_key
from trillian_actors.records.blobs import Blob, Chunk
from trillian_actors.store.table import Table, build_update

CHUNK_BYTES = 2**20
MISSING_CHUNK_MESSAGE = "The stored data no longer exists; upload the file or directory again."


class ChunkTable(Table[Chunk]):
    """Chunks are written outside transactions, and kept while a record references them: see `features.retention`."""

    name = "chunks"
    record = Chunk
    indexes = [IndexModel([("offered", 1), ("_id", 1)])]

    def store_chunk(self, tenant: str, data: bytes, now: float) -> str:
        """Store `data` unless it exists, refresh its retention time, and return its id."""
        id = build_key(tenant, hashlib.sha256(data).hexdigest())
        if not self._update({"_id": id}, build_update(offered=now)):
            with suppress(DuplicateKeyError):
                self.add(Chunk(id=id, data=data, offered=now))
        return id

    def write_blob(self, tenant: str, data: bytes, now: float) -> Blob:
        parts = (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))
        return Blob(chunks=[self.store_chunk(tenant, part, now) for part in parts], size=len(data))

    def read_chunk(self, id: str) -> bytes:
        if chunk := self.get(id):
            return chunk.data
        raise NotFoundError(MISSING_CHUNK_MESSAGE)

    def read_blob(self, blob: Blob) -> bytes:
        buffer = BytesIO()  # `bytes.join` would hold all data in memory twice
        buffer.writelines(map(self.read_chunk, blob.chunks))
        return buffer.getvalue()[blob.start : blob.start + blob.size]

    def require(self, ids: Collection[str]) -> None:
        """Raise NotFoundError unless all `ids` exist.

        Call it in the transaction that first references them: a failover can roll back a write made outside a
        transaction.
        """
        if ids and self._count({"_id": {"$in": list(ids)}}) < len(set(ids)):
            raise NotFoundError(MISSING_CHUNK_MESSAGE)

    def iter_ids_stored_before(self, cutoff: float) -> Iterator[str]:
        return (stored["_id"] for stored in self._collection.find({"offered": {"$lt": cutoff}}, {"_id": 1}))

    def delete_if_stored_before(self, ids: Collection[str], cutoff: float) -> None:
        self._delete({"_id": {"$in": list(ids)}, "offered": {"$lte": cutoff}})
