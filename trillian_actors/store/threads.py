"""The `threads` collection."""

from pymongo import IndexModel

from trillian_actors.records.threads import Thread
from trillian_actors.store.table import Table

_WITHOUT_CONTRIBUTIONS = {"contributions": 0}


class ThreadTable(Table[Thread]):
    name = "threads"
    record = Thread
    indexes = [
        IndexModel([("tenant", 1), ("unread_for", 1), ("created", 1)]),
        IndexModel([("tenant", 1), ("involved", 1), ("created", 1)]),
        IndexModel("created"),
    ]

    def list_unread(self, tenant: str, name: str, limit: int) -> list[Thread]:
        query = {"tenant": tenant, "unread_for": name}
        return list(self._iterate(query, "created", limit=limit, projection=_WITHOUT_CONTRIBUTIONS))

    def list_by_participant(self, tenant: str, name: str) -> list[Thread]:
        """Return the threads in which `name` is or was a participant, without their contributions."""
        return list(self._iterate({"tenant": tenant, "involved": name}, "created", projection=_WITHOUT_CONTRIBUTIONS))

    def delete_inactive_before(self, cutoff: float) -> None:
        """Delete the threads that everyone has read, with no open ask and no contribution since `cutoff`."""
        inactive = {"created": {"$lt": cutoff}, "contributions.at": {"$not": {"$gte": cutoff}}}
        self._delete(inactive | {"status": {"$ne": "PENDING"}, "unread_for": []})

    def mark_read(self, id: str, name: str) -> None:
        self._update({"_id": id}, {"$pull": {"unread_for": name}})
