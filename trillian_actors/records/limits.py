"""The configurable spending limits, and the time zone that defines a budget day."""

from contextlib import suppress
from datetime import datetime, time, timedelta, tzinfo
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from trillian_actors.exceptions import truncate_to_line
from trillian_actors.records.base import Record

SETTINGS_DOCUMENT = "_vance/settings.yaml"


def normalize_zone_name(name: str) -> str:
    with suppress(LookupError, ValueError, OSError):
        return ZoneInfo(name).key
    for known_name in available_timezones():
        if known_name.lower() == name.strip().lower():
            return known_name
    raise ValueError(f"{truncate_to_line(name, 60)} is not a time zone; use a name such as Europe/Berlin")


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):  # YAML parses `off` as false, which would be accepted as 0
        raise ValueError("a number is needed")
    return value


def _strip_dollar_sign(value: Any) -> Any:
    return value.strip("$ ") if isinstance(value, str) else _reject_boolean(value)


Tokens = Annotated[float, BeforeValidator(_reject_boolean), Field(ge=0, le=1e15)]
Dollars = Annotated[float, BeforeValidator(_strip_dollar_sign), Field(ge=0, le=1e9)]


class Limits(Record):
    """The limits of one Trillian."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", allow_inf_nan=False)

    daily_cost_budget: Dollars = 5
    daily_token_budget: Tokens = 100_000_000  # the only limit on a local model
    task_cost_budget: Dollars | None = None
    task_token_budget: Tokens | None = None
    soft_budget_share: Annotated[float, Field(gt=0, le=1)] = 0.8
    budget_model: str = "default:fast"
    time_zone: Annotated[str, AfterValidator(normalize_zone_name)] | None = None

    @property
    def zone(self) -> tzinfo | None:
        """The configured time zone. As in `datetime`, None means the system's local zone."""
        return ZoneInfo(self.time_zone) if self.time_zone else None

    def get_explicit_limits(self) -> dict[str, Any]:
        """Return the limits that were set explicitly, keyed by alias."""
        return self.model_dump(by_alias=True, include=self.model_fields_set & set(Limits.model_fields))

    def get_budget_day(self, at: float) -> tuple[str, float]:
        """Return the ISO date of the time `at` in `zone`, and the time at which that day ends."""
        date = datetime.fromtimestamp(at, self.zone).date()
        return date.isoformat(), datetime.combine(date + timedelta(days=1), time(), self.zone).timestamp()


class ProjectLimits(Limits):
    project_cost_budget: Dollars | None = None
    project_token_budget: Tokens | None = None


class TenantLimits(ProjectLimits):
    tenant_cost_budget: Dollars | None = None
    tenant_token_budget: Tokens | None = None
