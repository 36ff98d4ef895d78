"""The `notes` collection, keyed by process/title."""

from trillian_actors.records.processes import Note
from trillian_actors.store.table import Table, build_child_key_range


class NoteTable(Table[Note]):
    name = "notes"
    record = Note

    def list_by_process(self, process: str) -> list[Note]:
        return self._find({"_id": build_child_key_range(process)}, "created")

    def delete_by_processes(self, *processes: str) -> None:
        self._delete({"$or": [{"_id": build_child_key_range(process)} for process in processes]})
