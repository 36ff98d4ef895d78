"""The registry's monitoring loop. It tracks which nodes are up, and assigns projects to them."""

import logging
import time
from dataclasses import dataclass

import ray

from trillian_actors.features.projects import placement
from trillian_actors.records.cluster import Node
from trillian_actors.records.settings import Settings
from trillian_actors.runtime import ray_utils
from trillian_actors.runtime.failure_detector import FailureDetector
from trillian_actors.runtime.services import ensure_node_services, stop_services
from trillian_actors.runtime.watchdog import restart_service
from trillian_actors.store import Db

CHECK_INTERVAL_SECONDS = 1
# These are counts of checks, because clocks differ and no node may be declared lost during a database outage.
MAX_MISSED_CHECKS = 7  # Ray itself needs up to a minute
RESTART_INTERVAL_CHECKS = 30
REJOIN_TIMEOUT_CHECKS = 120  # a node takes a minute to detect that its head node is gone
REBALANCE_INTERVAL_CHECKS = 10

log = logging.getLogger(__name__)


@dataclass
class _NodeHealth:
    last_heartbeat: float
    is_joining: bool  # the node has neither sent a heartbeat nor timed out since it was first listed
    failure_detector: FailureDetector

    @property
    def is_up(self) -> bool:
        return not self.failure_detector.is_starting


class NodeMonitor:
    def __init__(self, db: Db, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self._health_by_node: dict[str, _NodeHealth] = {}
        self._topology: list[object] = []
        self._is_balanced = False
        self._check_count = 0
        self.summary = "starting"

    def run(self) -> None:
        while not self._settings.ray_address or (
            (deployment := self._db.deployments.get_current()) and not deployment.stopped
        ):
            self._check_nodes()
            time.sleep(CHECK_INTERVAL_SECONDS)
        stop_services(self._db, registry_last=True)

    def _check_nodes(self) -> None:
        db = self._db
        working_node_ids = ray_utils.list_working_nodes()
        self._check_count += 1
        records = {node.id: node for node in db.nodes.list_all()}
        nodes = [
            records.pop(node_id) if node_id in records else _create_placeholder_node(node_id)
            for node_id in sorted(working_node_ids)
        ]
        pending_node_ids = [node.id for node in records.values() if self._handle_missing_node(node, nodes)]
        self._health_by_node = {
            node.id: self._health_by_node.get(node.id) or self._register_node(node) for node in nodes
        }
        for node in nodes:
            self._check_heartbeat(node, self._health_by_node[node.id])
        pending_node_ids += [node_id for node_id, health in self._health_by_node.items() if health.is_joining]
        topology: list[object] = [*pending_node_ids, *((node.id, node.up, node.drain, node.problem) for node in nodes)]
        if topology != self._topology:
            db.actors.delete_except_on_nodes(ray_utils.list_live_nodes())
        # Counting each node's projects is the only cost here that grows with the number of projects.
        needs_recount = topology != self._topology or (
            not self._is_balanced and self._check_count % REBALANCE_INTERVAL_CHECKS == 0
        )
        is_balanced = placement.rebalance_projects(db, needs_recount, pending_node_ids)
        self._topology = topology
        self._is_balanced = is_balanced if needs_recount else self._is_balanced
        self.summary = f"{sum(node.up for node in nodes)} of {len(nodes)} nodes up"

    def _handle_missing_node(self, missing_node: Node, nodes: list[Node]) -> bool:
        """Handle a node that Ray no longer lists as working. Return whether its replacement is still expected.

        A node that Ray has never listed belonged to a previous head node, and may rejoin under a new id.
        """
        if self._check_count > REJOIN_TIMEOUT_CHECKS or any(
            node_info["NodeID"] == missing_node.id for node_info in ray.nodes()
        ):
            self._db.nodes.remove(missing_node.id)
        elif replacement := next((node for node in nodes if node.seen and node.host == missing_node.host), None):
            placement.replace_node(self._db, missing_node, replacement)
        else:
            self._db.nodes.update_fields(missing_node.id, up=False)
            return True
        return False

    def _register_node(self, node: Node) -> _NodeHealth:
        ensure_node_services(self._settings, node.id)
        return _NodeHealth(
            node.seen, not node.up, FailureDetector(MAX_MISSED_CHECKS, RESTART_INTERVAL_CHECKS, is_starting=not node.up)
        )

    def _check_heartbeat(self, node: Node, health: _NodeHealth) -> None:
        detector = health.failure_detector
        if node.seen != health.last_heartbeat:
            health.last_heartbeat = node.seen
            health.is_joining = False
            detector.record_response()
        else:
            detector.record_miss()
        if detector.has_failed:
            health.is_joining = False
            # Further restarts follow every `RESTART_INTERVAL_CHECKS`, counted from the last heartbeat.
            if health.is_up:
                detector.mark_starting()
            else:
                detector.reset()
            ensure_node_services(self._settings, node.id)  # they may have failed to start
            restart_service(ray_utils.get_service_name("supervisor", node.id), node.id)  # or be frozen
            if not node.seen:
                self._db.nodes.record_heartbeat(node)  # so that `doctor` names it
        if node.up != health.is_up:
            log.warning("Node %s (%s) is %s.", node.id[:12], node.host, "up" if health.is_up else "lost")
            self._db.nodes.update_fields(node.id, up=health.is_up)
            node.up = health.is_up


def _create_placeholder_node(node_id: str) -> Node:
    """Return a record for a node that has never sent a heartbeat."""
    host = next(node["NodeManagerAddress"] for node in ray.nodes() if node["NodeID"] == node_id)
    return Node(id=node_id, host=host, code="", seen=0, limit=0)
