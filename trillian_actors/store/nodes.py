"""The `nodes` collection."""

from trillian_actors.records.cluster import Node
from trillian_actors.store.table import Table, build_update


class NodeTable(Table[Node]):
    name = "nodes"
    record = Node

    def list_all(self) -> list[Node]:
        return self._find({}, "_id")

    def record_heartbeat(self, node: Node) -> None:
        """Store the heartbeat of `node`, except `up` and `drain`, which the registry and the operator set."""
        fields = node.model_dump(exclude={"id", "up", "drain"})
        self._collection.update_one({"_id": node.id}, build_update(**fields), upsert=True)
