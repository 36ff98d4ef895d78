"""The `actors` collection."""

from pymongo import IndexModel

from trillian_actors.records.processes import Actor, ProcessRole
from trillian_actors.store.table import Table, build_prefix_range


class ActorTable(Table[Actor]):
    """The live actors, stored so that `status` and placement need no connection to Ray."""

    name = "actors"
    record = Actor
    indexes = [IndexModel("node")]

    def list_all(self) -> list[Actor]:
        return self._find({}, "_id")

    def delete_by_name_and_node(self, name: str, node: str) -> None:
        """Delete the actor `name` only if it is on `node`, because another node may have reused the name."""
        self._delete({"_id": name, "node": node})

    def delete_except_on_nodes(self, nodes: list[str]) -> None:
        self._delete({"node": {"$nin": nodes}})

    def delete_process_actors_by_node(self, node: str) -> None:
        self._delete({"node": node, "role": {"$in": list(ProcessRole)}})

    def delete_by_prefix(self, prefix: str) -> None:
        self._delete({"_id": build_prefix_range(prefix)})
