"""The base class of all records, and the helpers that build their ids."""

import secrets

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """The base class of all records.

    Times are seconds since the Unix epoch. Validators are built on first use, which reduces an actor's memory.
    """

    model_config = ConfigDict(defer_build=True)


def generate_id() -> str:
    return secrets.token_hex(6)


def build_key(*parts: str) -> str:
    """Join `parts` into a hierarchical id, such as tenant/project."""
    return "/".join(parts)
