"""The `counters` collection."""

from trillian_actors.records.base import build_key
from trillian_actors.records.processes import Counter
from trillian_actors.store.table import Table, build_child_key_range


class CounterTable(Table[Counter]):
    """The counts of dispatched commands, keyed by tenant/outcome/verb."""

    name = "counters"
    record = Counter

    def increment(self, tenant: str, verb: str, outcome: str) -> None:
        update = {"$inc": {"count": 1}, "$setOnInsert": {"verb": verb, "outcome": outcome}}
        self._collection.update_one(
            {"_id": build_key(tenant, outcome, verb)}, update, upsert=True, session=self._session
        )

    def list_all(self) -> list[Counter]:
        return self._find({}, "_id")

    def list_by_tenant(self, tenant: str) -> list[Counter]:
        return self._find({"_id": build_child_key_range(tenant)}, "verb")
