"""The retry loop for the background jobs of an instance's long-lived processes."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

RETRY_DELAY_SECONDS = 1

log = logging.getLogger(__name__)


@dataclass
class Attempt:
    """A context manager that logs and suppresses an `Exception`. Cancellation and `SystemExit` propagate."""

    delay_seconds: float
    has_failed: bool = False

    def __enter__(self) -> None:
        return None

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            log.error("Trying again in a second.", exc_info=error)
            self.has_failed = True
        return self.has_failed


def retry_until_success() -> Iterator[Attempt]:
    """Yield attempts until one succeeds.

    The caller sleeps for `attempt.delay_seconds`, then runs its job inside `with attempt:`. Leaving the sleep to the
    caller lets threads and coroutines share this loop.
    """
    attempt = Attempt(delay_seconds=0)
    yield attempt
    while attempt.has_failed:
        attempt = Attempt(RETRY_DELAY_SECONDS)
        yield attempt
