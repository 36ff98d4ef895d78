"""Assignment of projects to nodes, draining and rebalancing, without Ray."""

import shutil
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.common import DONE, submit_and_run_task
from trillian_actors import TrillianError
from trillian_actors.features import retention
from trillian_actors.features.processes import reconcile
from trillian_actors.features.projects import placement
from trillian_actors.features.trillians import overview
from trillian_actors.records.access import Caller
from trillian_actors.records.cluster import Node
from trillian_actors.records.tasks import OPEN_STATUSES
from trillian_actors.runtime import connector_demand
from trillian_actors.testing import call, in_order

WRITE_THEN_ASK = (call("file_write", path="draft", content="x"), call("trillian_ask", question="Which?"))


def register_nodes(simulation, *ids, **fields):
    for node_id in ids:
        node = {
            "id": node_id,
            "host": f"host-{node_id}",
            "code": "",
            "seen": simulation.store.db.now(),
            "limit": 9,
            "up": True,
        }
        simulation.store.db.nodes.upsert(Node(**node | fields))


def rebalance_and_get_homes(simulation):
    placement.rebalance_projects(simulation.store.db)
    return {project.name: project.home_node for project in simulation.client.projects.list()}


def test_new_project_goes_to_least_loaded_healthy_node(simulation):
    register_nodes(simulation, "a")
    rebalance_and_get_homes(simulation)
    register_nodes(simulation, "b")
    register_nodes(simulation, "full", actors=9)
    register_nodes(simulation, "keyless", problem="No key.")
    register_nodes(simulation, "lost", up=False)
    assert [simulation.client.projects.create(f"p{index}").home_node for index in range(3)] == ["b", "a", "b"]


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from(["join", "lose", "drain"])), max_size=6))
def test_rebalance_is_even_and_stable(simulation, changes):
    for index in range(10):
        simulation.client.projects.create(f"p{index}")
    register_nodes(simulation, "z")
    for node_id, change in changes:
        register_nodes(simulation, node_id, up=change != "lose", drain="gently" if change == "drain" else None)
        project_counts = Counter((home_nodes := rebalance_and_get_homes(simulation)).values())
        assert set(project_counts) == {
            node.id for node in simulation.store.db.nodes.list_all() if node.up and not node.drain
        }
        assert max(project_counts.values()) - min(project_counts.values()) <= 1
        assert rebalance_and_get_homes(simulation) == home_nodes


def test_drain_keeps_projects_with_files_unless_immediate(simulation, trillian):
    register_nodes(simulation, "a")
    simulation.client.projects.create("other")
    simulation.script.worker = in_order(*WRITE_THEN_ASK)
    submit_and_run_task(simulation, trillian, "Work")
    assert rebalance_and_get_homes(simulation) == {"default": "a", "other": "a"}
    for name, cause in (("a", "No other node"), ("nope", "no node 'nope'"), ("", "no node")):
        with pytest.raises(TrillianError, match=cause):
            placement.set_drain_mode(simulation.store.db, name, "gently")
    register_nodes(simulation, "b")
    placement.set_drain_mode(simulation.store.db, "HOST-A", "gently")
    assert rebalance_and_get_homes(simulation) == {"default": "a", "other": "b"}
    placement.set_drain_mode(simulation.store.db, "a", "now")
    assert rebalance_and_get_homes(simulation) == {"default": "b", "other": "b"}


def test_placement_awaits_restarting_host_and_leaves_keyless_node(simulation, trillian):
    db = simulation.store.db
    register_nodes(simulation, "a")
    simulation.client.projects.create("other")
    simulation.script.worker = in_order(*WRITE_THEN_ASK)
    submit_and_run_task(simulation, trillian, "Work")
    rebalance_and_get_homes(simulation)
    register_nodes(simulation, "a", up=False, drain="gently")
    register_nodes(simulation, "b")
    register_nodes(simulation, "again", host="host-a", up=False)
    placement.rebalance_projects(db, awaited=["a"])
    assert [project.home_node for project in simulation.client.projects.list()] == ["a", "b"]
    placement.replace_node(db, db.nodes.get("a"), db.nodes.get("again"))
    assert simulation.client.projects.list()[0].home_node == "again"
    assert db.nodes.get("again").drain == "gently"
    register_nodes(simulation, "again")
    register_nodes(simulation, "b", problem="No key.")
    assert set(rebalance_and_get_homes(simulation).values()) == {"again"}


def test_moved_worker_is_notified_once_and_gets_current_files(simulation, trillian, tmp_path):
    ask = WRITE_THEN_ASK[1]
    read = call("file_read", path="draft")
    simulation.script.worker = in_order(*WRITE_THEN_ASK, read, ask, read, ask, read, DONE)
    task = submit_and_run_task(simulation, trillian, "Work")
    task.answer("One.")
    simulation.settle()
    shutil.move(tmp_path / "workspaces", tmp_path / "old")
    task.answer("Two.")
    simulation.settle()
    shutil.copytree(tmp_path / "old", tmp_path / "workspaces", dirs_exist_ok=True)
    next((tmp_path / "workspaces").glob(f"*/{next((tmp_path / 'old').glob('*/*')).name}/draft")).write_text("stale")
    task.answer("Three.")
    simulation.settle()
    requests = simulation.script.of("worker")
    assert [request.replies for request in requests if request.events] == [4]
    assert "Your files came along" in requests[4].events[0].body
    assert [requests[index].results[0] == "x" for index in (3, 5, 7)] == [True, True, True]


def test_recurring_queries_use_indexes_and_skip_idle_trillians(simulation, trillian, tmp_path):
    register_nodes(simulation, "a")
    for index in range(60):
        idle_trillian = simulation.client.create(project=f"p{index}")
        if index < 10:
            submit_and_run_task(simulation, idle_trillian)
    rebalance_and_get_homes(simulation)
    database = simulation.store.database
    db = simulation.store.db
    database.command("profile", 2)
    try:
        trillian.tell("Save note alpha")
        simulation.settle()
        reconcile.sweep_processes(simulation.store, lambda _: True)
        placement.rebalance_projects(db, even_out=False)
        db.processes.list_open_with_workspace()
        overview.list_busy_trillians(db, Caller.from_user_name(None, None))
        retention.prune_steps(db, 90)
        db.deployments.get_current()
        connector_demand.are_connectors_needed(db, simulation.settings)
        db.triggers.list_due(db.now())
        db.deliveries.list_due_channel_ids(db.now())
        db.channels.list_ids_due_for_polling(db.now())
        retention.prune_threads_and_feed(db, 90)
        retention.prune_files(db, 90)
        retention.prune_items(db, 90)
        assert [db.tasks.count_by_status(status) for status in OPEN_STATUSES] == [0, 0, 0]
    finally:
        database.command("profile", 0)
    queries = list(database.system.profile.find({"planSummary": {"$exists": True}}))
    database.system.profile.drop()
    inefficient_queries = [
        query for query in queries if "COLLSCAN" in query["planSummary"] or query.get("keysExamined", 0) > 9
    ]
    assert len(queries) > 50
    assert [(query["ns"], query["command"]) for query in inefficient_queries] == []
