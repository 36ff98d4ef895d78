"""Parses and validates a trigger file. Error messages include the line number."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import yaml
from pydantic import ValidationError

from trillian_actors.exceptions import ConfigurationError, InvalidArgumentError, truncate_to_line
from trillian_actors.features.triggers import expressions, schedules
from trillian_actors.records.limits import normalize_zone_name
from trillian_actors.records.secrets import SECRET_REFERENCE
from trillian_actors.records.triggers import SOURCE_KINDS, OAuth, TriggerSource, TriggerSpec
from trillian_actors.utils.validation import MAX_TEXT_BYTES, normalize_name
from trillian_actors.utils.yaml_loader import normalize_key, normalize_keys, parse_yaml

type _Location = tuple[str | int, ...]

_OPTIONS_BY_KIND = {  # in addition to `filter` and `fields`, which every source accepts
    "http": {"key", "headers", "items", "next", "pages"},
    "feed": {"key", "headers"},
    "page": {"headers"},
    "imap": {"user", "password", "oauth"},
    "command": {"key", "items"},
    "webhook": {"key", "secret"},
}
_CREDENTIAL = re.compile(r"^authorization$|api-?key$|(?:private|auth|access)-token$", re.IGNORECASE)
_SECURE_URL = re.compile(r"https://|http://(?:localhost|127(?:\.\d+){3}|\[::1\])(?::\d+)?(?:/|$)")
_SECRET_REQUIRED_MESSAGE = "store it with `trillian secret set NAME`, and write ${secret:NAME} here"


class _FieldError(Exception):
    def __init__(self, location: _Location, message: str) -> None:
        self.location = location
        self.message = message


def parse_trigger(text: bytes, origin: str, get_default_zone: Callable[[], str | None]) -> TriggerSpec:
    """Parse the trigger file `text`. Each source inherits the trigger's `key`, `filter` and `fields`.

    `origin` names the file in errors. `get_default_zone` is called for a cron schedule without `timezone`.
    """
    if len(text) > MAX_TEXT_BYTES:
        raise ConfigurationError(f"{origin} is over the limit of 1 MB. Shorten it.")
    data = normalize_keys(TriggerSpec, parse_yaml(text, origin), origin)
    if isinstance(data.get("sources"), dict):
        data["sources"] = [data["sources"]]
    if isinstance(data.get("sources"), list):
        data["sources"] = [_normalize_source(source, origin) for source in data["sources"]]
    try:
        spec = TriggerSpec.model_validate(data)
        _validate_spec(spec, get_default_zone)
        return spec
    except ValidationError as error:
        details = error.errors()[0]
        field_error = _FieldError(
            details["loc"], _describe_validation_error(details["type"], details["msg"], details["input"])
        )
    except _FieldError as error:
        field_error = error
    names = [part for part in field_error.location if isinstance(part, str)] or field_error.location
    line_number = _find_line_number(text, field_error.location)
    raise ConfigurationError(f"{origin}, line {line_number}: {truncate_to_line(names[-1], 60)}: {field_error.message}.")


def _normalize_source(source: Any, origin: str) -> Any:
    if not isinstance(source, dict):
        return source
    source = normalize_keys(TriggerSource, {key: value for key, value in source.items() if value is not None}, origin)
    if isinstance(source.get("oauth"), dict):
        source["oauth"] = normalize_keys(OAuth, source["oauth"], origin)
    return source


def _describe_validation_error(error_type: str, message: str, input_value: object) -> str:
    if error_type == "string_type" and isinstance(input_value, dict):
        return "YAML takes braces for a mapping; put the value in quotes"
    if error_type == "model_type" and "OAuth" in message:
        return "write `tokenUrl`, `clientId` and the other keys indented below it"
    messages_by_type = {
        "missing": "this key is missing; add it",
        "extra_forbidden": "unknown key; correct or remove it",
        "model_type": "write each source like `- http: ADDRESS`",
    }
    return messages_by_type.get(error_type, f"{message[0].lower()}{message[1:]}; correct it")


def _validate_spec(spec: TriggerSpec, get_default_zone: Callable[[], str | None]) -> None:
    spec.name = _validate_field(("name",), normalize_name, spec.name)
    for name, message in _find_conflicting_keys(spec):
        raise _FieldError((name,), message)
    if spec.every:
        _validate_field(("every",), schedules.parse_interval, spec.every)
    if spec.cron:
        spec.timezone = _validate_field(
            ("timezone",), normalize_zone_name, spec.timezone or get_default_zone() or "UTC"
        )
        _validate_field(("cron",), partial(schedules.find_next_cron_match, zone="UTC", now=0), spec.cron)
    _validate_expressions((), spec)
    for index, source in enumerate(spec.sources):
        _validate_source(("sources", index), source)
        source.key = (source.key or spec.key) if "key" in _OPTIONS_BY_KIND[source.kind] else None
        source.filter = source.filter or spec.filter
        source.fields = source.fields or spec.fields
        if source.id in [other.id for other in spec.sources[:index]]:
            raise _FieldError(("sources", index), "this source is given twice; remove one")
    if spec.key and not any(source.key for source in spec.sources):
        raise _FieldError(("key",), "pages and mail have keys of their own; remove it")


def _find_conflicting_keys(spec: TriggerSpec) -> Iterator[tuple[str, str]]:
    """Yield the key and the error message for each invalid combination of keys."""
    is_scheduled = spec.every or spec.cron
    is_pushed = spec.sources and not spec.polled_sources and not spec.digest
    if spec.every and spec.cron:
        yield "cron", "`every` is given too; keep one"
    if spec.timezone and not spec.cron:
        yield "timezone", "it applies to `cron` alone; remove it"
    if not is_scheduled and not is_pushed:
        yield "every", 'this key is missing; add `every: 5m` or `cron: "0 9 * * 1-5"`'
    if is_scheduled and is_pushed:
        yield "every" if spec.every else "cron", "a webhook fires at once; remove this, or collect with `digest: true`"
    if re.search(r"\{\{\s*item\b", spec.task):
        yield (
            "task",
            "it is not a template, since only the worker may read an item; it receives the whole item, so remove {{ }}",
        )
    if len(spec.sources) - len(spec.polled_sources) > 1:
        yield "sources", "a trigger has one webhook; put the other into a trigger of its own"
    for name in ("key", "filter", "fields", "digest"):
        if getattr(spec, name) and not spec.sources:
            yield name, "there are no `sources` to apply it to; add one, or remove it"


def _validate_source(location: _Location, source: TriggerSource) -> None:
    kinds = [kind for kind in SOURCE_KINDS if getattr(source, kind)]
    if len(kinds) != 1:
        raise _FieldError(location, f"give each source one of {', '.join(SOURCE_KINDS)}, after a dash of its own")
    kind = kinds[0]
    for name in sorted(source.model_fields_set - {kind, "filter", "fields"} - _OPTIONS_BY_KIND[kind]):
        raise _FieldError((*location, name), f"it does not apply to `{kind}`; remove it")
    required_keys = {"user"} if source.oauth else {"user", "password", "secret"}
    for name in sorted(required_keys & _OPTIONS_BY_KIND[kind] - source.model_fields_set):
        raise _FieldError((*location, name), "this key is missing; add it")
    for name in ("password", "secret"):
        if (value := getattr(source, name)) and not SECRET_REFERENCE.fullmatch(value):
            raise _FieldError((*location, name), _SECRET_REQUIRED_MESSAGE)
    if source.oauth:
        if source.password:
            raise _FieldError((*location, "password"), "`oauth` is given too; keep one")
        _validate_oauth((*location, "oauth"), source.oauth)
    for name, value in source.headers.items():
        if _CREDENTIAL.search(name) and not SECRET_REFERENCE.search(value):
            raise _FieldError((*location, "headers", name), _SECRET_REQUIRED_MESSAGE)
    if SECRET_REFERENCE.search(source.command or ""):
        raise _FieldError((*location, kind), "a command gets no secrets; use `http` with `headers`")
    if kind == "webhook":
        source.webhook = source.address.lower()
        if source.webhook not in ("github", "bearer"):
            raise _FieldError((*location, kind), "write github or bearer")
    elif kind != "command":
        _validate_field(
            (*location, kind), partial(_validate_address, scheme="imap" if kind == "imap" else "http"), source.address
        )
    _validate_expressions(location, source)


def _validate_oauth(location: _Location, oauth: OAuth) -> None:
    for name, value in (("clientSecret", oauth.client_secret), ("refreshToken", oauth.refresh_token)):
        if value and not SECRET_REFERENCE.fullmatch(value):
            raise _FieldError((*location, name), _SECRET_REQUIRED_MESSAGE)
    if not (oauth.client_secret or oauth.refresh_token):
        raise _FieldError(location, "add `refreshToken`, or `clientSecret` for an application's own access")
    if not _SECURE_URL.match(oauth.token_url):
        raise _FieldError((*location, "tokenUrl"), "write an address that starts with https://")


def _validate_address(address: str, scheme: str) -> None:
    if scheme == "imap" and SECRET_REFERENCE.search(address):
        raise InvalidArgumentError("only `user` and `password` take a secret; write the address out")
    if SECRET_REFERENCE.fullmatch(address):
        return
    parts = urlsplit(address)
    if parts.scheme not in (scheme, f"{scheme}s") or not parts.hostname or parts.port == 0:
        raise InvalidArgumentError(f"write an address that starts with {scheme}s://")
    if parts.username is not None:
        raise InvalidArgumentError(
            f"take the login out of the address, and use `{'user' if scheme == 'imap' else 'headers'}`"
        )


def _validate_expressions(location: _Location, config: TriggerSpec | TriggerSource) -> None:
    if config.key:
        _validate_field((*location, "key"), expressions.compile_key, config.key)
    if config.filter:
        _validate_field((*location, "filter"), expressions.compile_filter, config.filter)


def _validate_field(location: _Location, validate: Callable[[str], Any], value: str) -> Any:
    """Return `validate(value)`, and report its ValueError at `location`."""
    try:
        return validate(value)
    except ValueError as error:
        raise _FieldError(location, truncate_to_line(error).rstrip(".")) from None


def _find_line_number(text: bytes, location: _Location) -> int:
    """Return the line number of the innermost part of `location` that exists in `text`."""
    node = yaml.compose(text, yaml.SafeLoader)
    line_index = 0
    with suppress(StopIteration):
        for part in location:
            if isinstance(node, yaml.SequenceNode) and isinstance(part, int):
                node = start = node.value[part]
            elif isinstance(node, yaml.MappingNode) and isinstance(part, str):
                start, node = next(pair for pair in node.value if normalize_key(pair[0].value) == normalize_key(part))
            else:
                continue
            line_index = start.start_mark.line
    return line_index + 1
