"""The `promises` collection, which holds only open promises."""

from pymongo import IndexModel

from trillian_actors.records.threads import Promise
from trillian_actors.store.table import Table


class PromiseTable(Table[Promise]):
    name = "promises"
    record = Promise
    indexes = [IndexModel([("trillian", 1), ("due", 1)])]

    def list_by_trillian(self, trillian: str) -> list[Promise]:
        return self._find({"trillian": trillian}, "due")
