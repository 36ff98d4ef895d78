"""Assigns each project to one home node. A node's load is the number of its projects."""

from collections import defaultdict
from collections.abc import Collection

from trillian_actors.exceptions import ConflictError, NotFoundError, truncate_to_line
from trillian_actors.records.access import Project
from trillian_actors.records.cluster import Node
from trillian_actors.store import Db


def find_least_loaded_node(db: Db) -> str | None:
    """Return the id of the node for a new project. A node at its actor limit comes last."""
    nodes = _filter_eligible_nodes(db.nodes.list_all())
    if len(nodes) < 2:
        return nodes[0].id if nodes else None
    return min(nodes, key=lambda node: (node.actors >= node.limit, db.projects.count_by_node(node.id))).id


def rebalance_projects(db: Db, even_out: bool = True, awaited: Collection[str] = ()) -> bool:
    """Move projects off nodes that accept no work, then off overloaded nodes.

    A project whose workers hold files moves only if its node is lost or drained with `--now`.

    Args:
        even_out: Whether to balance the loads even if no project has to move.
        awaited: The ids of nodes that are expected to reconnect, and so do not count as lost.

    Returns:
        False if no node accepts work, or if the loads are still uneven.
    """
    nodes = db.nodes.list_all()
    eligible_ids = [node.id for node in _filter_eligible_nodes(nodes)]
    if not eligible_ids:
        return False
    retained_ids = {*awaited, *(node.id for node in nodes if node.up)}
    retained_ids -= {node.id for node in nodes if node.drain == "now"}
    projects_to_move = db.projects.list_unassigned(retained_ids)
    draining_ids = retained_ids - set(eligible_ids)
    if not (projects_to_move or even_out or any(db.projects.list_by_node(node, (), 1) for node in draining_ids)):
        return True
    loads = {node: db.projects.count_by_node(node) for node in eligible_ids}
    pinned_projects = {process.address.project for process in db.processes.list_open_with_workspace()}
    projects_to_move += [
        project for node in draining_ids for project in db.projects.list_by_node(node, pinned_projects)
    ]
    _distribute_projects(db, projects_to_move, loads)
    base_load, remainder = divmod(sum(loads.values()), len(eligible_ids))
    for rank, node in enumerate(sorted(eligible_ids, key=loads.__getitem__, reverse=True)):
        target_load = base_load + 1 if rank < remainder else base_load
        excess = loads[node] - target_load
        if excess > 0:
            surplus = db.projects.list_by_node(node, pinned_projects, excess)
            loads[node] -= len(surplus)
            _distribute_projects(db, surplus, loads)
    return max(loads.values()) - min(loads.values()) <= 1


def replace_node(db: Db, old: Node, new: Node) -> None:
    """Transfer the projects of `old` to `new`: the same host, which has a new id after a restart of Ray's head."""
    db.projects.move_to_node([project.id for project in db.projects.list_by_node(old.id, ())], old.id, new.id)
    db.nodes.update_fields(new.id, drain=old.drain)
    db.nodes.remove(old.id)


def set_drain_mode(db: Db, name: str, mode: str | None) -> Node:
    """Set the drain mode of the node `name`. `mode` is "gently", "now", or None to accept work again."""
    nodes = db.nodes.list_all()
    name = name.strip().lower()
    matches = [node for node in nodes if name and (node.id.startswith(name) or node.host == name)]
    matches = [node for node in matches if node.up] or matches
    if len(matches) != 1:
        error_prefix = "Several nodes match" if matches else "There is no node"
        raise NotFoundError(f"{error_prefix} {truncate_to_line(name, 80)!r}. `trillian node list` names them.")
    if mode and not any(node.up and not node.drain and node != matches[0] for node in nodes):
        raise ConflictError("No other node could take its projects. Add a node first, or use `trillian down`.")
    db.nodes.update_fields(matches[0].id, drain=mode)
    return matches[0]


def _filter_eligible_nodes(nodes: list[Node]) -> list[Node]:
    """Return the nodes that accept work.

    Nodes that cannot call a model are returned only if no node can, so that the tasks report why they wait.
    """
    available_nodes = [node for node in nodes if node.up and not node.drain]
    return [node for node in available_nodes if not node.problem] or available_nodes


def _distribute_projects(db: Db, projects: list[Project], loads: dict[str, int]) -> None:
    moves = defaultdict(list)
    for project in projects:
        node = min(loads, key=loads.__getitem__)
        loads[node] += 1
        moves[project.home_node, node].append(project.id)
    for (old, new), ids in moves.items():
        db.projects.move_to_node(ids, old, new)
