"""Parses user-written YAML, and validates it as a record."""

from functools import cache
from itertools import chain, islice
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from trillian_actors.exceptions import ConfigurationError, format_validation_error, truncate_to_line

MAX_VALUES = 10_000
MAX_DEPTH = 20


class _Loader(yaml.SafeLoader):
    """A loader that rejects duplicate keys, of which PyYAML would keep the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{truncate_to_line(key.value, 80)} is given twice", problem_mark=key.start_mark
                )
            seen.add(key.value)
        return node


def parse_yaml(text: str | bytes, source: str) -> dict[Any, Any]:
    """Parse a YAML mapping. Keys without a value are omitted, as if their lines were commented out.

    Args:
        text: The YAML document.
        source: The name of the document, for error messages.

    Raises:
        ConfigurationError: If `text` is malformed, too large or not a mapping.
    """
    try:
        data = yaml.load(text, _Loader) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = (
            "Put a value that starts with {{ in quotes" if "unhashable" in str(error.problem) else "Correct the YAML"
        )
        raise ConfigurationError(f"{source}, line {line}: {error.problem}. {remedy}.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise ConfigurationError(
            f"{source}: {truncate_to_line(error)}. Correct the YAML and save it as UTF-8."
        ) from None
    if not isinstance(data, dict):
        raise ConfigurationError(f"{source} holds no keys. Write lines of the form 'key: value'.")
    check_data_size(data, source)
    return {key: value for key, value in data.items() if value is not None}


def check_data_size(data: object, source: str) -> None:
    """Raise ConfigurationError if `data` is too large or deep. YAML aliases can expand without bound."""
    level = [data]
    count = 0
    for _ in range(MAX_DEPTH):
        nested = (node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list))
        level = list(islice(chain.from_iterable(nested), MAX_VALUES + 1))
        count += len(level)
    if level or count > MAX_VALUES:
        raise ConfigurationError(
            f"{source} has over {MAX_VALUES:,} values or {MAX_DEPTH} levels. Correct any aliases, or shorten it."
        )


def normalize_key(key: object) -> str:
    return str(key).lower().replace("_", "").replace("-", "")


def normalize_keys(record: type[BaseModel], data: dict[Any, Any], source: str = "Settings") -> dict[Any, Any]:
    """Rename the keys of `data` to the fields of `record`, ignoring case, hyphens and underscores."""
    field_names = _get_field_names(record)
    keys = [field_names.get(normalize_key(key), key) for key in data]
    if len(set(keys)) < len(keys):
        duplicates = [key for key in field_names.values() if keys.count(key) > 1]
        raise ConfigurationError(f"{source}: {duplicates[0]} is given twice, in different spellings. Remove one.")
    return dict(zip(keys, data.values(), strict=True))


@cache
def _get_field_names(record: type[BaseModel]) -> dict[str, str]:
    return {normalize_key(name): field.alias or name for name, field in record.model_fields.items()}


def validate_record[R: BaseModel](record: type[R], data: dict[Any, Any], source: str) -> R:
    """Validate `data` as an instance of `record`. Keys match regardless of case, hyphens and underscores.

    Args:
        record: The pydantic model class.
        data: The parsed mapping.
        source: The name of the document, for error messages.

    Raises:
        ConfigurationError: If a key is missing, duplicated or invalid.
    """
    try:
        return record.model_validate(normalize_keys(record, data, source))
    except ValidationError as error:
        missing_flags = {detail["type"] == "missing" for detail in error.errors()}
        if all(missing_flags):
            remedy = "Add"
        elif any(missing_flags):
            remedy = "Add or correct"
        else:
            remedy = "Correct or remove"
        raise ConfigurationError(
            f"{source}: {format_validation_error(error).rstrip('.')}. {remedy} that key."
        ) from None
