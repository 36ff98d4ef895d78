"""User operations on triggers. A trigger belongs to one Trillian, and is paused, archived and deleted with it."""

from trillian_actors.exceptions import NotFoundError, truncate_to_line
from trillian_actors.features import access
from trillian_actors.features.budgets.limits import EffectiveLimits
from trillian_actors.features.triggers import schedules
from trillian_actors.records.access import Caller, Role
from trillian_actors.records.base import generate_id
from trillian_actors.records.processes import TrillianRecord
from trillian_actors.records.triggers import Retry, TriggerRecord, TriggerSpec
from trillian_actors.store import Db


def parse_trigger_file(db: Db, user: Caller, trillian: TrillianRecord, text: bytes, origin: str) -> TriggerSpec:
    """Parse the trigger file `text`, and check that `user` may apply it."""
    from tzlocal import get_localzone_name

    from trillian_actors.features.triggers import parser as trigger_parser  # deferred, because it imports Jinja

    spec = trigger_parser.parse_trigger(
        text, origin, lambda: EffectiveLimits.load(db, trillian).trillian_limits.time_zone or get_localzone_name()
    )
    require_trigger_role(db, user, trillian, spec)
    return spec


def require_trigger_role(db: Db, user: Caller, trillian: TrillianRecord, spec: TriggerSpec) -> None:
    """Require the writer role, or admin if `spec` uses a secret: sending a secret to a URL discloses it."""
    uses_secret = "${secret" in spec.model_dump_json(include={"sources"}).lower()
    access.require_role(db, user, trillian.project, Role.ADMIN if uses_secret else Role.WRITER)


def build_trigger_record(db: Db, trillian: TrillianRecord, spec: TriggerSpec) -> TriggerRecord:
    """Return the record that applying `spec` would store. Unchanged sources keep their checkpoints."""
    now = db.now()
    project = trillian.control_address.project
    existing = db.triggers.get_by_name(trillian.id, spec.name)
    trigger = existing or TriggerRecord(
        id=generate_id(),
        trillian=trillian.id,
        tenant=trillian.tenant,
        project=project,
        name=spec.name,
        spec=spec,
        created=now,
    )
    if not existing or (existing.spec.every, existing.spec.cron, existing.spec.timezone) != (
        spec.every,
        spec.cron,
        spec.timezone,
    ):
        trigger.run_at = schedules.compute_next_run(spec, now)
    healthy_source_ids = (
        {source.id for source in existing.spec.polled_sources} - set(existing.retries) if existing else set()
    )
    trigger.retries = {
        source.id: Retry(at=now) for source in spec.polled_sources if source.id not in healthy_source_ids
    }
    trigger.release_at = now if trigger.pending_item_count and (trigger.release_at or not spec.digest) else None
    trigger.spec = spec
    return trigger


def apply_trigger(db: Db, trillian: TrillianRecord, spec: TriggerSpec) -> TriggerRecord:
    db.trillians.increment_counter(
        trillian.id, "version"
    ).require_active()  # the write makes a concurrent close conflict
    trigger = _save_trigger(db, build_trigger_record(db, trillian, spec))
    db.seen.delete_except_sources(trigger.id, [source.id for source in spec.polled_sources])
    return trigger


def get_trigger_by_name(db: Db, trillian: str, name: str) -> TriggerRecord:
    if trigger := db.triggers.get_by_name(
        trillian, truncate_to_line(name, 80).lower().encode(errors="replace").decode()
    ):
        return trigger
    raise NotFoundError(f"There is no trigger {truncate_to_line(name, 80)!r}. `trillian trigger list` names yours.")


def set_paused(db: Db, trigger: TriggerRecord, paused: bool) -> TriggerRecord:
    trigger.paused = paused
    return _save_trigger(db, trigger)


def set_archived(db: Db, trillian: str, archived: bool) -> None:
    updated_triggers = [
        trigger.model_copy(update={"archived": archived, "version": trigger.version + 1})
        for trigger in db.triggers.list_by_trillian(trillian)
    ]
    db.triggers.replace_all(updated_triggers)


def delete_trigger(db: Db, trigger: TriggerRecord) -> TriggerRecord:
    """Delete `trigger` and its pending items. Its tasks continue and keep their items."""
    db.triggers.remove(trigger.id)
    db.seen.delete_except_sources(trigger.id, [])
    db.items.delete_unassigned(trigger.id)
    return trigger


def _save_trigger(db: Db, trigger: TriggerRecord) -> TriggerRecord:
    trigger.version += 1
    trigger.record_write(db.now())
    db.triggers.upsert(trigger)
    return trigger
