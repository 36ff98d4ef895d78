"""The context that a node passes to its background jobs."""

from collections.abc import Iterable
from dataclasses import dataclass

from trillian_actors.records.settings import Settings
from trillian_actors.store import Store


@dataclass
class NodeContext:
    store: Store
    settings: Settings
    node: str | None = None  # None means that every project is local

    def filter_local_projects(self, projects: Iterable[str]) -> set[str]:
        """Return those of `projects`, given as tenant/name, whose home node is this node."""
        project_keys = set(projects)
        return (
            self.store.db.projects.filter_ids_by_node(project_keys, self.node)
            if self.node and project_keys
            else project_keys
        )
