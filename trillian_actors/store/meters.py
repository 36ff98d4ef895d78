"""The `meters` collection."""

from functools import cached_property
from typing import Any

from pymongo import IndexModel, ReturnDocument, WriteConcern
from pymongo.collection import Collection

from trillian_actors.records.budgets import Amount, BudgetLimit, Meter, Reservation, Settlement
from trillian_actors.store.table import Table

MAX_OTHER_DAYS = 14


class MeterTable(Table[Meter]):
    """Meters are updated atomically outside transactions, so that calls that share a meter never conflict."""

    name = "meters"
    record = Meter
    indexes = [IndexModel([("trillian", 1), ("tenant", 1)])]

    def list_shared(self, tenant: str) -> list[Meter]:
        return self._find({"trillian": None, "tenant": tenant})

    def open_day(self, budget_limit: BudgetLimit, tenant: str, trillian: str, initial: Amount | None = None) -> None:
        """Create the meter with `initial` used, or move it to `budget_limit.day`. Only one concurrent caller does.

        A date that the meter was on before resumes with the amount it had used, so each date has one budget.
        """
        fields = {"day": budget_limit.day, "used": (initial or Amount()).model_dump(), "holds": {}}
        owner = {"tenant": tenant} | ({} if budget_limit.is_shared else {"trillian": trillian})
        self._collection.update_one({"_id": budget_limit.meter}, {"$setOnInsert": fields | owner}, upsert=True)
        while (meter := self.get(budget_limit.meter)) and meter.day not in budget_limit.current_days:
            used = meter.other_days.pop(budget_limit.day, Amount())
            days = [*meter.other_days.items(), (meter.day, meter.used)][-MAX_OTHER_DAYS:]
            other_days = {day: amount.model_dump() for day, amount in days}
            unchanged = {"_id": meter.id, "day": meter.day} | _build_used_fields(meter.used)
            self._update(unchanged, {"$set": fields | {"used": used.model_dump(), "other_days": other_days}})

    def add_used(self, meter: str, amount: Amount) -> None:
        """Count a cost that had no reservation. Does nothing if the meter does not exist."""
        self._update({"_id": meter}, {"$inc": _build_used_fields(amount)})

    def reserve(
        self, budget_limit: BudgetLimit, id: str, reservation: Reservation, settlement: Settlement | None
    ) -> Meter | None:
        """Add `reservation` if it fits the limit, and apply an earlier call's `settlement` in the same write.

        Returns:
            The updated meter, or None if nothing was written.
        """
        increase = reservation.amount - settlement.refund if settlement else reservation.amount
        query = {"_id": budget_limit.meter, "day": {"$in": budget_limit.current_days}}
        query |= {f"used.{unit}": {"$lte": max_used} for unit, max_used in budget_limit.limit - increase}
        update = {
            "$inc": _build_used_fields(increase),
            "$set": {f"holds.{id}": reservation.model_dump(exclude_none=True)},
        }
        if settlement:
            query[f"holds.{settlement.hold}"] = {"$exists": True}
            update["$unset"] = {f"holds.{settlement.hold}": ""}
        stored = self._durable_collection.find_one_and_update(query, update, return_document=ReturnDocument.AFTER)
        return self.read(stored) if stored else None

    def settle(self, meter: str, settlement: Settlement) -> None:
        """Remove a reservation and refund its unused amount. This is idempotent."""
        field_path = f"holds.{settlement.hold}"
        self._update(
            {"_id": meter, field_path: {"$exists": True}},
            {"$inc": _build_used_fields(Amount() - settlement.refund), "$unset": {field_path: ""}},
        )

    @cached_property
    def _durable_collection(self) -> Collection[Any]:
        """The collection with journaled majority writes: a lost reservation would leave a call uncounted."""
        return self._collection.with_options(write_concern=WriteConcern(w="majority", j=True))


def _build_used_fields(amount: Amount) -> dict[str, Any]:
    return {f"used.{unit}": value for unit, value in amount}
