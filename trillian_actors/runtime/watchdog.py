"""Restarts a frozen service actor. Ray itself restarts only those that die."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import psutil
import ray

from trillian_actors.runtime.failure_detector import FailureDetector
from trillian_actors.runtime.ray_utils import get_placement_options
from trillian_actors.runtime.service_setup import get_pid_file

MAX_MISSED_CHECKS = 10

log = logging.getLogger(__name__)


class Watchdog:
    def __init__(self, name: str, node: str, ping: Callable[[], Any], max_missed_startup_checks: int) -> None:
        self._name = name
        self._node = node
        self._ping = ping
        self._pending_ping: Future[Any] = ping().future()
        self._failure_detector = FailureDetector(MAX_MISSED_CHECKS, max_missed_startup_checks)
        self._death_count = 0
        self.last_response: Any = None

    @property
    def is_actor_dead(self) -> bool:
        """Whether Ray has stopped restarting the actor."""
        return self._death_count > MAX_MISSED_CHECKS

    def tick(self) -> None:
        """Run one health check. Call this about once per second."""
        self._failure_detector.record_miss()
        if self._pending_ping.done():
            if error := self._pending_ping.exception():  # the actor is restarting, and can also freeze during that
                self._failure_detector.mark_starting()
            else:
                self._failure_detector.record_response()
                self.last_response = self._pending_ping.result()
            self._death_count = self._death_count + 1 if isinstance(error, ray.exceptions.ActorDiedError) else 0
            self._pending_ping = self._ping().future()
        if self._failure_detector.has_failed:
            log.warning("The %s does not answer, so it is restarted.", self._name)
            restart_service(self._name, self._node)
            self._failure_detector.reset()


def restart_service(service: str, node: str) -> None:
    """Kill `service` with a signal on its own node, so that Ray restarts it.

    `ray.kill` has no effect on an actor that froze before Ray connected to it.
    """
    task: Any = ray.remote(_kill_service)
    task.options(max_retries=0, **get_placement_options(node)).remote(service)


def _kill_service(service: str) -> None:
    with suppress(OSError, ValueError, psutil.Error):
        file = get_pid_file(service)
        process = psutil.Process(int(file.read_text()))
        if process.create_time() < file.stat().st_mtime + 1:  # the pid has not been reused
            process.kill()
            return
    ray.kill(ray.get_actor(service), no_restart=False)  # it froze before it could write the file
