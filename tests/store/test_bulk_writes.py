"""The number of database writes does not grow with the number of records."""

from unittest.mock import patch

from pymongo.collection import Collection

from helpers.common import dump_database, submit_and_run_task
from trillian_actors.cli.chat import ChatDisplay
from trillian_actors.features.messaging import messages


def patch_with_spy(method_name):
    return patch.object(Collection, method_name, autospec=True, side_effect=getattr(Collection, method_name))


def test_delete_many_workers_uses_bulk_writes(simulation, trillian):
    [worker] = simulation.store.db.processes.list_by_tasks([submit_and_run_task(simulation, trillian).id])
    step = simulation.store.db.steps.get_by_number(worker.id, 0)
    worker_ids = [f"copy-{index}" for index in range(600)]
    simulation.store.db.processes.add_all([worker.model_copy(update={"id": worker_id}) for worker_id in worker_ids])
    simulation.store.db.steps.add_all([step.model_copy(update={"process": worker_id}) for worker_id in worker_ids])
    with patch_with_spy("delete_many") as delete_many:
        trillian.delete()
        simulation.settle()
    assert delete_many.call_count < 50
    assert "copy-" not in dump_database(simulation)


def test_chat_resume_marks_unseen_messages_in_one_write(simulation, trillian, capsys):
    simulation.store.transaction(
        lambda db: [messages.post_chat_message(db, trillian.session_id, f"Line {index}") for index in range(20)]
    )
    with patch_with_spy("update_one") as update_one:
        ChatDisplay(trillian).show_unseen_messages()
    assert update_one.call_count == 1
    assert trillian.get_last_seen_number() == 21
    assert "Line 19" in capsys.readouterr().out
