"""The `requests` collection."""

from pymongo import IndexModel

from trillian_actors.records.access import AccessRequest, RequestStatus
from trillian_actors.store.table import Table


class AccessRequestTable(Table[AccessRequest]):
    """Access requests. Expiry is determined by `expires` alone, so no sweep has to update old requests."""

    name = "requests"
    record = AccessRequest
    indexes = [IndexModel([("tenant", 1), ("status", 1), ("expires", 1)]), IndexModel("trillian")]

    def list_pending(self, tenant: str, now: float) -> list[AccessRequest]:
        return self._find({"tenant": tenant, "status": RequestStatus.PENDING, "expires": {"$gt": now}}, "expires")

    def expire_by_trillian(self, trillian: str, now: float) -> None:
        self._update({"trillian": trillian}, {"$min": {"expires": now}})
