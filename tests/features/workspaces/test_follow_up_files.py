"""A follow-up starts from the earlier task's files, and its `accept` applies the changes of both."""

import socket

import pytest

from helpers.directories import read_files, run_shell, run_task, run_worker
from trillian_actors import TrillianError
from trillian_actors.features import retention
from trillian_actors.features.workspaces import working_copy

pytestmark = pytest.mark.usefixtures("sandbox")

DAY = 86_400
FIRST_COMMAND = "sed -i s/1/one/ lines; echo scratch >scratch"
SECOND_COMMAND = "sed -i s/one/ONE/ lines; rm scratch; echo second >second"


@pytest.fixture
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("directory")
    run_shell(directory, "git init -q; seq 5 >lines; commit one")
    return directory


def run_follow_up(simulation, task, *commands):
    return run_worker(simulation, lambda: task.continue_with("Go on"), *commands)


@pytest.mark.parametrize(
    ("first_accept_time", "is_remote"), [("never", False), ("before", False), ("after", False), ("before", True)]
)
def test_accept_applies_both_tasks_and_keeps_user_edits(
    simulation, directory, monkeypatch, first_accept_time, is_remote
):
    first_task, _ = run_task(simulation, directory, FIRST_COMMAND)
    if first_accept_time == "before":
        first_task.files.accept()
    run_shell(directory, "sed -i s/5/five/ lines")
    with monkeypatch.context() as node:
        if is_remote:
            node.setattr(socket, "gethostname", lambda: "node")
        second_task, (lines, _) = run_follow_up(simulation, first_task, "cat lines", SECOND_COMMAND)
    assert lines.split() == ["one", "2", "3", "4", "5" if is_remote else "five"]
    if first_accept_time == "after":
        assert not first_task.files.accept().refused
    assert not second_task.files.accept().refused
    assert read_files(directory) == {"lines": "ONE\n2\n3\n4\nfive\n", "second": "second\n"}
    assert not second_task.files.accept().paths


def test_follow_up_inherits_through_task_without_changes(simulation, directory):
    first_task, _ = run_task(simulation, directory)
    second_task, _ = run_follow_up(simulation, first_task, FIRST_COMMAND)
    third_task, _ = run_follow_up(simulation, second_task)
    assert third_task.files.changed() == {"lines": "changed", "scratch": "added"}
    fourth_task, (status, _) = run_follow_up(simulation, third_task, "git status -s", SECOND_COMMAND)
    assert status == "M lines\n?? scratch"
    assert fourth_task.files.accept().paths == ["lines", "second"]
    assert second_task.files.changed() == {"lines": "changed", "scratch": "added"}


def test_follow_up_inherits_changes_reverted_by_user(simulation, directory):
    first_task, _ = run_task(simulation, directory, FIRST_COMMAND)
    first_task.files.accept()
    run_shell(directory, "git checkout -q .; git clean -qf")
    assert run_follow_up(simulation, first_task, "head -1 lines; cat scratch")[1] == ["one\nscratch"]


def test_follow_up_inherits_secret_file_without_user_edits(simulation, directory):
    first_task, _ = run_task(simulation, directory, "echo KEY= >.env")
    first_task.files.accept()
    run_shell(directory, "echo KEY=hunter2 >.env")
    second_task, (content, _) = run_follow_up(simulation, first_task, "cat .env", "echo >new")
    assert content == "KEY="
    assert second_task.files.accept().paths == ["new"]


def test_accept_refuses_file_with_conflicting_user_edit(simulation, directory):
    first_task, _ = run_task(simulation, directory, FIRST_COMMAND)
    run_shell(directory, "sed -i s/1/mine/ lines")
    second_task, _ = run_follow_up(simulation, first_task, SECOND_COMMAND)
    assert list(second_task.files.accept().refused) == ["lines"]


def test_follow_up_files_survive_pruning_of_previous_task(simulation, tmp_path):
    first_task, _ = run_task(simulation, None, "echo first >result")
    simulation.advance(2 * DAY)
    second_task, _ = run_follow_up(simulation, first_task, "echo second >>result")
    retention.prune_files(simulation.store.db, 1)
    second_task.files.fetch(tmp_path / "output")
    assert read_files(tmp_path / "output") == {"result": "first\nsecond\n"}
    with pytest.raises(TrillianError, match="retention_days"):
        first_task.continue_with("Go on")


def test_follow_up_keeps_refusal_of_unsaved_file(simulation, directory, monkeypatch):
    monkeypatch.setattr(working_copy, "MAX_CHANGED_BYTES", 5)
    first_task, _ = run_task(simulation, directory, "mv lines renamed")
    second_task, _ = run_follow_up(simulation, first_task, "true")
    assert "renamed" in second_task.files.accept().refused
    assert (directory / "lines").exists()
