"""The record by which a process's stale `doc_write` is detected."""

from trillian_actors.records.base import Record


class DocumentRead(Record):
    """The content of a document as one process last read or wrote it."""

    id: str  # process/tenant/project/path
    trillian: str
    digest: str
