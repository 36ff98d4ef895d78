"""The `projects` collection, keyed by tenant/name."""

from collections.abc import Collection

from pymongo import IndexModel

from trillian_actors.records.access import Project
from trillian_actors.records.base import build_key
from trillian_actors.store.table import Table, build_child_key_range, build_update
from trillian_actors.utils.validation import TENANT_PROJECT


class ProjectTable(Table[Project]):
    name = "projects"
    record = Project
    indexes = [IndexModel([("home_node", 1), ("name", 1)])]

    def get_by_name(self, tenant: str, name: str) -> Project | None:
        return self.get(build_key(tenant, name))

    def list_by_tenant(self, tenant: str) -> list[Project]:
        return self._find({"_id": build_child_key_range(tenant)}, "created")

    def list_unassigned(self, nodes: Collection[str]) -> list[Project]:
        """Return the projects whose home node is not in `nodes`, except tenant projects, in which nothing runs."""
        return self._find({"home_node": {"$nin": list(nodes)}, "name": {"$ne": TENANT_PROJECT}})

    def list_by_node(self, node: str, excluded_ids: Collection[str], limit: int = 0) -> list[Project]:
        return self._find({"home_node": node, "_id": {"$nin": list(excluded_ids)}}, limit=limit)

    def filter_ids_by_node(self, ids: Collection[str], node: str) -> set[str]:
        return set(self._list_distinct("_id", {"_id": {"$in": list(ids)}, "home_node": node}))

    def count_by_node(self, node: str) -> int:
        return self._count({"home_node": node})

    def move_to_node(self, ids: list[str], old_node: str | None, new_node: str) -> None:
        """Move each project that is still on `old_node` to `new_node`. Only one concurrent caller moves it."""
        self._update({"_id": {"$in": ids}, "home_node": old_node}, build_update(home_node=new_node))
