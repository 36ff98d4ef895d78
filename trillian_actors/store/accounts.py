"""The `accounts` collection, keyed by tenant/name."""

from trillian_actors.records.access import Account
from trillian_actors.records.base import build_key
from trillian_actors.store.table import Table, build_child_key_range


class AccountTable(Table[Account]):
    name = "accounts"
    record = Account

    def get_by_name(self, tenant: str, name: str) -> Account | None:
        return self.get(build_key(tenant, name))

    def list_by_tenant(self, tenant: str) -> list[Account]:
        return self._find({"_id": build_child_key_range(tenant)}, "created")

    def filter_existing_ids(self, ids: list[str]) -> list[str]:
        return self._list_distinct("_id", {"_id": {"$in": ids}})
