"""Tests that a provider outage is retried, and that a permanently failing request ends with an error."""

import json

import pytest

from helpers.common import list_chat_texts, submit_and_run_task
from trillian_actors.testing import Reply, Script, script


@pytest.mark.parametrize("status", [500, 408])
@pytest.mark.parametrize("role", ["control", "loop", "worker"])
def test_request_always_failing_ends_visibly_and_blocks_nothing(simulation, trillian, role, status):
    policy = getattr(Script(), role)
    error = Reply("error parsing tool call", status=status)
    setattr(
        simulation.script, role, lambda request: error if "BAD" in json.dumps(request.messages) else policy(request)
    )
    for text in ("BAD", "Save note alpha"):
        trillian.tell(text)
        simulation.settle()
    for _ in range(6):
        simulation.advance(60)
    assert trillian.tasks()[-1].result == "Saved note alpha"
    assert any("this one fails every time" in text for text in list_chat_texts(trillian))


def test_provider_down_for_all_requests_keeps_task_waiting(simulation, trillian):
    simulation.script.worker = lambda _: Reply(status=500)
    task = submit_and_run_task(simulation, trillian)
    for _ in range(10):
        simulation.advance(3600)
    simulation.script.worker = script.worker
    simulation.advance(60)
    assert task.refresh().status == "done"


def deny_key_for_days(simulation, trillian):
    simulation.script.loop = lambda _: Reply("The key is revoked.", status=401)
    task = submit_and_run_task(simulation, trillian)
    simulation.advance(5 * 86_400)
    return task


def test_denied_key_is_retried_hourly(simulation, trillian):
    deny_key_for_days(simulation, trillian)
    earlier_count = len(simulation.script.requests)
    for _ in range(20):
        simulation.advance(361)
    assert len(simulation.script.requests) - earlier_count == 2


def test_denied_key_is_retried_on_user_message(simulation, trillian):
    task = deny_key_for_days(simulation, trillian)
    simulation.script.loop = script.loop
    trillian.tell("Save note beta")
    simulation.settle()
    assert task.refresh().status == "done"
