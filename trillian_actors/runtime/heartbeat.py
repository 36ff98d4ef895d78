"""A node's heartbeat. It runs on its own thread, so that a busy supervisor is not considered dead."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import ray

from trillian_actors.instance.deployment import get_code_version
from trillian_actors.records.cluster import Node
from trillian_actors.runtime import ray_utils
from trillian_actors.runtime.metrics import NodeMetrics
from trillian_actors.runtime.process_title import ProcessTitle
from trillian_actors.runtime.watchdog import Watchdog
from trillian_actors.store import Db

HEARTBEAT_INTERVAL_SECONDS = 1


class NodeLoad(NamedTuple):
    actors: int
    limit: int
    waiting: int


class Heartbeat:
    def __init__(self, db: Db, gateway: Any, get_load: Callable[[], NodeLoad]) -> None:
        self._db = db
        self._get_load = get_load
        self._node = ray_utils.get_node_id()
        self._metrics = NodeMetrics()
        self._gateway_watchdog = Watchdog(
            ray_utils.get_service_name("gateway", self._node),
            self._node,
            gateway.check_health.remote,
            max_missed_startup_checks=90,
        )
        self._title = ProcessTitle(ray_utils.get_service_name("supervisor", self._node))

    def run(self) -> None:
        static_fields: dict[str, Any] = {
            "id": self._node,
            "host": ray.util.get_node_ip_address(),
            "code": get_code_version(),
        }
        while True:
            load = self._get_load()
            self._db.nodes.record_heartbeat(
                Node(
                    **static_fields, **load._asdict(), seen=self._db.now(), problem=self._gateway_watchdog.last_response
                )
            )
            self._metrics.actors.set(load.actors)
            self._metrics.waiting.set(load.waiting)
            self._title.show(f"{load.actors} of {load.limit} actors, {load.waiting} waiting for one")
            self._gateway_watchdog.tick()
            if self._gateway_watchdog.is_actor_dead:  # the registry then recreates the gateway and the supervisor
                ray.kill(ray.get_actor(ray_utils.get_service_name("supervisor", self._node)))
            time.sleep(HEARTBEAT_INTERVAL_SECONDS)
