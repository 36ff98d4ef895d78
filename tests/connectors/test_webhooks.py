"""Tests for webhook authentication, deduplication and limits."""

import asyncio
import hmac
import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest

from helpers.common import count_chat_occurrences, dump_database, wait_until
from helpers.trigger_fixtures import list_received_items, run_connectors
from trillian_actors.connectors import webhooks
from trillian_actors.features.projects.node_context import NodeContext
from trillian_actors.features.triggers import task_creation
from trillian_actors.runtime import connector_demand

SECRET = "It's a Secret to Everybody"


class WebhookClient:
    def __init__(self, simulation, trillian):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._trillian = trillian
        simulation.client.secrets.set("default", "HOOK", SECRET)
        self.apply()

    def apply(self, extra_yaml="", scheme="github"):
        text = f"name: ci\ntask: Look.\nsources:\n  - webhook: {scheme}\n    secret: ${{secret:HOOK}}\n{extra_yaml}"
        self.path = self._trillian.triggers.apply(text).webhook_path

    def post(self, body, headers, path=None):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request("POST", path or self.path, body, headers)
            return connection.getresponse().status
        finally:
            connection.close()

    def deliver(self, item, delivery_id, secret=SECRET, event="workflow_run", **headers):
        body = item if isinstance(item, bytes) else json.dumps(item).encode()
        signature = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
        github_headers = {
            "X-Hub-Signature-256": signature,
            "X-GitHub-Delivery": str(delivery_id),
            "X-GitHub-Event": event,
        }
        return self.post(body, github_headers | headers)

    def is_listening(self):
        with suppress(ConnectionError):
            return self.post(b"", {}, "/") == 404


@pytest.fixture
def webhook(simulation, trillian):
    """Yield a client of a webhook server that runs in a thread and uses the simulation's clock."""
    webhook = WebhookClient(simulation, trillian)
    stop_event = threading.Event()

    async def serve():
        host = NodeContext(simulation.store, simulation.settings.model_copy(update={"webhooks": webhook.address}))
        server_task = asyncio.create_task(webhooks.run(host))
        await asyncio.to_thread(stop_event.wait)
        server_task.cancel()

    thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
    thread.start()
    wait_until(webhook.is_listening)
    yield webhook
    stop_event.set()
    thread.join()


def test_delivery_killed_after_ack_runs_task_once(simulation, trillian, mongo_uri):
    webhook = WebhookClient(simulation, trillian)
    assert not connector_demand.are_connectors_needed(simulation.store.db, simulation.settings)  # off until configured
    with run_connectors(simulation, mongo_uri, webhooks=webhook.address) as daemon:
        wait_until(webhook.is_listening)
        assert webhook.deliver({"run": 1}, "first") == 202
        os.kill(killed_pid := daemon.pid, signal.SIGKILL)
        simulation.settle()
        assert [task.status for task in trillian.tasks()] == ["done"]
        wait_until(lambda: daemon.tick() or daemon.pid != killed_pid)
        wait_until(webhook.is_listening)
        assert webhook.deliver({"run": 1}, "first") == 200
        assert webhook.deliver({"run": 2}, "second", secret="another") == 401
    simulation.poll()
    assert list_received_items(simulation) == [{"run": 1}]


def test_github_signature_valid_accepted_and_invalid_rejected(simulation, trillian, webhook):
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    before = dump_database(simulation)
    for headers in ({}, {"X-Hub-Signature-256": "sha256=ü"}, {"Authorization": f"Bearer {SECRET}"}):
        assert webhook.post(b"Hello, World!", headers) == 401
    assert webhook.post(b"Hello, World?", {"X-Hub-Signature-256": signature}) == 401
    assert webhook.post(b"Hello, World!", {"X-Hub-Signature-256": signature}, "/hooks/0123") == 404
    assert webhook.deliver({"zen": "Hi"}, 1, event="ping") == 200
    assert dump_database(simulation) == before
    assert webhook.post(b"Hello, World!", {"X-Hub-Signature-256": signature}) == 202
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert webhook.deliver(urlencode({"payload": '{"a": "ü&"}'}).encode(), 2, **form) == 202
    simulation.settle()
    assert list_received_items(simulation) == ["Hello, World!", {"a": "ü&"}]


