"""A system clock that ran ahead and is set back."""

import pytest

from helpers.common import (
    DONE,
    collect_control_results,
    count_chat_occurrences,
    create_adam,
    get_minutes_to_self_check,
    submit_and_run_task,
)
from trillian_actors.features import retention
from trillian_actors.testing import Reply, call, script

DAY = 86_400
CLOCK_ERROR = 400 * DAY


def write_forever(request):
    return call("doc_write", path="n.md", content=str(request.replies))


def test_daily_budget_resets_after_correction(simulation):
    trillian = simulation.client.create(params={"dailyTokenBudget": 40_000})
    simulation.advance(CLOCK_ERROR)
    simulation.script.worker = write_forever
    task = submit_and_run_task(simulation, trillian, "Work")
    simulation.advance(-CLOCK_ERROR)
    assert "daily budget is reached" in task.refresh().waiting
    simulation.script.worker = lambda request: DONE
    simulation.advance(DAY + 3600)
    assert task.refresh().status == "done"


@pytest.mark.parametrize("offset", [DAY + 3600, CLOCK_ERROR])
def test_daily_budget_clock_oscillation_grants_one_per_date(simulation, offset):
    trillian = create_adam(simulation, dailyTokenBudget=40_000)
    simulation.script.worker = write_forever
    submit_and_run_task(simulation, trillian, "Work")
    simulation.advance(offset)
    request_count = len(simulation.script.requests)
    for _ in range(3):
        simulation.advance(-offset)
        simulation.advance(offset)
    assert len(simulation.script.requests) == request_count


def test_provider_wait_is_retried_after_correction(simulation, trillian):
    simulation.advance(CLOCK_ERROR)
    simulation.script.worker = lambda request: Reply(status=429)
    task = submit_and_run_task(simulation, trillian)
    simulation.script.worker = script.worker
    simulation.advance(-CLOCK_ERROR)
    assert task.refresh().status == "done"


def test_delays_restart_only_if_started_on_wrong_clock(simulation):
    trillian = create_adam(simulation)
    trillian.command("//after 500d echo before")
    simulation.advance(CLOCK_ERROR)
    trillian.command("//after 3h echo during")
    collect_control_results(simulation, trillian, call("promise_add", task="Look again", due="PT2H"))
    task = trillian.submit("Wait")
    simulation.script.loop = lambda request: call(
        "wakeup_in", seconds=3600, label="again", taskId=task.id, endTurn=True
    )
    simulation.settle()

    simulation.advance(-CLOCK_ERROR)
    db = simulation.store.db
    assert db.timers.list_by_tasks([task.id])[0].due - db.now() == pytest.approx(3600, abs=60)
    assert db.promises.list_by_trillian(trillian.session_id)[0].due - db.now() == pytest.approx(7200, abs=60)
    assert get_minutes_to_self_check(simulation, trillian) == pytest.approx(120, abs=1)
    assert db.outbox.list_by_trillian(trillian.session_id)[-1].due - db.now() == pytest.approx(500 * DAY, abs=60)
    simulation.advance(3 * 3600 + 1)
    assert count_chat_occurrences(trillian, "echo during") == 1


def test_retention_clock_far_ahead_keeps_versions(simulation):
    simulation.store.database.meta.update_one({"_id": "format"}, {"$unset": {"retention_time": ""}})
    for content in ("old", "new"):
        simulation.client.documents.write("default", "a", content)
    retention.prune_database(simulation.store.db, 90)
    simulation.advance(400 * 86_400)
    retention.prune_database(simulation.store.db, 90)
    assert simulation.store.database.versions.count_documents({}) == 1
    for _ in range(12):
        retention.prune_database(simulation.store.db, 90)
    assert simulation.store.database.versions.count_documents({}) == 0
