"""Tests for adam's plans, trials, promises and self-check timers."""

import pytest

from features.test_self_checks import STATE_QUESTION, create_waiting_task
from helpers.common import (
    DONE,
    collect_control_results,
    create_adam,
    get_minutes_to_self_check,
)
from trillian_actors.features.hooks import runner as hook_runner
from trillian_actors.records.events import SELF_CHECK
from trillian_actors.testing import Reply, call


@pytest.fixture
def adam(simulation):
    return create_adam(simulation)


def test_plan_update_ignores_same_named_worker_of_other_task(simulation, adam):
    first = adam.submit("First")
    simulation.script.worker = lambda request: DONE if request.goal == "First" else STATE_QUESTION

    def run_loop(request):
        return next(replies, Reply("Right."))

    replies = iter(
        [
            call("plan_update", taskId=first.id, remaining=["Survey"])
            + call("process_spawn", name="w", task="First", endTurn=True),
            call("task_needs_input", taskId=first.id, question="Enough?", endTurn=True),
        ]
    )
    simulation.script.loop = run_loop
    simulation.settle()
    second = adam.submit("Second")
    replies = iter([call("process_spawn", name="w", task="Second", taskId=second.id, endTurn=True)])
    simulation.settle()
    first.answer("Yes.")
    replies = iter([call("plan_update", taskId=first.id, verdict="met") + call("task_complete", taskId=first.id)])
    simulation.settle()
    assert first.refresh().status == "done"
    assert "looks after w" in second.refresh().waiting


def test_trials_are_bounded_and_never_fail_waiting_task(simulation, monkeypatch):
    monkeypatch.setattr("trillian_natures.adam.findings.TRIALS", 6)
    adam = create_adam(simulation, maxTaskRounds=7)
    task = create_waiting_task(simulation, adam, STATE_QUESTION)
    for _ in range(12):
        simulation.advance(3 * 3600)
    assert task.refresh().status == "needs_input"
    assert get_minutes_to_self_check(simulation, adam) is None
    assert len(simulation.script.of("worker")) == 1 + 3 + 6
    simulation.script.worker = lambda request: DONE
    task.answer("Unlocked.")
    simulation.settle()
    assert task.refresh().status == "done"


def test_promise_due_accepts_duration(simulation, adam):
    collect_control_results(simulation, adam, call("promise_add", task="Look again", due="PT2H"))
    simulation.settle()
    assert get_minutes_to_self_check(simulation, adam) == pytest.approx(120, abs=1)
    for due in ("P999999Y", "9999-12-31T23:59-12:00", "90", "Friday"):
        assert "YYYY-MM-DD" in collect_control_results(simulation, adam, call("promise_add", task="x", due=due))[0]


def test_self_check_is_due_despite_hook_backlog(simulation, adam):
    db = simulation.store.db
    record = db.trillians.require(adam.session_id)
    for _ in range(201):
        hook_runner.enqueue_action(db, record, "task_concluded", db.now() - 60)
    hook_runner.enqueue_action(db, record, SELF_CHECK, db.now() - 1)
    assert SELF_CHECK in [entry.action for entry in db.outbox.list_due(db.now())]
