"""Exponential backoff for retries whose due time is stored in the database."""

MAX_DOUBLINGS = 20  # keeps a failure count of any size from overflowing a float


def compute_backoff(failure_count: int, initial_seconds: float, max_seconds: float) -> float:
    """Return the delay after `failure_count` consecutive failures: `initial_seconds` after the first, then doubled."""
    return min(initial_seconds * 2.0 ** min(failure_count - 1, MAX_DOUBLINGS), max_seconds)
