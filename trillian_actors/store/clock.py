"""Limits the damage of a wrong system clock: repairs due times once it is set back, and delays retention.

A record that waits for a delay stores when that delay began. If that time lies in the future, the clock was ahead,
and the delay starts again now. This is idempotent, so every node of a cluster may do it.
"""

import math
from collections.abc import Mapping
from typing import Any

from pymongo.collection import Collection

from trillian_actors.records.budgets import NEVER

SCHEDULED_AT = "scheduled_at"
TOLERANCE_SECONDS = 60  # for the skew between nodes
MAX_RETENTION_STEP_SECONDS = 7 * 86_400


class ClockMonitor:
    def __init__(self, collections: Mapping[str, Collection[Any]]) -> None:
        self._collections = collections
        self._latest_time = math.inf  # the clock may have been set back before this process started

    def correct_due_times(self, now: float) -> None:
        """Repair the records if this is the first call, or if `now` is earlier than a previous one."""
        if now < self._latest_time - TOLERANCE_SECONDS:
            self._restart_delays(now)
            self._reset_process_times(now)
            self._latest_time = now
        self._latest_time = max(self._latest_time, now)

    def advance_retention_time(self, now: float) -> float:
        """Return the time by which retention judges age. Each call moves it toward `now` by at most a week.

        So a clock that jumps far ahead does not expire all data at once.
        """
        previous = {"$ifNull": ["$retention_time", now]}
        update = [{"$set": {"retention_time": {"$min": [now, {"$add": [previous, MAX_RETENTION_STEP_SECONDS]}]}}}]
        stored = self._collections["meta"].find_one_and_update({"_id": "format"}, update, return_document=True)
        return float(stored["retention_time"]) if stored else now

    def _restart_delays(self, now: float) -> None:
        query = {SCHEDULED_AT: {"$gt": now + TOLERANCE_SECONDS}, "due": {"$lt": NEVER}}
        due = {"$add": [now, {"$subtract": ["$due", f"${SCHEDULED_AT}"]}]}
        for name in ("timers", "outbox", "promises"):
            self._collections[name].update_many(query, [{"$set": {"due": due, SCHEDULED_AT: now}}])

    def _reset_process_times(self, now: float) -> None:
        """A waiting process tries again at once, and computes its next due time on the corrected clock."""
        future = {"$gt": now + TOLERANCE_SECONDS}
        processes = self._collections["processes"]
        waiting_since_future = {"$or": [{"active": future}, {"waiting.since": future}]}
        processes.update_many({"due": future} | waiting_since_future, {"$set": {"due": now}})
        for field in ("active", "reported", "waiting.since", "reserved_until"):
            processes.update_many({"closed": None, field: future}, {"$set": {field: now}})
        # An inbox is sorted by time, so these messages would otherwise sort after every newer one.
        for message in self._collections["inbox"].find({"at": future}, {"_id": 1}, sort=[("at", 1)]).to_list():
            now += 1e-6
            self._collections["inbox"].update_one(message, {"$set": {"at": now}})
