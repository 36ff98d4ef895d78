"""The Prometheus metrics that Ray exports as `ray_trillian_*`.

Only long-lived actors record them, so series persist.
"""

import time

from ray.util.metrics import Counter, Gauge

from trillian_actors.records.budgets import NANODOLLARS_PER_DOLLAR
from trillian_actors.records.events import EventKind
from trillian_actors.records.steps import CallUsage
from trillian_actors.records.tasks import OPEN_STATUSES
from trillian_actors.store import Db

DATABASE_POLL_SECONDS = 5
TASK_EVENTS = {
    EventKind.TASK_REQUEST: "submitted",
    EventKind.TASK_DONE: "done",
    EventKind.TASK_FAILED: "failed",
    EventKind.TASK_NEEDS_INPUT: "asked",
}


class ModelMetrics:
    def __init__(self) -> None:
        self.failures = Counter("trillian_model_failures", "Model calls that failed after their retries.", ("kind",))
        self._calls = Counter("trillian_model_calls", "Model calls that were answered.", ("model",))
        self._tokens = Counter("trillian_tokens", "Tokens sent and received.", ("model", "direction"))
        self._cost = Counter("trillian_cost_dollars", "The cost of calls whose price is known.", ("model",))

    def record_call(self, usage: CallUsage) -> None:
        model = {"model": usage.model}
        self._calls.inc(tags=model)
        for direction, tokens in (("input", usage.input), ("output", usage.output)):
            if tokens > 0:  # Ray rejects an increment of 0
                self._tokens.inc(tokens, model | {"direction": direction})
        if usage.nanodollars:
            self._cost.inc(usage.nanodollars / NANODOLLARS_PER_DOLLAR, model)


class WorkMetrics:
    def __init__(self) -> None:
        self.turns = Counter("trillian_turns", "Turns that an actor ran.", ("role",))
        self.recoveries = Counter("trillian_recoveries", "Turns taken back from a lost actor.", ("role",))
        self._tasks = Counter("trillian_tasks", "What happened to tasks.", ("event",))

    def record_message(self, kind: EventKind) -> None:
        if event := TASK_EVENTS.get(kind):
            self._tasks.inc(tags={"event": event})


class NodeMetrics:
    def __init__(self) -> None:
        self.actors = Gauge("trillian_actors", "Live Control, loop and worker actors.")
        self.waiting = Gauge("trillian_queue_depth", "Processes that wait for an actor.")


class DatabaseMetrics:
    """Gauges that are read from the database, because clients change these values without any actor."""

    def __init__(self, db: Db) -> None:
        self._db = db
        self._open_tasks = Gauge("trillian_open_tasks", "Tasks that have not ended.", ("status",))
        self._commands = Gauge("trillian_commands", "Commands ever dispatched.", ("tenant", "verb", "outcome"))

    def run(self) -> None:
        while True:
            for status in OPEN_STATUSES:
                self._open_tasks.set(self._db.tasks.count_by_status(status), {"status": status.value})
            for counter in self._db.counters.list_all():
                tenant = counter.id.partition("/")[0]
                tags = {"tenant": tenant, "verb": counter.verb or "unknown", "outcome": counter.outcome}
                self._commands.set(counter.count, tags)
            time.sleep(DATABASE_POLL_SECONDS)
