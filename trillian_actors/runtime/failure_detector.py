"""Detects a dead or frozen process by its missed health checks. This module does not import Ray."""

from dataclasses import dataclass


@dataclass
class FailureDetector:
    """Counts the consecutive health checks that a process has missed.

    It counts checks instead of measuring time. So a suspended machine, differing clocks, or a database outage that
    pauses the caller cannot cause a false failure.

    Attributes:
        max_missed_checks: The count at which a process that has responded is considered failed.
        max_missed_startup_checks: The count at which a starting process is considered failed.
        is_starting: Whether the process has not responded since it was started or restarted.
        missed_checks: The current count.
    """

    max_missed_checks: int
    max_missed_startup_checks: int
    is_starting: bool = True
    missed_checks: int = 0

    @property
    def has_failed(self) -> bool:
        return self.missed_checks >= (self.max_missed_startup_checks if self.is_starting else self.max_missed_checks)

    def record_response(self) -> None:
        self.missed_checks = 0
        self.is_starting = False

    def record_miss(self) -> None:
        self.missed_checks += 1

    def mark_starting(self) -> None:
        """Apply `max_missed_startup_checks` until the next response, and keep the current count."""
        self.is_starting = True

    def reset(self) -> None:
        """Start counting from zero for a new process."""
        self.missed_checks = 0
        self.is_starting = True
