"""Executes outbox entries. Each runs as a Ray task, so one that hangs or crashes does not affect the others."""

import time
from collections.abc import Callable
from typing import Any

import ray

from trillian_actors.engine.outbox_handler import execute_outbox_entry
from trillian_actors.features.hooks import runner as hook_runner
from trillian_actors.instance.model_config import PublishedSettings
from trillian_actors.records.events import BUILTIN_ACTIONS, OutboxEntry
from trillian_actors.records.settings import Settings
from trillian_actors.runtime import ray_utils
from trillian_actors.runtime.service_setup import initialize_actor
from trillian_actors.store import Store
from trillian_actors.utils.cancellation import CancellationToken

MAX_CONCURRENCY = 4  # for hooks and built-in actions separately, so that hanging hooks block no self-check


def run_entry(settings: Settings, registry: Any, entry: OutboxEntry) -> None:
    store = initialize_actor(settings)
    try:
        published = PublishedSettings(ray_utils.get_model_settings_path(), settings)
        published.refresh()
        ray_utils.RemoteModel.clear_cache()  # Ray reuses the worker, and the settings may have changed since
        model = ray_utils.RemoteModel(
            ray_utils.get_gateway_socket_path(), CancellationToken(), f"{entry.tenant}/{entry.account}/nature"
        )
        execute_outbox_entry(store, ray_utils.RemoteRegistry(registry), published.settings, model, entry)
    finally:
        store.close()


class OutboxRunner:
    def __init__(self, store: Store, settings: Settings, registry: Any, node: str) -> None:
        self._db = store.db
        self._arguments = (settings, registry)
        self._remote_function: Any = ray.remote(run_entry).options(
            max_retries=0, **ray_utils.get_placement_options(node)
        )
        # Deadlines by task, for built-in actions (True) and for hooks (False).
        self._running: dict[bool, dict[Any, float]] = {True: {}, False: {}}

    def tick(self, is_local_project: Callable[[str], bool]) -> None:
        for running in self._running.values():
            for task, deadline in list(running.items()):
                if time.monotonic() > deadline:
                    ray.cancel(task, force=True)
                if ray.wait([task], timeout=0)[0]:
                    del running[task]
        for entry in self._db.outbox.list_due(self._db.now()):
            running = self._running[entry.action in BUILTIN_ACTIONS]
            if (
                len(running) < MAX_CONCURRENCY
                and is_local_project(f"{entry.tenant}/{entry.project}")
                and hook_runner.lease_entry(self._db, entry)
            ):
                running[self._remote_function.remote(*self._arguments, entry)] = (
                    time.monotonic() + hook_runner.LEASE_SECONDS - 10
                )
