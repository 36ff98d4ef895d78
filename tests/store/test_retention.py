"""Tests for the retention of steps, workspaces and log files."""

import os
import time

from helpers.common import (
    DONE,
    submit_and_run_task,
)
from trillian_actors.features import retention
from trillian_actors.instance import log_rotation
from trillian_actors.testing import call, in_order

DAY = 86_400


def test_retention_prunes_text_and_files_but_keeps_results_and_open_tasks(simulation, trillian, tmp_path):
    write = call("file_write", path="draft", content="x")
    simulation.script.worker = in_order(write, DONE)
    finished = submit_and_run_task(simulation, trillian, "First")
    simulation.script.worker = in_order(
        write, call("trillian_ask", question="Which?"), call("file_read", path="draft"), DONE
    )
    waiting_task = submit_and_run_task(simulation, trillian, "Second")
    cost = finished.usage

    def prune_after_days(days):
        simulation.advance(days * DAY)
        retention.prune_steps(simulation.store.db, 90)
        retention.prune_workspaces(simulation.store.db, tmp_path, 90)
        return len(list(tmp_path.rglob("draft"))), any("file_write" in entry.text for entry in finished.trace())

    assert [prune_after_days(days) for days in (6, 2, 83)] == [(2, True), (1, True), (1, False)]
    assert (finished.refresh().result, finished.usage) == ("finished", cost)
    simulation.restart()
    waiting_task.answer("That one.")
    simulation.settle()
    last = simulation.script.of("worker")[-1]
    assert waiting_task.refresh().status == "done"
    assert (last.goal, last.results) == ("Second", ["x"])


def test_logs_are_rotated_and_exited_actor_logs_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(log_rotation, "MAX_BYTES", 3)
    with (tmp_path / "instance.log").open("ab", buffering=0) as log:
        log.write(b"older")
        log_rotation.rotate_logs(tmp_path)
        log.write(b"new")
        log_rotation.rotate_logs(tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "instance.log": "new",
        "instance.log.1": "older",
    }
    expected_names = {f"worker-ab-01-{os.getpid()}.err", "raylet.out"}
    for name in (*expected_names, "worker-ab-01-99999999.out", "python-core-worker-ab_99999999.log"):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, time.time() - 4 * DAY))
    log_rotation.delete_old_actor_logs(tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == expected_names | {"instance.log", "instance.log.1"}
