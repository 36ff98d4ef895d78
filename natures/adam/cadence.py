"""Schedules the next self-check: with backoff and jitter, less often at night, and only if work is pending."""

import math
import random
from typing import NamedTuple

from trillian_actors.nature import Agenda, Context

from . import findings

BACKOFF_MINUTES = (10, 20, 40, 60)
NIGHT_MINUTES = 120
NIGHT_START_HOUR = 20
NIGHT_END_HOUR = 8
JITTER = 0.2


class Mode(NamedTuple):
    model: str
    delay_factor: float = 1  # multiplies the backoff delays
    min_delay_minutes: float = 0  # also applies to promises


MODES = {
    "high": Mode("default:analyze,default:fast", delay_factor=0.5),
    "low": Mode("default:fast,default:analyze", delay_factor=3),
    "sleep": Mode("default:fast,default:analyze", min_delay_minutes=24 * 60),
}


def compute_next_check_time(trillian: Context, agenda: Agenda) -> float:
    mode = MODES.get(trillian.mode, Mode(""))
    unreported_due_times = [promise.due for promise in agenda.promises if not promise.reports]
    times = []
    if unreported_due_times:
        times.append(max(min(unreported_due_times), agenda.now + mode.min_delay_minutes * 60))
    has_reported_promise = len(unreported_due_times) < len(agenda.promises)
    if agenda.unread or has_reported_promise or any(map(findings.needs_monitoring, agenda.workers)):
        times.append(agenda.now + _compute_delay_minutes(trillian, mode, agenda.rounds) * 60)
    # The delay measures inactivity, so any event restarts it. But continuous work must not postpone an unread thread or
    # a due promise.
    is_overdue = agenda.unread or any(promise.due <= agenda.now for promise in agenda.promises)
    if times and agenda.armed and (agenda.rounds or is_overdue):
        times.append(agenda.armed)
    return min(times, default=math.inf)


def _compute_delay_minutes(trillian: Context, mode: Mode, rounds: int) -> float:
    backoff_minutes = trillian.params.get("selfCheckMinutes", BACKOFF_MINUTES)
    min_minutes = mode.min_delay_minutes
    if not NIGHT_END_HOUR <= trillian.local_time().hour < NIGHT_START_HOUR:
        min_minutes = max(min_minutes, trillian.params.get("selfCheckNightMinutes", NIGHT_MINUTES))
    base_minutes: float = backoff_minutes[min(rounds, len(backoff_minutes) - 1)] * mode.delay_factor
    return max(base_minutes * random.uniform(1 - JITTER, 1 + JITTER), min_minutes * random.uniform(1, 1 + JITTER))
