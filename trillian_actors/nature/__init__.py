"""The public API for writing a Nature. A Nature imports only from this package."""

from trillian_actors.exceptions import ConfigurationError, Denied, InvalidArgumentError, TrillianError, truncate_to_line
from trillian_actors.nature.agenda import Agenda, Finding, Worker
from trillian_actors.nature.base import NatureBase
from trillian_actors.nature.context import Context, Documents, Episode
from trillian_actors.nature.interface import Nature
from trillian_actors.records.threads import Promise, Thread
from trillian_actors.utils.yaml_loader import parse_yaml, validate_record

__all__ = [
    "Agenda",
    "ConfigurationError",
    "Context",
    "Denied",
    "Documents",
    "Episode",
    "Finding",
    "InvalidArgumentError",
    "Nature",
    "NatureBase",
    "Promise",
    "Thread",
    "TrillianError",
    "Worker",
    "parse_yaml",
    "truncate_to_line",
    "validate_record",
]
