"""The benchmark's sections on triggers and webhooks."""

import hmac
import json
import socket
import statistics
import time
from contextlib import closing
from http.client import HTTPConnection

import psutil

from script_support.measurement import (
    UNIQUE_NAMES,
    BenchmarkInstance,
    RequestCounter,
    measure_seconds,
    print_metric,
    wait_until,
)
from trillian_actors.client.health import list_live_actors

TRIGGER_COUNT = 1000
OWNER_COUNT = 20
SECRET = "a secret of the benchmark"


def build_webhook_variables() -> dict[str, str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return {"TRILLIAN_WEBHOOKS": f"127.0.0.1:{listener.getsockname()[1]}"}


def measure_triggers(bench: BenchmarkInstance) -> None:
    """Measure `TRIGGER_COUNT` triggers that are due simultaneously. Their tasks start during the measurement."""
    bench.model.script.requests = RequestCounter()
    owners = [bench.client.create() for _ in range(OWNER_COUNT)]
    due = (time.time() + 30) // 60 * 60 + 60
    cron = time.strftime("%M %H * * *", time.gmtime(due))
    for number in range(TRIGGER_COUNT):
        definition = {"name": f"t{number}", "cron": cron, "timezone": "UTC", "task": f"Save note {next(UNIQUE_NAMES)}"}
        owners[number % OWNER_COUNT].triggers.apply(json.dumps(definition))
    assert time.time() < due, "the triggers were due before all were applied"
    service = _find_connectors_process(bench)
    start = time.time()
    initial_cpu_seconds = sum(service.cpu_times()[:2])
    time.sleep(max(due - start - 0.5, 0))
    print_metric(
        "The connectors process, idle",
        100 * (sum(service.cpu_times()[:2]) - initial_cpu_seconds) / (due - start),
        "% of a core",
    )
    print_metric("Its memory (PSS)", service.memory_full_info().pss / 1e6, "MB")
    task_count = 0
    while task_count < TRIGGER_COUNT:  # counts only committed tasks
        time.sleep(0.02)
        task_count = bench.store.database.tasks.count_documents({})
    print_metric(f"{TRIGGER_COUNT:,} triggers due at once: the last task is stored after", time.time() - due, "s")


class WebhookSender:
    """Creates a Trillian with a webhook trigger, and sends each delivery on a new connection."""

    def __init__(self, bench: BenchmarkInstance) -> None:
        self._trillian = bench.create_warm_trillian()
        self._address = bench.instance.settings.webhooks
        bench.client.secrets.set("default", "HOOK", SECRET)
        source = {"webhook": "github", "secret": "${secret:HOOK}"}
        definition = {"name": "hook", "sources": [source], "task": "Save note hook", "maxTasksPerDay": 1000}
        self._path = self._trillian.triggers.apply(json.dumps(definition)).webhook_path
        wait_until(lambda: _find_connectors_process(bench).net_connections("tcp"))

    def deliver(self, body: bytes) -> None:
        signature = "sha256=" + hmac.new(SECRET.encode(), body, "sha256").hexdigest()
        headers = {"X-Hub-Signature-256": signature, "X-GitHub-Delivery": next(UNIQUE_NAMES)}
        with closing(HTTPConnection(self._address)) as connection:
            connection.request("POST", self._path, body, headers)
            response = connection.getresponse()
            assert (response.status, response.read()) == (202, b"Taken.\n")

    def measure_delivery(self, body: bytes) -> tuple[float, float]:
        """Deliver `body`. Return the seconds until the HTTP response, and until the task's report."""
        messages = self._trillian.follow(timeout=600)
        start = time.perf_counter()
        acknowledged = measure_seconds(lambda: self.deliver(body))
        next(message for message in messages if "Saved note hook" in message.text)
        return acknowledged, time.perf_counter() - start


def measure_webhooks(bench: BenchmarkInstance) -> None:
    sender = WebhookSender(bench)
    for name, field_count in (("20 kB", 400), ("900 kB", 18_000)):
        body = json.dumps({f"field{number:05}": "x" * 32 for number in range(field_count)}).encode()
        sender.measure_delivery(body)
        bench.model.script.requests = requests = RequestCounter()
        acknowledged, reported = zip(*(sender.measure_delivery(body) for _ in range(30)), strict=True)
        print_metric(
            f"A webhook of {name} is acknowledged (median of 30)", 1000 * statistics.median(acknowledged), "ms"
        )
        print_metric("The slowest of them", 1000 * max(acknowledged), "ms")
        print_metric("From sending it to the report in the chat (median)", 1000 * statistics.median(reported), "ms")
        print_metric("Model calls for each", requests.request_count / 30, "")
    burst_durations = [measure_seconds(lambda: sender.deliver(b"{}")) for _ in range(200)]
    print_metric(
        "200 webhooks in a row while their tasks run (median)", 1000 * statistics.median(burst_durations), "ms"
    )
    print_metric("The slowest of them", 1000 * max(burst_durations), "ms")


def _find_connectors_process(bench: BenchmarkInstance) -> psutil.Process:
    def list_pids() -> list[int]:
        return [actor.pid for actor in list_live_actors(bench.instance) if actor.role == "connectors"]

    wait_until(list_pids)
    return psutil.Process(list_pids()[0])
