"""The input and output types of a source, and the conversion of JSON to entries."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from trillian_actors.exceptions import InvalidArgumentError
from trillian_actors.features.secrets.service import SecretResolver
from trillian_actors.features.triggers import expressions
from trillian_actors.network.http import Response
from trillian_actors.records.settings import Settings
from trillian_actors.records.triggers import TriggerRecord, TriggerSource, compute_digest
from trillian_actors.store import Db
from trillian_actors.utils.decoding import decode_text

MAX_ITEMS = 10_000
MAX_BYTES = 32 * 2**20


@dataclass
class PollContext:
    db: Db
    settings: Settings
    trigger: TriggerRecord
    source: TriggerSource  # with its secrets expanded
    cursor: dict[str, Any]  # from the previous poll
    is_first: bool
    is_known: Callable[[str], bool]  # whether an earlier poll has recorded this entry id
    secret_resolver: SecretResolver  # has expanded the secrets of `source`
    configured_source: TriggerSource  # with ${secret:NAME} unexpanded; only this one may reach an item or an error

    def get_display_url(self, response: Response) -> str:
        """Return the URL of `response` without any secret, or "" if that is not known."""
        if self.source == self.configured_source:
            return response.url
        return response.get_redacted_url(self.configured_source.address)


@dataclass
class SourceEntry:
    id: str  # the deduplication key, unless the trigger defines `key`
    data: Any
    files: dict[str, bytes] = field(default_factory=dict)  # by document path


@dataclass
class SourceResponse:
    entries: list[SourceEntry]
    cursor: dict[str, Any] = field(default_factory=dict)
    skipped_ids: list[str] = field(default_factory=list)  # recorded as seen, without creating an item
    retry_after_seconds: float = 0  # the delay that the server requests before the next poll
    has_more: bool = False


def decode_json(data: bytes | str) -> Any:
    try:
        return json.loads(data if isinstance(data, str) else decode_text(data))
    except ValueError, RecursionError:
        raise InvalidArgumentError("The answer is not JSON. Check the address, or use `feed` or `page`.") from None


def extract_entries(value: Any, path: str | None) -> list[SourceEntry]:
    """Return the entries of the list at `path`. Without `path`, a `value` that is not a list is a single entry."""
    if path and not isinstance(value := expressions.get_field(value, path), list):
        raise InvalidArgumentError(f"The answer has no list at {path}. Correct `items`.")
    return [SourceEntry(_compute_item_id(item), item) for item in (value if isinstance(value, list) else [value])]


def _compute_item_id(item: Any) -> str:
    item_id = item.get("id") if isinstance(item, dict) else item
    return (
        str(item_id)
        if isinstance(item_id, str | int) and item_id != ""
        else compute_digest(json.dumps(item, sort_keys=True)).hex()
    )
