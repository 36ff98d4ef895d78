"""Computes the run times of interval and cron schedules."""

import math
import re
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from trillian_actors.exceptions import InvalidArgumentError, truncate_to_line
from trillian_actors.records.triggers import TriggerSpec

_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION_PART = (
    r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?) ?"
)
_YEAR_SECONDS = 366 * 86_400
_CRON_ALIASES = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
_MONTH_NAMES = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
_WEEKDAY_NAMES = "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY"
_CRON_FIELDS = (
    (range(60), ""),
    (range(24), ""),
    (range(1, 32), ""),
    (range(1, 13), _MONTH_NAMES),
    (range(7), _WEEKDAY_NAMES),
)
MAX_CLOCK_ADJUSTMENT_SECONDS = 3 * 3600


def parse_interval(text: str) -> float:
    text = text.lower()
    seconds = sum(float(number) * _SECONDS_BY_UNIT[unit[0]] for number, unit in re.findall(_DURATION_PART, text))
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text) or not 1 <= seconds <= _YEAR_SECONDS:
        raise InvalidArgumentError(
            f"{truncate_to_line(text, 40)} is not a duration between a second and a year; write it like 30s, "
            "5m, 2h or 1d"
        )
    return seconds


def compute_next_run(spec: TriggerSpec, now: float, last_run: float | None = None) -> float | None:
    """Return the first run time after `now`, skipping missed runs. An interval stays aligned with `last_run`."""
    if spec.every:
        seconds = parse_interval(spec.every)
        last_run = last_run or now
        return last_run + seconds * (math.floor((now - last_run) / seconds) + 1)
    return find_next_cron_match(spec.cron, spec.timezone or "UTC", now) if spec.cron else None


def correct_next_run(spec: TriggerSpec, run_at: float, now: float, clock_shift: float) -> float:
    """Return the run that replaces `run_at` after the clock was set back by `clock_shift` seconds.

    As in cron(8), a shift of up to three hours does not repeat a run at a fixed time of day.
    """
    if spec.cron and clock_shift <= MAX_CLOCK_ADJUSTMENT_SECONDS:
        minute, hour, *_ = _normalize_cron(spec.cron).split()
        if not minute.startswith("*") and not hour.startswith("*"):
            return run_at
    return min(run_at, compute_next_run(spec, now) or run_at)


def find_next_cron_match(cron: str, zone: str, now: float) -> float:
    expression = _normalize_cron(cron)
    try:
        times = (time.timestamp() for time in CronSim(expression, datetime.fromtimestamp(now, ZoneInfo(zone))))
        return next(time for time in times if time > now)  # in an hour that repeats, the first match can be past
    except CronSimError as error:
        raise InvalidArgumentError(f'{str(error).lower()}; write it like "0 9 * * 1-5"') from None
    except StopIteration:
        raise InvalidArgumentError("that day never comes; choose another") from None


def _normalize_cron(cron: str) -> str:
    """Rewrite what CronSim rejects: aliases such as @daily, `?`, full names, and ranges that wrap around."""
    fields = _CRON_ALIASES.get(cron.strip().upper(), cron).upper().split()
    if len(fields) != len(_CRON_FIELDS):
        raise InvalidArgumentError('give five fields (minute, hour, day, month, weekday), like "0 9 * * 1-5"')
    return " ".join(
        ",".join(_normalize_cron_term(term, values, names.split()) for term in field.split(","))
        for field, (values, names) in zip(fields, _CRON_FIELDS, strict=True)
    )


def _normalize_cron_term(term: str, values: range, names: list[str]) -> str:
    def replace_name(word: re.Match[str]) -> str:
        numbers = (str(values[index]) for index, name in enumerate(names) if name.startswith(word[0]))
        return next(numbers, word[0])

    term = "*" if term == "?" else re.sub("[A-Z]{3,}", replace_name, term)
    if not (match := re.fullmatch("([0-9]{1,2})-([0-9]{1,2})(?:/([1-9][0-9]?))?", term)):
        return term
    start = int(match[1])
    end = int(match[2])
    is_sunday = values == range(7) and start == 7
    if start <= end or end not in values or not (start in values or is_sunday):
        return term
    wrapped = [*range(start, values.stop), *range(values.start, end + 1)]
    return ",".join(map(str, wrapped[:: int(match[3] or 1)]))
