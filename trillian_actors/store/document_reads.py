"""The `document_reads` collection."""

from pymongo import IndexModel

from trillian_actors.records.document_reads import DocumentRead
from trillian_actors.store.table import Table


class DocumentReadTable(Table[DocumentRead]):
    name = "document_reads"
    record = DocumentRead
    indexes = [IndexModel("trillian")]