def test_bearer_delivery_is_deduplicated_only_with_key(simulation, webhook):
    webhook.apply(scheme="bearer")
    valid_headers = {"Authorization": f"bearer {SECRET}"}
    assert [webhook.post(b"0", headers) for headers in ({}, {"Authorization": "Bearer wrong"})] == [401, 401]
    assert [webhook.post(b"1", valid_headers | {"Idempotency-Key": "k"}) for _ in range(2)] == [202, 200]
    assert [webhook.post(b"2", valid_headers) for _ in range(2)] == [202, 202]
    simulation.settle()
    assert list_received_items(simulation) == [1, 2, 2]


def test_delivery_concurrent_duplicates_create_one_task(trillian, webhook):
    with ThreadPoolExecutor(8) as executor:
        assert sorted(executor.map(lambda _: webhook.deliver({}, "same"), range(8))) == [200] * 7 + [202]
    assert len(trillian.tasks()) == 1


def test_filter_and_key_select_deliveries(simulation, trillian, webhook):
    webhook.apply("filter: event == 'workflow_run' and item.failed\nkey: item.run")
    items = [{"run": 1, "failed": False}, {"run": 1, "failed": True}, {"run": 1, "failed": 1}, {"failed": "ZEBRA"}]
    assert [webhook.deliver(item, delivery_id) for delivery_id, item in enumerate(items)] == [200, 202, 200, 422]
    assert webhook.deliver({"run": 2, "failed": True}, 9, event="push") == 200
    simulation.settle()
    assert list_received_items(simulation) == [items[1]]
    assert count_chat_occurrences(trillian, "lacks a field in `key`") == 1
    assert "ZEBRA" not in dump_database(simulation)


def test_limits_enforced_and_unauthenticated_requests_not_counted(trillian, webhook, monkeypatch):
    monkeypatch.setattr(webhooks, "MAX_DELIVERIES_PER_MINUTE", 3)
    assert webhook.post(None, {"Content-Length": str(2**20 + 1)}) == 413
    assert webhook.post(iter([b"x" * (2**20 + 2)]), {}) == 413  # in chunks, without a length
    assert {webhook.deliver({}, delivery_id, secret="another") for delivery_id in range(5)} == {401}
    assert webhook.deliver(b"x" * 2**20, "largest") == 202
    assert [webhook.deliver({}, delivery_id) for delivery_id in range(4)] == [202, 202, 429, 429]
    assert len(trillian.tasks()) == 3
    assert count_chat_occurrences(trillian, "faster than 3 a minute") == 1


def test_deliveries_while_paused_are_queued_up_to_limit(simulation, trillian, webhook, monkeypatch):
    monkeypatch.setattr(task_creation, "MAX_PENDING_ITEMS", 2)
    trillian.triggers.pause("ci")
    assert [webhook.deliver(delivery_id, delivery_id) for delivery_id in range(4)] == [202, 202, 503, 503]
    simulation.poll(60)
    assert not trillian.tasks()
    assert count_chat_occurrences(trillian, "refuses deliveries") == 1
    trillian.triggers.resume("ci")
    simulation.poll()
    assert list_received_items(simulation) == [0, 1]
    trillian.triggers.delete("ci")
    assert webhook.deliver(5, 5) == 404


def test_digest_batches_deliveries_until_due(simulation, trillian, webhook):
    webhook.apply("digest: true\nevery: 1h")
    simulation.poll(3600)
    assert [webhook.deliver(delivery_id, delivery_id) for delivery_id in range(3)] == [202] * 3
    simulation.poll(60)
    assert not trillian.tasks()
    simulation.poll(3600)
    assert len(trillian.tasks()) == 1
    assert list_received_items(simulation) == [0, 1, 2]


def test_json_nested_too_deep_is_refused(simulation, webhook):
    webhook.apply("    fields: [a]\n")
    assert webhook.deliver(b"[" * 3000 + b"]" * 3000, 1) == 422


@pytest.mark.parametrize("scheme", ["github", "bearer"])
def test_delivery_oversized_is_reported_only_if_authentic(trillian, webhook, scheme):
    webhook.apply(scheme=scheme)
    body = b"x" * (2**20 + 1000)
    assert webhook.deliver(body, 1, secret="another") == 413
    assert not count_chat_occurrences(trillian, "limit of 1 MB")
    for delivery_id in (2, 3):
        assert webhook.deliver(body, delivery_id, Authorization=f"Bearer {SECRET}") == 413
    assert count_chat_occurrences(trillian, "limit of 1 MB") == 1
