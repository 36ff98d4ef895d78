"""Fixtures and helpers that send and poll the notification channels of a simulation, one pass at a time."""

import asyncio

import pytest

from helpers.fake_services import Smtp, Telegram
from trillian_actors.connectors import notification_sender
from trillian_actors.features.projects.node_context import NodeContext


def send_due_deliveries(simulation, seconds=0):
    """Advance the clock by `seconds`, then send the deliveries that are due."""
    simulation.advance(seconds)
    for channel_id in simulation.store.db.deliveries.list_due_channel_ids(simulation.store.db.now()):
        asyncio.run(notification_sender.send_deliveries(NodeContext(simulation.store, simulation.settings), channel_id))


def poll_channels(simulation):
    for channel_id in simulation.store.db.channels.list_ids_due_for_polling(simulation.store.db.now()):
        asyncio.run(notification_sender.poll_channel(NodeContext(simulation.store, simulation.settings), channel_id))


def poll_and_send(simulation):
    poll_channels(simulation)
    send_due_deliveries(simulation)


def create_paired_bot(simulation, telegram, client=None, name="phone", person=7, **options):
    bot = telegram.create_bot()
    pairing_code = (client or simulation.client).channels.add_telegram(name, bot.token, **options).code
    bot.receive_message(f"/start {pairing_code}", person)
    poll_and_send(simulation)
    assert bot.sent.pop()["text"].startswith("Paired")
    return bot


@pytest.fixture
def telegram(simulation):
    with Telegram() as service:
        simulation.settings.telegram_api = service.url
        yield service


@pytest.fixture
def smtp(simulation):
    with Smtp() as server:
        simulation.settings.private_hosts = [*simulation.settings.private_hosts, server.address]
        yield server
