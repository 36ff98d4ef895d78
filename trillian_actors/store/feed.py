"""The `feed` collection."""

from pymongo import IndexModel

from trillian_actors.records.threads import FeedEntry
from trillian_actors.store.table import Table


class FeedTable(Table[FeedEntry]):
    name = "feed"
    record = FeedEntry
    indexes = [IndexModel([("trillian", 1), ("at", 1)]), IndexModel("at")]

    def list_by_trillians(self, trillians: list[str], last: int) -> list[FeedEntry]:
        return self._find({"trillian": {"$in": trillians}}, "-at", last)[::-1]

    def delete_before(self, cutoff: float) -> None:
        self._delete({"at": {"$lt": cutoff}})
