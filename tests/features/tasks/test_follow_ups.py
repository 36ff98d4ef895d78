"""Follow-ups and corrections, and when a task may be completed."""

import pytest

from helpers.common import DONE, list_chat_texts, submit_and_run_task
from trillian_actors.testing import Reply, call, in_order, script


def write_file(path, content):
    return in_order(call("file_write", path=path, content=content), call("trillian_done", summary=f"Wrote {path}."))


def test_follow_up_inherits_changes_and_accept_applies_both(simulation, trillian, tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    (directory / "readme").write_text("hello")
    simulation.script.worker = write_file("first", "1")
    previous_task = trillian.submit("Write the first", dir=directory)
    simulation.settle()
    simulation.script.worker = in_order(call("file_edit", path="first", oldText="1", newText="2"), DONE)
    follow_up = previous_task.continue_with("Raise it")
    simulation.settle()
    follow_up.refresh().files.accept()
    assert (directory / "first").read_text() == "2"
    assert "Request: Write the first\nResult (done): Wrote first." in simulation.script.of("worker")[-1].goal


def test_follow_up_same_key_gives_same_task(simulation, trillian):
    previous_task = submit_and_run_task(simulation, trillian)
    assert previous_task.continue_with("More", key="k").id == previous_task.continue_with("More", key="k").id


def test_follow_up_from_chat_names_earlier_task_and_project(simulation, trillian):
    previous_task = submit_and_run_task(simulation, trillian)
    enqueue = call("task_enqueue", description="Save note beta", continues=previous_task.id, endTurn=True)
    simulation.script.control = lambda request: enqueue if request.said else Reply("Done.")
    trillian.tell("And beta")
    simulation.settle()
    [request] = simulation.script.of("loop")[2].events
    assert request.attributes["continues"] == previous_task.id
    assert request.attributes["projectId"] == "default"


def test_correction_during_last_model_call_reaches_worker(simulation, trillian):
    task = trillian.submit("Paint it red")

    def reply_as_worker(request):
        if not request.replies:
            task.continue_with("Blue, not red")
        return call("trillian_done", summary="blue" if "Blue, not red" in str(request.said) else "red")

    simulation.script.worker = reply_as_worker
    simulation.settle()
    assert task.refresh().result == "blue"
    assert len(trillian.tasks()) == 1


def test_correction_before_worker_starts_joins_goal(simulation, trillian):
    trillian.submit("Paint it red").continue_with("Blue, not red")
    simulation.settle()
    assert "Blue, not red" in simulation.script.of("worker")[0].goal


def test_correction_during_completion_is_read_first(simulation, trillian):
    task = trillian.submit("Save note alpha")

    def reply_as_loop(request):
        if [event.type for event in request.events] == ["done"]:
            task.continue_with("And beta")
        return script.loop(request)

    simulation.script.loop = reply_as_loop
    simulation.settle()
    assert "And beta" in [event.body for request in simulation.script.of("loop") for event in request.events]


def test_continue_with_on_question_answers_it(simulation, trillian):
    simulation.script.worker = in_order(call("trillian_ask", question="Which?"), DONE)
    task = submit_and_run_task(simulation, trillian).continue_with("That one")
    simulation.settle()
    assert task.refresh().status == "done"


@pytest.mark.parametrize(("options", "error"), [({}, "has yet to report"), ({"wait": True}, "not supported")])
def test_task_complete_before_report_is_refused(simulation, trillian, options, error):
    task = trillian.submit("Save note alpha")
    spawn = call("process_spawn", name="w", task="Save note alpha", taskId=task.id, **options)
    reply = spawn + call("task_complete", taskId=task.id, result="Saved.")
    simulation.script.loop = lambda request: script.loop(request) if request.replies else reply
    simulation.settle()
    assert error in str(simulation.script.of("loop")[1].results)
    assert task.refresh().result != "Saved."


def test_partial_outcome_is_marked_in_result(simulation, trillian):
    simulation.script.worker = lambda _: call("trillian_done", summary="Two of three.", outcome="partial")
    assert submit_and_run_task(simulation, trillian).result == "Partly done. Two of three."


def test_task_with_files_posts_fetch_hint(simulation, trillian):
    simulation.script.worker = write_file("report.csv", "a,b")
    task = submit_and_run_task(simulation, trillian)
    assert f"`trillian fetch {task.id}`" in list_chat_texts(trillian)[-1]


@pytest.mark.parametrize("final_reply", [DONE, Reply("Sorted.")], ids=["trillian_done", "text"])
def test_worker_with_running_job_cannot_finish(simulation, trillian, sandbox, final_reply):
    simulation.script.worker = in_order(call("exec_run", command="sleep 600 > data.csv", waitMs=0), final_reply)
    assert submit_and_run_task(simulation, trillian).status == "failed"
    assert "cannot finish while job" in str(simulation.script.of("worker")[-1].messages)


def test_correction_same_key_after_end_starts_nothing(simulation, trillian):
    task = trillian.submit("Paint it red")
    task.continue_with("Blue", key="k")
    simulation.settle()
    assert task.continue_with("Blue", key="k").id == task.id


@pytest.mark.parametrize("status", [200, 429])
def test_correction_survives_compaction_and_its_failure(simulation, status):
    trillian = simulation.client.create(params={"contextTokens": 8000})
    task = trillian.submit("Save note alpha steps=60")
    simulation.script.summary = lambda _: Reply("Notes were written.", status=status)

    def reply_as_worker(request):
        if len(simulation.script.of("worker")) == 2:
            task.continue_with("Blue, not red")
        return script.worker(request)

    simulation.script.worker = reply_as_worker
    simulation.settle()
    assert "Blue, not red" in simulation.script.of("worker")[-1].system
