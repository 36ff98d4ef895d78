"""The cluster's state as stored in the database, so that clients need no connection to Ray."""

from typing import Literal

from trillian_actors.records.base import Record

HEARTBEAT_TIMEOUT_SECONDS = 30  # for status reports only: clocks differ, so failover counts heartbeats instead


class Node(Record):
    id: str  # Ray's node id
    host: str
    code: str
    seen: float  # the time of its last heartbeat
    limit: int  # the maximum number of actors
    actors: int = 0
    waiting: int = 0  # processes that wait for an actor
    problem: str | None = None  # why its gateway cannot call a model
    up: bool = False  # set by the registry
    drain: Literal["gently", "now"] | None = None  # "gently" is a graceful drain

    def get_state(self, now: float) -> str:
        if not self.up or now - self.seen > HEARTBEAT_TIMEOUT_SECONDS:
            return "lost"
        return "draining" if self.drain else "up"


class Deployment(Record):
    """The instance daemon that runs this database's services, and its configuration."""

    holder: str  # the daemon's host and home directory
    code: str
    fingerprint: str
    ray_address: str
    embedded: bool
    dashboard: str | None = None
    metrics: str | None = None
    model: str | None = None
    model_problem: str | None = None
    stopped: bool = False  # a stopped cluster keeps its record, so that no client treats the database as unused

    def is_held_by(self, holder: str) -> bool:
        return self.holder == holder and not self.stopped

    def matches_running(self, other: Deployment | None) -> bool:
        """Return whether `other` is running with the same code version and settings fingerprint."""
        return (
            other is not None and not other.stopped and (self.code, self.fingerprint) == (other.code, other.fingerprint)
        )
