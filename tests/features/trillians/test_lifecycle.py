"""Archiving, reactivating, closing and deleting a Trillian."""

import itertools

import pytest

from helpers.common import (
    collect_control_results,
    collect_tool_results,
    count_chat_occurrences,
    dump_database,
    list_chat_texts,
    submit_and_run_task,
)
from trillian_actors import TrillianError
from trillian_actors.store.table import Table
from trillian_actors.testing import Crash, Reply, call, script


@pytest.fixture
def populated_trillian(simulation, trillian):
    """Return a Trillian with a history, a grant, a request, notes, timers, a worker and a queued task."""
    for project in ("other", "third"):
        simulation.client.projects.create(project)
    simulation.client.grants.add(trillian.account, "other", "WRITER")
    collect_tool_results(
        simulation,
        trillian,
        call("file_write", path="scratch", content="x"),
        call("doc_write", path="kept.md", content="x"),
    )
    simulation.script.worker = script.worker
    stateful_calls = call("scratchpad_set", title="a", content="b") + call("wakeup_in", seconds=999, label="x")
    collect_control_results(simulation, trillian, stateful_calls + call("user_project_request", projectId="third"))
    trillian.commands(["trillian attr set tone dry", "after 1d ping", "trillian task Save note a"])
    simulation.step("loop")
    trillian.submit("Save note b")
    return trillian


def test_archive_and_reactivate_preserve_state(simulation, populated_trillian):
    grants = simulation.client.grants.list()
    request_count = len(simulation.script.requests)
    populated_trillian.archive()
    populated_trillian.archive()
    simulation.advance(2 * 86_400)
    assert populated_trillian.state == "archived"
    assert len(simulation.script.requests) == request_count
    assert [task.status for task in populated_trillian.tasks()] == ["done", "cancelled", "cancelled"]
    assert count_chat_occurrences(populated_trillian, "cancelled: 2") == 1
    with pytest.raises(TrillianError, match="trillian reactivate"):
        populated_trillian.tell("Hello")
    assert populated_trillian.command("ping").outcome == "error"
    populated_trillian.reactivate()
    assert submit_and_run_task(simulation, populated_trillian, "Save note c in project other").status == "done"
    loop_request = simulation.script.requests[request_count]
    control_request = simulation.script.requests[-1]
    assert loop_request.replies == 0
    assert "tone:** dry" in loop_request.system
    assert "Please." in str(control_request.messages)
    assert simulation.client.grants.list() == grants
    assert simulation.client.get(populated_trillian.account).session_id == populated_trillian.session_id


def test_close_is_final_and_removes_account_but_not_history(simulation, populated_trillian):
    populated_trillian.close()
    assert simulation.client.grants.list(populated_trillian.account) == []
    assert simulation.client.requests.list() == []
    assert populated_trillian.tasks()[0].result == "finished"
    assert list(populated_trillian.follow()) == []
    for operation in (
        populated_trillian.reactivate,
        populated_trillian.archive,
        lambda: populated_trillian.submit("x"),
        lambda: simulation.client.grants.add(populated_trillian.account, "other", "READER"),
    ):
        with pytest.raises(TrillianError, match=r"closed|no account"):
            operation()


@pytest.mark.parametrize("prior_action", [None, "archive", "close"])
def test_delete_keeps_only_documents(simulation, populated_trillian, tmp_path, prior_action):
    identifiers = [
        populated_trillian.account,
        populated_trillian.session_id,
        *(task.id for task in populated_trillian.tasks()),
        *simulation.store.db.processes.list_ids_by_trillian(populated_trillian.session_id),
    ]
    if prior_action:
        getattr(populated_trillian, prior_action)()
    populated_trillian.delete()
    assert [identifier for identifier in identifiers if identifier in dump_database(simulation)] == []
    assert simulation.client.documents.list("default") == ["kept.md"]
    assert not list(tmp_path.rglob("scratch"))
    with pytest.raises(TrillianError, match="deleted"):
        populated_trillian.messages()


@pytest.mark.parametrize("action", ["archive", "reactivate", "close", "delete"])
def test_lifecycle_action_is_atomic_under_crash(simulation, populated_trillian, monkeypatch, action):
    if action == "reactivate":
        populated_trillian.archive()
    initial_dump = dump_database(simulation)
    remaining_writes = [0]

    def inject_crash(write):
        def write_or_crash(*arguments):
            remaining_writes[0] -= 1
            if remaining_writes[0] == 0:
                raise Crash
            return write(*arguments)

        return write_or_crash

    for name in ("add", "upsert", "_update", "_modify", "_delete"):
        monkeypatch.setattr(Table, name, inject_crash(getattr(Table, name)))
    for remaining_writes[0] in itertools.count(1):
        try:
            getattr(populated_trillian, action)()
            break
        except Crash:
            if not simulation.client.list():  # the delete committed, and the crash was in the cleanup
                break
            assert dump_database(simulation) == initial_dump
    monkeypatch.undo()
    simulation.settle()
    expected = {"archive": ["archived"], "reactivate": ["active"], "close": ["closed"], "delete": []}[action]
    assert [trillian.state for trillian in simulation.client.list()] == expected
    assert (populated_trillian.session_id in dump_database(simulation)) == bool(expected)


@pytest.mark.parametrize("is_consumed", [False, True])
def test_archive_posts_pending_result_once(simulation, trillian, is_consumed):
    trillian.submit("Save note alpha")
    simulation.step("loop")
    simulation.step("worker")
    simulation.step("loop")
    if is_consumed:
        simulation.script.control = lambda request: call("task_list") if request.events else Reply(status=500)
        simulation.step("control")
    trillian.archive()
    trillian.reactivate()
    simulation.script.control = script.control
    trillian.tell("Save note beta")
    simulation.advance(100)
    assert count_chat_occurrences(trillian, "Saved note alpha") == 1
    assert list_chat_texts(trillian)[-1] == "Saved note beta"


def test_newer_storage_format_is_rejected(simulation):
    simulation.store.database.meta.update_one({"_id": "format"}, {"$inc": {"version": 1}})
    try:
        with pytest.raises(TrillianError, match="Upgrade"):
            simulation.store.prepare()
    finally:
        simulation.store.database.meta.update_one({"_id": "format"}, {"$inc": {"version": -1}})


def test_delete_removes_timer_of_finished_worker(simulation, trillian):
    recipe = "description: x\nengine: trillian-worker\nallowedToolsAdd: wakeup_in"
    simulation.client.documents.write("default", "_vance/recipes/trillian-worker-void.yaml", recipe)
    assert "Scheduled" in collect_tool_results(simulation, trillian, call("wakeup_in", seconds=1000, label="x"))[0]
    trillian.delete()
    assert not simulation.store.database.timers.count_documents({})
