"""Chooses a name, a gender and a working style at creation, from a pool that a project or tenant can override."""

import logging
import random
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints

from trillian_actors.nature import ConfigurationError, Context, parse_yaml, validate_record

POOL_DOCUMENT = "_vance/trillian/adam-characters.yaml"

ShortText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=64)]
Description = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]

log = logging.getLogger(__name__)


def _to_lowercase_keys(value: Any) -> Any:
    return {str(key).lower(): item for key, item in value.items()} if isinstance(value, dict) else value


class Person(BaseModel, defer_build=True):
    name: ShortText
    gender: ShortText  # explicit, because inferring it from the name would often be wrong


class Pool(BaseModel, defer_build=True):
    names: list[Annotated[Person, BeforeValidator(_to_lowercase_keys)]] = Field(min_length=1)
    characters: list[Description] = Field(min_length=1)


def choose_character(trillian: Context) -> dict[str, str]:
    for text in trillian.configuration(POOL_DOCUMENT):
        try:
            pool = validate_record(Pool, parse_yaml(text, POOL_DOCUMENT), POOL_DOCUMENT)
        except ConfigurationError as error:
            log.warning("%s It is skipped.", error)
        else:
            return random.choice(pool.names).model_dump() | {"character": random.choice(pool.characters)}
    return {}
