"""Setup shared by long-lived actors: the database connection, registration and background threads."""

import gc
import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from trillian_actors.instance.retry import retry_until_success
from trillian_actors.records.processes import Actor
from trillian_actors.records.settings import Settings
from trillian_actors.runtime.ray_utils import get_node_id, get_session_directory
from trillian_actors.store import Store


def initialize_actor(settings: Settings) -> Store:
    """Configure logging and garbage collection for an actor, and return its store."""
    assert settings.mongo_uri, "the daemon sets mongo_uri"
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("trillian_actors").setLevel(logging.INFO)
    gc.freeze()  # imported objects are never freed, so the collector can skip them
    return Store(settings.mongo_uri)


def get_pid_file(service: str) -> Path:
    return get_session_directory() / f"trillian-{service.replace('/', '-')}.pid"


def register_actor(store: Store, name: str, role: str) -> None:
    get_pid_file(name).write_text(str(os.getpid()))
    store.db.actors.upsert(Actor(id=name, role=role, pid=os.getpid(), node=get_node_id()))


def start_retrying_thread(*stages: Callable[[], object]) -> None:
    """Run `stages` in order on a daemon thread, retrying each until it succeeds.

    Constructors use this for work that can fail, because Ray stops restarting an actor whose constructor raises.
    """

    def run_stages() -> None:
        for stage in stages:
            for attempt in retry_until_success():
                time.sleep(attempt.delay_seconds)
                with attempt:
                    stage()

    threading.Thread(target=run_stages, daemon=True).start()
