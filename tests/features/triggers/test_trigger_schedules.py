"""Cron expressions, and triggers and channels after the clock is set back."""

from datetime import UTC, datetime

import pytest

from helpers.common import submit_and_run_task
from helpers.notification_fixtures import create_paired_bot, poll_and_send, send_due_deliveries
from helpers.trigger_fixtures import list_received_items
from trillian_actors.exceptions import InvalidArgumentError
from trillian_actors.features.notifications import channels
from trillian_actors.features.triggers import schedules
from trillian_actors.records.triggers import TriggerSpec

CLOCK_ERROR = 400 * 86_400


def list_matches(cron, count=12):
    times = [1_800_000_000]
    for _ in range(count):
        times.append(schedules.find_next_cron_match(cron, "UTC", times[-1]))
    return times


@pytest.mark.parametrize(
    ("cron", "equivalent"),
    [
        ("0 9 * * SAT-SUN", "0 9 * * 6,0"),
        ("0 9 * * mon-sun", "0 9 * * *"),
        ("0 9 ? * Friday-Tues", "0 9 * * 5,6,0,1,2"),
        ("0 9 * * 7-1", "0 9 * * 0,1"),
        ("0 22-4/2 * * *", "0 22,0,2,4 * * *"),
        ("0 0 30-2 NOV-FEB *", "0 0 30,31,1,2 11,12,1,2 *"),
        ("0 0 * * FRI#2", "0 0 * * 5#2"),
        ("@weekly", "0 0 * * 0"),
    ],
)
def test_cron_equivalent_spellings_match_same_times(cron, equivalent):
    assert list_matches(cron) == list_matches(equivalent)


@pytest.mark.parametrize("cron", ["0 25-2 * * *", "0 9 * * 8-1", "0 9 * * SAT-SUN/0", "0 9 * * MONKEY", "@reboot"])
def test_invalid_cron_is_refused(cron):
    with pytest.raises(InvalidArgumentError):
        list_matches(cron)


def test_small_clock_adjustment_does_not_repeat_fixed_time_run():
    spec = TriggerSpec(name="daily", task="x", cron="0 9 * * *")
    today = datetime(2027, 1, 8, 9, tzinfo=UTC).timestamp()
    assert schedules.correct_next_run(spec, today + 86_400, today - 600, 600) == today + 86_400


@pytest.mark.parametrize("schedule", ["every: 1h", "cron: 0 * * * *"])
def test_schedule_resumes_after_clock_correction(simulation, trillian, schedule):
    trillian.triggers.apply(f"name: hourly\n{schedule}\ntask: Save note a")
    simulation.poll(CLOCK_ERROR)
    simulation.advance(-CLOCK_ERROR)
    trillian.triggers.pause("hourly")
    trillian.triggers.resume("hourly")
    simulation.poll()
    simulation.poll(3600)
    assert len(trillian.tasks()) == 2


def test_backoff_and_daily_limit_end_after_clock_correction(simulation, trillian, site):
    url = site.put("/", [])
    trillian.triggers.apply(f"name: list\nevery: 5m\nmaxTasksPerDay: 1\ntask: Look.\nsources:\n- http: {url}")
    simulation.poll()
    site.put("/", [1, 2])
    simulation.poll(CLOCK_ERROR)
    site.put("/", [], 500)
    simulation.poll(300)
    simulation.poll(-CLOCK_ERROR)
    site.put("/", [1, 2, 3])
    simulation.poll(301)
    assert trillian.triggers.get("list").pending_item_count == 2
    assert not trillian.triggers.get("list").retries
    simulation.poll(86_400)
    assert sorted(list_received_items(simulation)) == [1, 2]


@pytest.mark.parametrize("state", ["queued", "backoff", "leased"])
def test_channel_resumes_after_clock_correction(simulation, trillian, telegram, state):
    bot = create_paired_bot(simulation, telegram)
    submit_and_run_task(simulation, trillian, "Save note a")
    simulation.advance(CLOCK_ERROR)
    submit_and_run_task(simulation, trillian, "Save note b")
    [channel] = simulation.store.db.channels.list_all()
    simulation.store.transaction(lambda db: channels.lease_polling(db, channel.id))
    if state == "backoff":
        bot.error_responses = [(500, "Internal Server Error")]
        send_due_deliveries(simulation)
    elif state == "leased":
        simulation.store.transaction(lambda db: channels.lease_delivery(db, channel.id))
    simulation.advance(-CLOCK_ERROR)
    poll_and_send(simulation)
    simulation.advance(channels.LEASE_SECONDS)
    bot.receive_message("/help")
    poll_and_send(simulation)
    first, second, reply = bot.list_sent_texts()
    assert first.endswith("note a")
    assert second.endswith("note b")
    assert reply.startswith("Write to me")
