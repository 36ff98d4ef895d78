"""Unit tests of `FailureDetector`. They start no Ray."""

import pytest

from trillian_actors.runtime.failure_detector import FailureDetector


@pytest.fixture
def detector():
    return FailureDetector(max_missed_checks=3, max_missed_startup_checks=8)


def count_misses_until_failure(detector):
    for miss_count in range(100):
        if detector.has_failed:
            return miss_count
        detector.record_miss()
    pytest.fail("The detector reported no failure in 100 checks.")


def test_starting_process_fails_at_startup_limit(detector):
    assert count_misses_until_failure(detector) == 8


def test_running_process_fails_at_normal_limit():
    assert count_misses_until_failure(FailureDetector(3, 8, is_starting=False)) == 3


def test_response_ends_startup(detector):
    detector.record_response()
    assert count_misses_until_failure(detector) == 3


def test_response_clears_missed_checks(detector):
    count_misses_until_failure(detector)
    detector.record_response()
    assert count_misses_until_failure(detector) == 3


def test_failure_persists_after_further_misses(detector):
    count_misses_until_failure(detector)
    detector.record_miss()
    assert detector.has_failed


def test_mark_starting_keeps_missed_checks(detector):
    detector.record_response()
    count_misses_until_failure(detector)
    detector.mark_starting()
    assert count_misses_until_failure(detector) == 8 - 3


def test_reset_restores_full_startup_limit(detector):
    detector.record_response()
    count_misses_until_failure(detector)
    detector.reset()
    assert count_misses_until_failure(detector) == 8
