"""Calls a Nature's hooks, directly or through the outbox, and isolates the runtime from their errors."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from numbers import Real

from trillian_actors.exceptions import NotFoundError
from trillian_actors.features.hooks.context import HookContext
from trillian_actors.features.hooks.model_queries import StructuredModelClient, TrillianStoppedError, is_stopped
from trillian_actors.features.hooks.nature_registry import NatureRegistry
from trillian_actors.nature import Nature
from trillian_actors.records.base import generate_id
from trillian_actors.records.budgets import NEVER, BudgetExceededError
from trillian_actors.records.events import BUILTIN_ACTIONS, OutboxEntry
from trillian_actors.records.processes import TrillianRecord
from trillian_actors.store import Db

LEASE_SECONDS = 300
MAX_ATTEMPTS = 3
_ACCEPTED_TYPES: dict[type, type] = {float: Real, dict: Mapping}

log = logging.getLogger(__name__)


def call_hook_safely[T](hook: Callable[..., T], *arguments: object, default: T) -> T:
    """Return the result of `hook`, or `default` if it raises or returns a type other than that of `default`."""
    try:
        value = hook(*arguments)
    except Exception:
        log.exception("The Nature's hook %s failed.", hook.__name__)
        return default
    if isinstance(value, _ACCEPTED_TYPES.get(type(default), type(default))):
        return value
    if value is not None:
        log.warning("The Nature's hook %s returned a %s, which is ignored.", hook.__name__, type(value).__name__)
    return default


def has_hook(nature: Nature, hook: str) -> bool:
    """Return whether `nature` overrides `hook`. Callers skip the work for a hook that is not overridden."""
    return getattr(type(nature), hook) is not getattr(Nature, hook)


def enqueue_hook(db: Db, trillian: TrillianRecord, nature: Nature, hook: str, **arguments: str) -> None:
    """Add a call of `hook` to the outbox, in the transaction of the event that causes it."""
    if has_hook(nature, hook):
        enqueue_action(db, trillian, hook, db.now(), **arguments)


def enqueue_action(db: Db, trillian: TrillianRecord, action: str, due: float, **arguments: str) -> str:
    entry = OutboxEntry.from_trillian(trillian, generate_id(), action, due, **arguments)
    db.outbox.add(entry)
    return entry.id


def lease_entry(db: Db, entry: OutboxEntry) -> bool:
    """Lease `entry` for one attempt. A hook is dropped after `MAX_ATTEMPTS`; the runtime's own actions never are."""
    if entry.attempts >= MAX_ATTEMPTS and entry.action not in BUILTIN_ACTIONS:
        log.warning("Giving up on the hook %s of %s.", entry.action, entry.account)
        db.outbox.remove(entry.id)
        return False
    return db.outbox.acquire_lease(entry, db.now() + LEASE_SECONDS)


def run_hook(model_client: StructuredModelClient, registry: NatureRegistry, entry: OutboxEntry) -> None:
    """Call the hook of `entry`. After an unexpected error the entry stays, and is retried when its lease expires."""
    store = model_client.store
    trillian = store.db.trillians.get(entry.trillian) or _create_placeholder_record(entry)
    hook = getattr(registry.get_nature(entry.nature)(), entry.action)
    try:
        hook(HookContext(store, trillian, trillian.params, model_client), **entry.arguments)
    except BudgetExceededError as error:  # waiting for a budget does not count as a failed attempt
        store.db.outbox.reschedule(entry, error.until)
        return
    except TrillianStoppedError:
        store.transaction(lambda db: _suspend_entry(db, entry))
        return
    except NotFoundError as error:
        log.info("The hook %s of %s has nothing left to do: %s", entry.action, entry.account, error)
    except Exception:
        log.exception("The hook %s of %s failed.", entry.action, entry.account)
        return
    store.transaction(lambda db: db.outbox.remove(entry.id))


def resume_suspended(db: Db, trillian: str) -> None:
    """Resume the outbox entries that a stop, an archive or a restore has suspended."""
    db.trillians.increment_counter(trillian, "version")  # conflicts with a concurrent `_suspend_entry`
    db.outbox.resume_suspended(trillian)


def _suspend_entry(db: Db, entry: OutboxEntry) -> None:
    with suppress(NotFoundError):
        trillian = db.trillians.increment_counter(entry.trillian, "version")
        db.outbox.reschedule(entry, db.now() + (NEVER if is_stopped(db, trillian) else 0))


def _create_placeholder_record(entry: OutboxEntry) -> TrillianRecord:
    """Return a placeholder record for a hook that runs after its Trillian was deleted."""
    empty_fields = dict.fromkeys(("account_session", "owner", "name", "recipe", "control", "loop"), "")
    identity_fields = entry.model_dump(include={"tenant", "project", "account", "nature"})
    return TrillianRecord.model_validate(empty_fields | identity_fields | {"id": entry.trillian, "created": 0})
