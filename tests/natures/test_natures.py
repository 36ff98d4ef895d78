"""Tests for Trillian bootstrap and the Nature interface."""

import re

import pytest

from helpers.common import collect_control_results, list_chat_texts, submit_and_run_task
from trillian_actors import TrillianError
from trillian_actors.nature import NatureBase
from trillian_actors.store.chat import ChatTable
from trillian_actors.testing import Crash, call


def test_bootstrap_grants_admin_on_home_project_only(simulation):
    trillian = simulation.client.create(project="Docs")
    assert re.fullmatch(r"_trillian-void-\d{4}", trillian.account)
    assert trillian.account in trillian.messages()[0].text
    assert [(grant.project, grant.role) for grant in simulation.client.grants.list(trillian.account)] == [
        ("docs", "ADMIN")
    ]
    assert (
        len({process.session for process in simulation.store.db.processes.list_by_trillian(trillian.session_id)}) == 2
    )
    assert not simulation.script.requests


def test_bootstrap_crash_leaves_no_records(simulation, monkeypatch):
    def raise_crash(*_):
        raise Crash

    monkeypatch.setattr(ChatTable, "add", raise_crash)  # the last write
    with pytest.raises(Crash):
        simulation.client.create(project="docs")
    assert simulation.client.list() == []
    assert len(simulation.client.grants.list()) == len(simulation.client.projects.list()) == 1
    assert simulation.store.database.processes.count_documents({}) == 0


def test_get_finds_trillian_by_name_account_or_session(simulation, trillian):
    assert {simulation.client.get(name).account for name in ("trillian", trillian.account, trillian.session_id)} == {
        trillian.account
    }
    simulation.client.create()
    for name, expected_error in (("Trillian", "ambiguous"), ("Zaphod", "no Trillian")):
        with pytest.raises(TrillianError, match=expected_error):
            simulation.client.get(name)


def test_nature_unknown_falls_back_with_warning(simulation, caplog):
    trillian = simulation.client.create(params={"nature": "marvin"})
    assert "marvin" in caplog.text
    assert "marvin is not installed" in trillian.messages()[0].text
    assert submit_and_run_task(simulation, trillian).status == "done"


@pytest.mark.parametrize("nature_id", ["a-b", "Big", "", "user", "worker"])
def test_nature_invalid_id_is_refused(simulation, nature_id):
    with pytest.raises(TrillianError, match="has the id"):
        simulation.install(type("Odd", (NatureBase,), {"id": nature_id}))


def create_recording_nature(calls, fail=False):
    def create_hook(name, value=None):
        def record_call(self, *arguments, **keywords):
            calls.append(name)
            if fail:
                raise RuntimeError(name)
            return value

        return record_call

    turn_hook_names = "before_control_turn after_control_turn before_user_turn after_user_turn"
    hooks = {
        name: create_hook(name)
        for name in f"{turn_hook_names} attributes_changed task_concluded account_discarded".split()
    }
    hooks |= {f"{role}_prompt_addendum": create_hook(role, f"Hello, {role}.") for role in ("control", "user", "worker")}
    hooks |= {
        "initial_attributes": create_hook("initial_attributes", {"a": "b"}),
        "call_name": create_hook("call_name", "Ford"),
    }
    return type("Recorder", (NatureBase,), {"id": "rec", **hooks})


def test_hooks_are_called_in_order(simulation):
    simulation.install(create_recording_nature(calls := []))
    trillian = simulation.client.create(params={"nature": "rec"})
    assert trillian.name == "Ford"
    assert trillian.account.startswith("_trillian-rec-")
    submit_and_run_task(simulation, trillian)
    trillian.close()
    simulation.settle()
    loop_turn = ["before_user_turn", "user", "after_user_turn"]
    assert calls == [
        *("initial_attributes", "call_name", *loop_turn, "worker", *loop_turn),
        *(
            "before_control_turn",
            "control",
            "after_control_turn",
            "attributes_changed",
            "task_concluded",
            "account_discarded",
        ),
    ]
    assert simulation.script.of("worker")[0].system.endswith("Hello, worker.")


def test_hooks_failing_are_isolated_and_retries_bounded(simulation):
    simulation.install(create_recording_nature(calls := [], fail=True))
    trillian = simulation.client.create(params={"nature": "rec"})
    assert submit_and_run_task(simulation, trillian).status == "done"
    assert list_chat_texts(trillian) == ["Saved note alpha"]
    for _ in range(5):
        simulation.advance(600)
    assert calls.count("task_concluded") == 3


def test_task_concluded_runs_after_delivery_despite_crash(simulation):
    class LoggingNature(NatureBase):
        id = "diarist"
        crashes = [Crash]

        def task_concluded(self, trillian, task_id, outcome, summary):
            if self.crashes:
                raise self.crashes.pop()
            trillian.documents.append("_vance/diary.md", f"{outcome}: {summary}")

    simulation.install(LoggingNature)
    trillian = simulation.client.create(params={"nature": "diarist"})
    with pytest.raises(Crash):
        submit_and_run_task(simulation, trillian)
    assert list_chat_texts(trillian) == ["Saved note alpha"]
    simulation.advance(600)
    simulation.advance(600)
    assert simulation.client.documents.read("default", "_vance/diary.md") == "done: Saved note alpha"


def test_attributes_changed_fires_for_verb_and_tool(simulation):
    snapshots = []
    simulation.install(
        type(
            "Mirror",
            (NatureBase,),
            {"id": "m", "attributes_changed": lambda _, trillian: snapshots.append(dict(trillian.attributes))},
        )
    )
    trillian = simulation.client.create(params={"nature": "m"})
    trillian.command("//trillian attr set tone dry")
    simulation.settle()
    collect_control_results(simulation, trillian, call("user_attr_clear"))
    simulation.settle()
    assert snapshots == [{"tone": "dry"}, {}]


def test_terminating_loop_starts_each_task_with_empty_transcript(simulation):
    simulation.install(type("Brief", (NatureBase,), {"id": "brief", "user_loop_may_terminate": lambda _: True}))
    trillian = simulation.client.create(params={"nature": "brief"})
    submit_and_run_task(simulation, trillian)
    submit_and_run_task(simulation, trillian)
    simulation.restart()
    submit_and_run_task(simulation, trillian)
    assert [request.replies for request in simulation.script.of("loop")] == [0, 1] * 3
