"""Helpers for the tests of triggers: an HTTP server on loopback, and the connectors process."""

import json
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from trillian_actors.runtime.connector_manager import ConnectorManager


class Site(ThreadingHTTPServer):
    """Serves the pages registered with `put`, with ETags."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages = {}
        self.requests = []
        self.before_response = lambda: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def put(self, path, body, status=200, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.pages[path] = (status, data, {name.replace("_", "-"): value for name, value in headers.items()})
        return self.url + path

    def handle_error(self, request, address):
        """Ignore the connection errors that a killed poller causes."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body, headers = self.server.pages.get(self.path, (404, b"", {}))
        etag = f'"{zlib.crc32(body)}"'
        if status == 200 and self.headers["If-None-Match"] == etag:
            status = 304
            body = b""
            headers = {}
        self.server.requests.append((self.path, status, self.headers))
        self.server.before_response()
        self.send_response(status)
        for name, value in (headers | {"ETag": etag, "Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(simulation):
    simulation.settings.private_hosts = ["127.0.0.1"]
    with Site() as server:
        yield server


def list_received_items(simulation):
    """Return the trigger items that workers received, ordered by task creation time."""
    events = [
        event
        for request in simulation.script.of("worker")
        for event in request.events
        if event.type == "untrusted_data"
    ]
    events.sort(key=lambda event: simulation.store.db.tasks.get(event.task).created)
    return [json.loads(line) for event in events for line in event.body.split("\n")]


@contextmanager
def run_connectors(simulation, mongo_uri, **settings):
    """Run the real connectors process as a node does. With an empty node id it serves every project."""
    manager = ConnectorManager(
        simulation.store.db, simulation.settings.model_copy(update={"mongo_uri": mongo_uri, **settings}), ""
    )
    try:
        manager.tick()
        yield manager
    finally:
        manager.stop()
