"""Runs the due triggers of the projects whose home is this node."""

import asyncio
import logging
import time
from collections.abc import Iterable
from functools import partial
from itertools import accumulate

from trillian_actors.features.projects.node_context import NodeContext
from trillian_actors.features.triggers import polling, task_creation
from trillian_actors.records.triggers import TriggerRecord

TICK_SECONDS = 0.25
BATCH_BYTES = 4_000_000
RECORD_BYTES = 1000
RELEASE_BYTES = 100_000
MAX_CONCURRENT_POLLS = 64
MAX_POLLS_PER_TENANT = 32  # so that one tenant's hanging sources cannot block the other tenants
RETRY_DELAY_SECONDS = 5

log = logging.getLogger(__name__)


async def run(node_context: NodeContext) -> None:
    active_polls: dict[str, asyncio.Task[None]] = {}
    node_semaphore = asyncio.Semaphore(MAX_CONCURRENT_POLLS)
    tenant_semaphores = dict[str, asyncio.Semaphore]()

    async def poll_trigger(trigger: TriggerRecord) -> None:
        try:
            async with (
                tenant_semaphores.setdefault(trigger.tenant, asyncio.Semaphore(MAX_POLLS_PER_TENANT)),
                node_semaphore,
            ):
                await polling.poll_trigger(node_context, trigger)
        except Exception:
            log.exception("The poll of trigger %s was not recorded, so it is repeated.", trigger.name)
            await asyncio.sleep(RETRY_DELAY_SECONDS)
        finally:
            del active_polls[trigger.id]

    while True:
        for trigger in await asyncio.to_thread(_process_due_triggers, node_context, list(active_polls)):
            active_polls[trigger.id] = asyncio.create_task(poll_trigger(trigger))
        await asyncio.sleep(TICK_SECONDS - time.time() % TICK_SECONDS)


async def run_due_triggers(node_context: NodeContext) -> None:
    """Run every due trigger once, and wait for the polls to finish."""
    await asyncio.gather(
        *(polling.poll_trigger(node_context, trigger) for trigger in _process_due_triggers(node_context, []))
    )


def _process_due_triggers(node_context: NodeContext, active_poll_ids: list[str]) -> list[TriggerRecord]:
    """Fire the due triggers that need no polling, and return those that must be polled."""
    now = node_context.store.db.now()
    due_triggers = node_context.store.db.triggers.list_due(now, active_poll_ids)
    projects = node_context.filter_local_projects(trigger.project for trigger in due_triggers)
    local_triggers = [trigger for trigger in due_triggers if trigger.project in projects]
    if skewed_triggers := [trigger for trigger in local_triggers if task_creation.is_ahead_of_clock(trigger, now)]:
        for ids in _split_into_batches(skewed_triggers):
            node_context.store.transaction(partial(task_creation.correct_times, ids=ids))
        return _process_due_triggers(node_context, active_poll_ids)
    polled = {
        trigger.id: trigger
        for trigger in local_triggers
        if trigger.spec.polled_sources and (trigger.due or now + 1) <= now
    }
    for ids in _split_into_batches([trigger for trigger in local_triggers if trigger.id not in polled]):
        node_context.store.transaction(partial(task_creation.fire_due_triggers, ids=ids))
    return list(polled.values())


def _split_into_batches(triggers: list[TriggerRecord]) -> Iterable[list[str]]:
    """Split the ids of `triggers` into batches of about `BATCH_BYTES`, one per transaction.

    Batches are large because the actors that one batch starts compete with the next batch for the CPU.
    """
    sizes = accumulate(
        RECORD_BYTES + len(trigger.spec.task) + (RELEASE_BYTES if trigger.pending_item_count else 0)
        for trigger in triggers
    )
    batches: dict[int, list[str]] = {}
    for trigger, size in zip(triggers, sizes, strict=True):
        batches.setdefault(size // BATCH_BYTES, []).append(trigger.id)
    return batches.values()
