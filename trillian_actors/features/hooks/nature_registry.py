"""Finds Natures by their ids."""

import logging
import re
from collections.abc import Iterable
from functools import cached_property
from importlib.metadata import entry_points
from typing import Protocol

from trillian_actors.exceptions import ConfigurationError, truncate_to_line
from trillian_actors.nature import Nature

ENTRY_POINT_GROUP = "trillian.natures"
FALLBACK_NATURE_ID = "void"

log = logging.getLogger(__name__)


class NatureRegistry(Protocol):
    def get_nature(self, id: str) -> type[Nature]:
        """Return the Nature with that `id`, or void if none is installed."""


class LocalNatureRegistry:
    def __init__(self, natures: Iterable[type[Nature]] = ()) -> None:
        self._extra_natures = list(natures)

    def get_nature(self, id: str) -> type[Nature]:
        if id not in self.natures:
            log.warning("Nature %r is not installed; using %s instead.", id, FALLBACK_NATURE_ID)
        return self.natures.get(id, self.natures[FALLBACK_NATURE_ID])

    @cached_property
    def natures(self) -> dict[str, type[Nature]]:
        return load_natures(self._extra_natures)


def load_natures(extra_natures: Iterable[type[Nature]] = ()) -> dict[str, type[Nature]]:
    """Return the Natures of the entry points and `extra_natures`, by id."""
    loaded_natures = []
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            loaded_natures.append(entry_point.load())
        except Exception as error:
            raise ConfigurationError(
                f"Nature {entry_point.value} does not load: {truncate_to_line(error)}. Fix or uninstall it."
            ) from error
    natures: dict[str, type[Nature]] = {}
    for nature in (*loaded_natures, *extra_natures):
        id = getattr(nature, "id", "")
        # The id is a part of account and recipe names, which must stay unambiguous.
        if not isinstance(id, str) or not re.fullmatch("[a-z0-9]+", id) or id in ("user", "worker"):
            raise ConfigurationError(
                f"{nature} has the id {id!r}. Use only a-z and 0-9, and neither 'user' nor 'worker'."
            )
        if natures.setdefault(id, nature) is not nature:
            raise ConfigurationError(f"{nature} and {natures[id]} share the id {id!r}. Rename or uninstall one.")
    return natures
