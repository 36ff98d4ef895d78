"""Measures the connectors process over many polls: its child processes, threads, file descriptors and memory.

uv run python scripts/polling_soak.py [POLL_COUNT]

One trigger per source kind and index polls a server on loopback every second. Each response is new and is parsed.
"""

import itertools
import json
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

from trillian_actors.instance import mongod
from trillian_actors.runtime.connector_manager import ConnectorManager
from trillian_actors.testing import Simulation

TRIGGERS_PER_KIND = 20
SAMPLE_COUNT = 5
BODY_TEMPLATES = {
    "http": '[{"id": 1, "version": VERSION}]',
    "feed": '<rss version="2.0"><channel><item><guid>1</guid><title>VERSION</title></item></channel></rss>',
    "page": '<p id="VERSION"><a href="/status">Status</a>',
}


class Handler(BaseHTTPRequestHandler):
    versions = itertools.count()

    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(BODY_TEMPLATES[self.path[1:]].replace("VERSION", str(next(self.versions))).encode())

    def log_message(self, *arguments: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def apply_triggers(simulation: Simulation, base_url: str) -> None:
    triggers = simulation.client.create().triggers
    sources = [{kind: f"{base_url}/{kind}"} for kind in BODY_TEMPLATES] * TRIGGERS_PER_KIND
    for index, source in enumerate([*sources, {"command": "echo unchanged"}]):
        triggers.apply(json.dumps({"name": f"t{index}", "every": "1s", "task": "Look.", "sources": [source]}))


def count_polls(simulation: Simulation) -> int:
    """Each poll raises the version of its trigger, which starts at 1."""
    return sum(trigger.version - 1 for trigger in simulation.store.db.triggers.list_by_tenant("default"))


def measure_process(simulation: Simulation, process: psutil.Process, poll_count: int) -> None:
    """Print the minimum of several readings per sample, which leaves out the polls in progress."""
    print("polls children threads descriptors rss_mb failing_triggers")
    for sample_index in range(1, SAMPLE_COUNT + 1):
        while count_polls(simulation) < poll_count * sample_index / SAMPLE_COUNT:
            time.sleep(0.5)
        readings = []
        for _ in range(20):
            rss_mb = round(process.memory_info().rss / 2**20, 1)
            readings.append((len(process.children(recursive=True)), process.num_threads(), process.num_fds(), rss_mb))
            time.sleep(0.1)
        failing_count = sum(bool(trigger.retries) for trigger in simulation.store.db.triggers.list_by_tenant("default"))
        print(count_polls(simulation), *map(min, zip(*readings, strict=True)), failing_count, flush=True)


def main() -> None:
    poll_count = int(sys.argv[1]) if sys.argv[1:] else 5000
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as directory,
        mongod.run_server(mongod.ensure_executable(print), Path(directory), Path(directory)) as uri,
        Server(("127.0.0.1", 0), Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        simulation = Simulation(uri, Path(directory))
        simulation.store.prepare()
        apply_triggers(simulation, f"http://127.0.0.1:{server.server_port}")
        settings = simulation.settings.model_copy(update={"mongo_uri": uri, "private_hosts": ["127.0.0.1"]})
        connectors = ConnectorManager(simulation.store.db, settings, "")
        try:
            connectors.tick()
            measure_process(simulation, psutil.Process(connectors.pid), poll_count)
        finally:
            connectors.stop()
            simulation.close()


if __name__ == "__main__":
    main()
