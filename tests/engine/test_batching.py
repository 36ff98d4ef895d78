"""Tests that inbox messages arriving close together share one model call without delaying other work."""

import pytest

from trillian_actors.engine import batching
from trillian_actors.testing import script
from trillian_actors.utils.cancellation import CancellationToken


@pytest.fixture
def pause_callbacks(monkeypatch):
    """Treat every model call as slow, and replace each pause with the next callback of the returned list."""
    callbacks = []
    monkeypatch.setattr(batching, "DELAY_FRACTION", 1e6)
    monkeypatch.setattr(CancellationToken, "wait_for", lambda *_: callbacks.pop(0)())
    return callbacks


def run_during_worker_turn(simulation, trillian, callback):
    def run_worker(request):
        simulation.script.worker = script.worker
        callback()
        return script.worker(request)

    trillian.submit("Save note first")
    simulation.script.worker = run_worker
    simulation.settle()
    assert all(task.status == "done" for task in trillian.tasks())


@pytest.mark.parametrize(("arrival_count", "expected_batch_size"), [(0, 1), (2, 3), (3, 4)])
def test_loop_batches_messages_until_idle_pause_or_third_pause(
    simulation, trillian, pause_callbacks, arrival_count, expected_batch_size
):
    pause_callbacks += [lambda: trillian.submit("Save note late")] * arrival_count + [lambda: None] * (
        arrival_count < 3
    )
    run_during_worker_turn(simulation, trillian, lambda: (trillian.submit("Save note second"), simulation.step("loop")))
    assert not pause_callbacks
    assert len(simulation.script.of("loop")[1].events) == expected_batch_size


def test_single_task_and_chat_message_are_not_delayed(simulation, trillian, pause_callbacks):
    pause_callbacks.append(lambda: None)
    trillian.tell("Save note alpha")
    simulation.settle()
    run_during_worker_turn(simulation, trillian, lambda: (trillian.tell("Save note beta"), simulation.step("control")))
    assert len(pause_callbacks) == 1
    assert len(trillian.tasks()) == 3


@pytest.mark.parametrize(("is_human_waiting", "expected_pause_count"), [(False, 1), (True, 0)])
def test_report_is_delayed_unless_chat_message_is_queued(
    simulation, trillian, pause_callbacks, is_human_waiting, expected_pause_count
):
    def enqueue_report():
        trillian.submit("Save note gamma")
        assert simulation.step("loop")
        assert simulation.step("worker")
        assert simulation.step("loop")
        if is_human_waiting:
            trillian.tell("Save note beta")
        assert simulation.step("control")

    trillian.tell("Save note alpha")
    simulation.settle()
    pause_callbacks += [lambda: None] * 3  # the loop consumes two
    run_during_worker_turn(simulation, trillian, enqueue_report)
    assert "gamma" in simulation.script.of("control")[2].events[0].body
    assert len(pause_callbacks) == 1 - expected_pause_count
