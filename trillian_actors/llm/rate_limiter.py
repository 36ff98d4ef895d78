"""Divides a model's rate limit fairly among its callers. Until the provider answers 429, concurrency is unlimited."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from trillian_actors.records.llm import ModelError

PAUSE_SECONDS = 0.5
QUEUE_TIMEOUT_SECONDS = 15  # after that, the process waits without its actor


class AdaptiveConcurrencyLimiter:
    """Each 429 halves the calls in flight and each success raises the limit, so gateways converge without talking."""

    def __init__(self) -> None:
        self._limit = math.inf
        self._running_count = 0
        self._is_paused = False
        self._queues: dict[str, deque[asyncio.Future[None]]] = {}  # in round-robin order

    @asynccontextmanager
    async def acquire_slot(self, sharer: str) -> AsyncIterator[None]:
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(sharer, deque()).append(waiter)
        self._admit_waiters()
        try:
            if not waiter.done() and not (await asyncio.wait([waiter], timeout=QUEUE_TIMEOUT_SECONDS))[0]:
                raise ModelError("rate_limit", "The model is over its rate limit (429).", QUEUE_TIMEOUT_SECONDS)
            yield
            self._limit += 1 / self._limit
        except Exception as error:
            if getattr(error, "status_code", None) == 429:
                self._halve_limit()
            raise
        finally:
            if not waiter.cancel():  # it had been admitted
                self._running_count -= 1
            self._admit_waiters()

    def _halve_limit(self) -> None:
        self._limit = max(min(self._limit, self._running_count) / 2, 1)
        if not self._is_paused:
            self._is_paused = True
            asyncio.get_running_loop().call_later(PAUSE_SECONDS, self._resume)

    def _resume(self) -> None:
        self._is_paused = False
        self._admit_waiters()

    def _admit_waiters(self) -> None:
        while self._queues and not self._is_paused and self._running_count + 1 <= self._limit:
            sharer = next(iter(self._queues))
            queue = self._queues.pop(sharer)
            if not (waiter := queue.popleft()).cancelled():
                waiter.set_result(None)
                self._running_count += 1
            if queue:
                self._queues[sharer] = queue
