"""The verb registry. A new built-in module needs one entry in `VERB_MODULES`; other packages use the entry point."""

import logging
from functools import cache
from importlib.metadata import entry_points

from trillian_actors.commands import (
    basics,
    budgets,
    guards,
    promises,
    sampling,
    scheduling,
    scratchpad,
    skills,
    trillians,
)
from trillian_actors.commands.definition import Verb

ENTRY_POINT_GROUP = "trillian.commands"
VERB_MODULES = (trillians, budgets, basics, sampling, scratchpad, guards, skills, scheduling, promises)
BUILT_IN_VERBS = {
    verb.name: verb for module in VERB_MODULES for verb in vars(module).values() if isinstance(verb, Verb)
}

log = logging.getLogger(__name__)


def find_verb(name: str) -> Verb | None:
    return BUILT_IN_VERBS.get(name) or load_verbs().get(name)


def has_verb(name: str) -> bool:
    return find_verb(name) is not None


@cache
def load_verbs() -> dict[str, Verb]:
    """Return all verbs by name. An entry point that fails to load is skipped, and none can replace a built-in verb."""
    verbs_by_name = dict(BUILT_IN_VERBS)
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            verb = entry_point.load()
            verbs_by_name.setdefault(verb.name.lower(), verb)
        except Exception as error:
            log.warning("The command %s does not load: %s", entry_point.value, error)
    return verbs_by_name
