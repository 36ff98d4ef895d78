"""A task's budget counts every call made for it and blocks no other task."""

import pytest

from helpers.common import count_chat_occurrences, create_adam, submit_and_run_task
from trillian_actors.testing import call, script

TOKEN_LIMIT = 40_000


def get_spent_tokens(trillian):
    return next(row for row in trillian.command("//budget").value if row["scope"] == "task")["spent"]["tokens"]


@pytest.mark.parametrize("ends_turn", [True, False])
def test_task_budget_stops_loop_calls_of_that_task_only(simulation, ends_turn):
    trillian = simulation.client.create(params={"taskTokenBudget": TOKEN_LIMIT})
    task = trillian.submit("Check every minute")
    simulation.script.loop = lambda request: call(
        "wakeup_in", seconds=60, label=f"check {request.replies}", taskId=task.id, endTurn=ends_turn
    )
    for _ in range(20):
        simulation.advance(61)
    assert f"budget of task {task.id} is reached" in task.refresh().waiting
    assert TOKEN_LIMIT / 2 < task.usage.tokens == get_spent_tokens(trillian) <= TOKEN_LIMIT
    assert count_chat_occurrences(trillian, "is reached") == 1

    simulation.script.loop = script.loop
    assert submit_and_run_task(simulation, trillian).status == "done"
    simulation.script.loop = lambda request: call("task_complete", taskId=task.id, result="Checked.", endTurn=True)
    trillian.command("//budget task 1M tokens")
    simulation.settle()
    assert task.refresh().status == "done"


def test_exhausted_task_in_a_shared_batch_waits_alone(simulation):
    trillian = simulation.client.create()
    expensive_task = trillian.submit("Save note a steps=12")
    simulation.step("loop")
    simulation.step("worker")
    trillian.command(f"//budget task {expensive_task.refresh().usage.tokens} tokens")
    assert submit_and_run_task(simulation, trillian).status == "done"
    assert "is reached" in expensive_task.refresh().waiting
    expensive_task.cancel()
    assert submit_and_run_task(simulation, trillian).status == "done"
    assert not simulation.store.db.timers.list_by_tasks([expensive_task.id])


def test_task_meter_includes_the_call_that_created_the_task(simulation):
    trillian = simulation.client.create(params={"taskTokenBudget": 1_000_000})
    trillian.tell("Save note alpha")
    for role in ("control", "loop", "worker"):
        simulation.step(role)
    [task] = trillian.tasks()
    assert get_spent_tokens(trillian) == task.usage.tokens


@pytest.mark.parametrize("command", ["//budget task 1 token", "//trillian stop"])
def test_result_is_posted_without_a_model_call(simulation, command):
    trillian = create_adam(simulation)
    trillian.submit("Save note alpha")
    for role in ("loop", "worker", "loop"):
        simulation.step(role)
    trillian.command(command)
    request_count = len(simulation.script.requests)
    simulation.advance(5)
    assert len(simulation.script.requests) == request_count
    assert count_chat_occurrences(trillian, "Saved note alpha") == 1

    trillian.tell("Hello")
    simulation.settle()
    assert simulation.script.requests[-1].role == "control"
