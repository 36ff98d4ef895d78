"""The `approvals` collection."""

from pymongo import IndexModel

from trillian_actors.records.access import RequestStatus
from trillian_actors.records.approvals import ToolApproval
from trillian_actors.store.table import Table


class ApprovalTable(Table[ToolApproval]):
    name = "approvals"
    record = ToolApproval
    indexes = [
        IndexModel([("tenant", 1), ("status", 1), ("expires", 1)]),
        IndexModel("trillian"),
        IndexModel("expires"),
    ]

    def list_pending(self, tenant: str, now: float) -> list[ToolApproval]:
        return self._find({"tenant": tenant, "status": RequestStatus.PENDING, "expires": {"$gt": now}}, "expires")

    def delete_expired_before(self, cutoff: float) -> None:
        self._delete({"expires": {"$lt": cutoff}})
