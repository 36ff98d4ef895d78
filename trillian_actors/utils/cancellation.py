"""Cooperative cancellation of a run."""

from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from trillian_actors.exceptions import FencedError


class CancellationToken(Future[None]):
    """A future that another thread completes when the run must stop immediately."""

    def raise_if_cancelled(self) -> None:
        """Raise FencedError if the run was cancelled."""
        if self.done():
            raise FencedError

    def wait_for(self, future: Future[Any], timeout: float | None) -> bool:
        """Wait up to `timeout` seconds and return whether `future` is done. Raise FencedError on cancellation."""
        wait([future, self], timeout, FIRST_COMPLETED)
        self.raise_if_cancelled()
        return future.done()

    def sleep(self, seconds: float) -> None:
        self.wait_for(Future(), seconds)
