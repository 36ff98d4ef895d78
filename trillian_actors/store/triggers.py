"""The `triggers`, `seen` and `items` collections."""

from collections.abc import Collection, Iterable
from typing import Any

from pymongo import IndexModel, ReplaceOne

from trillian_actors.records.base import build_key
from trillian_actors.records.triggers import CLOCK_TOLERANCE_SECONDS, Item, SourceCheckpoint, TriggerRecord
from trillian_actors.store.table import Table, build_child_key_range, build_update


class TriggerTable(Table[TriggerRecord]):
    name = "triggers"
    record = TriggerRecord
    indexes = [
        IndexModel([("trillian", 1), ("name", 1)], unique=True),
        IndexModel([("tenant", 1), ("created", 1)]),
        IndexModel("due", sparse=True),
        IndexModel("release_due", sparse=True),
        IndexModel("latest_write", sparse=True),
    ]

    def _serialize(self, record: TriggerRecord) -> dict[str, Any]:
        """Add the indexed fields `due` and `release_due`, which an inactive trigger lacks."""
        times = {"due": record.due, "release_due": record.release_at if record.is_active else None}
        return super()._serialize(record) | {"version": record.version} | {name: at for name, at in times.items() if at}

    def list_by_trillian(self, trillian: str) -> list[TriggerRecord]:
        return self._find({"trillian": trillian}, "name")

    def list_by_tenant(self, tenant: str) -> list[TriggerRecord]:
        return self._find({"tenant": tenant}, "created")

    def get_by_name(self, trillian: str, name: str) -> TriggerRecord | None:
        return self._find_one({"trillian": trillian, "name": name})

    def list_by_ids(self, ids: Iterable[str]) -> list[TriggerRecord]:
        return self._find({"_id": {"$in": list(ids)}})

    def list_due(self, now: float, excluded_ids: Collection[str] = ()) -> list[TriggerRecord]:
        """Return the triggers that are due, have items to release, or were written before the clock was set back."""
        conditions = [
            {"due": {"$lte": now}},
            {"release_due": {"$lte": now}},
            {"latest_write": {"$gt": now + CLOCK_TOLERANCE_SECONDS}},
        ]
        return list(self._iterate({"$or": conditions, "_id": {"$nin": list(excluded_ids)}}))

    def has_active_trigger(self) -> bool:
        query = {"$or": [{"due": {"$gt": 0}}, {"release_due": {"$gt": 0}}]}
        return self._collection.find_one(query, {"_id": 1}) is not None

    def replace_all(self, records: list[TriggerRecord]) -> None:
        if records:
            writes = [ReplaceOne({"_id": record.id}, self._serialize(record)) for record in records]
            self._collection.bulk_write(writes, session=self._session)

    def reschedule(self, record: TriggerRecord) -> None:
        """Store the schedule after a poll without new items, unless the trigger has changed since it was read."""
        update = build_update(run_at=record.run_at, due=record.due, latest_write=record.latest_write)
        update["$inc"] = {"version": 1}
        self._update({"_id": record.id, "version": record.version}, update)


class SourceCheckpointTable(Table[SourceCheckpoint]):
    name = "seen"
    record = SourceCheckpoint
    indexes = [IndexModel("trillian")]

    def delete_except_sources(self, trigger: str, sources: Iterable[str]) -> None:
        retained_ids = [build_key(trigger, source) for source in sources]
        self._delete({"_id": {**build_child_key_range(trigger), "$nin": retained_ids}})


class ItemTable(Table[Item]):
    name = "items"
    record = Item
    indexes = [
        IndexModel([("trigger", 1), ("number", 1)]),
        IndexModel("task", sparse=True),
        IndexModel("trillian"),
        IndexModel("at"),
    ]

    def iter_from_number(self, trigger: str, number: int, limit: int) -> Iterable[Item]:
        return self._iterate({"trigger": trigger, "number": {"$gte": number}}, "number", limit=limit, batch_size=50)

    def list_by_task(self, task: str) -> list[Item]:
        return self._find({"task": task}, "number")

    def assign_to_task(self, task: str, items: list[Item], now: float) -> None:
        self._update({"_id": {"$in": [item.id for item in items]}}, build_update(task=task, at=now))

    def delete_unassigned(self, trigger: str) -> None:
        self._delete({"trigger": trigger, "task": None})

    def delete_before(self, cutoff: float, open_tasks: list[str]) -> None:
        self._delete({"at": {"$lt": cutoff}, "task": {"$nin": [None, *open_tasks]}})
