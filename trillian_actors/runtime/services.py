"""Starts the detached service actors of a node, and stops those of the whole cluster."""

import time
from contextlib import suppress
from typing import Any

import ray

from trillian_actors.features.processes import reconcile
from trillian_actors.records.settings import Settings
from trillian_actors.runtime import ray_utils
from trillian_actors.runtime.forkserver import server as forkserver
from trillian_actors.runtime.gateway import Gateway
from trillian_actors.runtime.supervisor import Supervisor
from trillian_actors.store import Db


def ensure_node_services(settings: Settings, node: str) -> Any:
    """Start the gateway and supervisor of `node` unless they exist. Return the gateway's handle."""
    placement_options = ray_utils.get_placement_options(node)
    fork_options = forkserver.get_gateway_options()
    gateway = ray_utils.ensure_service(
        Gateway, ray_utils.get_service_name("gateway", node), settings, **placement_options, **fork_options
    )
    ray_utils.ensure_service(
        Supervisor, ray_utils.get_service_name("supervisor", node), settings, gateway, **placement_options
    )
    return gateway


def stop_services(db: Db, registry_last: bool = False) -> None:
    """Kill all service actors.

    Process actors die with their supervisor. Their claims are fenced in case one survives briefly.
    """
    names = [
        ray_utils.get_service_name(role, node)
        for node in ray_utils.list_live_nodes()
        for role in ("supervisor", "gateway")
    ]
    for name in names if registry_last else [ray_utils.REGISTRY, *names]:
        _kill_actor(name)
    for process in db.processes.list_unfinished():
        reconcile.recover_process(db, process, crashed=False)
    db.actors.delete_except_on_nodes([])
    for node in db.nodes.list_all():
        db.nodes.update_fields(node.id, up=False)
    _kill_actor(ray_utils.REGISTRY)


def _kill_actor(name: str) -> None:
    with suppress(ValueError):  # raised once the name is free
        while True:
            ray.kill(ray.get_actor(name))
            time.sleep(0.02)
