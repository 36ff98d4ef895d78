"""Tests that long conversations and large texts fit the context window."""

import re
from collections import Counter

import pytest

from helpers.common import DONE, count_chat_occurrences, submit_and_run_task
from trillian_actors.testing import Reply, call, script

CONTEXT_TOKENS = 8000


@pytest.fixture
def trillian(simulation):
    yield simulation.client.create(params={"contextTokens": CONTEXT_TOKENS})
    assert max(request.size for request in simulation.script.requests) <= CONTEXT_TOKENS * 4


@pytest.mark.parametrize(
    "summary",
    [
        lambda _: Reply("All is finished."),
        lambda _: Reply(status=500),
        lambda _: Reply(""),
        lambda _: Reply("word " * 50_000),
    ],
    ids=["forgetful", "failing", "empty", "endless"],
)
def test_compaction_many_tasks_run_once_and_open_task_is_retained(simulation, trillian, summary):
    simulation.script.summary = summary
    simulation.script.worker = lambda request: (
        (DONE if request.replies else call("trillian_ask", question="?"))
        if request.goal == "Ask"
        else script.worker(request)
    )
    waiting_task = submit_and_run_task(simulation, trillian, "Ask")
    for number in range(48):
        trillian.tell(f"Append {number} to log")
        simulation.settle()
        if number % 10 == 0:
            simulation.restart()
    assert simulation.client.documents.read("default", "log").split() == [str(number) for number in range(48)]
    assert all(count_chat_occurrences(trillian, f"<{number}>") == 1 for number in range(48))
    for role in ("control", "loop"):
        assert f"{waiting_task.id} (needs_input): Ask" in simulation.script.of(role)[-1].system
    waiting_task.answer("Yes")
    simulation.settle()
    assert Counter(task.status for task in trillian.tasks()) == {"done": 49}


@pytest.mark.parametrize("status", [200, 500])
def test_compaction_long_worker_keeps_goal(simulation, trillian, status):
    simulation.script.summary = lambda _: Reply("Many notes are written.", status=status)
    assert submit_and_run_task(simulation, trillian, "Save note alpha steps=150").status == "done"
    assert len(simulation.client.documents.list("default")) == 150
    assert len(simulation.script.of("worker")) == 151
    assert ("Many notes are written." in simulation.script.of("worker")[-1].system) == (status == 200)


def test_summary_includes_previous_summary_and_is_billed(simulation, trillian):
    simulation.script.summary = lambda _: Reply(f"Summary {len(simulation.script.of('summary'))}.")
    task = submit_and_run_task(simulation, trillian, "Save note alpha steps=100")
    assert "Summary 1." in simulation.script.of("summary")[1].goal
    assert "notes/alpha/1.md" in simulation.script.of("summary")[0].goal
    assert task.usage.calls == len(simulation.script.requests)


@pytest.mark.parametrize("source", ["goal", "result"])
@pytest.mark.parametrize("unit", ["word ", 'é"\n', "日本語"])
def test_text_larger_than_window_is_paginated(simulation, trillian, source, unit):
    text = "".join(f"{number}{unit}" for number in range(4500))
    pages = []
    simulation.client.documents.write("default", "big", text)

    def run_worker(request):
        if source == "result" and not request.results:
            return call("doc_read", path="big")
        page = (request.results or request.said)[0]
        truncation = re.search(r'\n\[Cut at .*ref="(.+)", offset=(\d+)\)\.\]$', page)
        pages.append(page[: truncation.start()] if truncation else page)
        assert not truncation or "read_more" in request.tools
        return call("read_more", ref=truncation[1], offset=int(truncation[2])) if truncation else DONE

    simulation.script.worker = run_worker
    simulation.script.loop = lambda request: (
        call("process_spawn", name="w", task=text if source == "goal" else "Read", endTurn=True)
        if not request.replies and not pages
        else script.loop(request)
    )
    assert submit_and_run_task(simulation, trillian).status == "done"
    assert "".join(pages) == text
    assert len(pages) > 2


def test_result_larger_than_window_reaches_chat_untruncated(simulation, trillian):
    result = "".join(f"row {number}\n" for number in range(12_000)).strip()
    simulation.script.worker = lambda _: call("trillian_done", summary=result)
    simulation.script.loop = lambda request: (
        call("task_complete", taskId=request.events[0].task, result=request.events[0].body, endTurn=True)
        if request.events[0].type == "done"
        else script.loop(request)
    )
    assert submit_and_run_task(simulation, trillian).result == result
    assert count_chat_occurrences(trillian, result) == 1


def test_oversized_reply_keeps_tool_result_in_request(simulation, trillian):
    simulation.script.worker = lambda request: (
        DONE if request.results == ["Written."] else call("doc_write", path="a", content="x" * 200_000)
    )
    assert submit_and_run_task(simulation, trillian).status == "done"
    assert len(simulation.script.of("worker")) == 2


def test_provider_overflow_triggers_compaction(simulation):
    simulation.script.worker = lambda request: (
        Reply("too long", status=413) if request.size > 25_000 else script.worker(request)
    )
    assert submit_and_run_task(simulation, simulation.client.create(), "Save note alpha steps=150").status == "done"
    assert simulation.script.of("summary")
    assert sum(request.size > 25_000 for request in simulation.script.requests) == 1


def test_window_too_small_fails_with_error(simulation):
    simulation.script.worker = lambda _: Reply("too long", status=413)
    assert "too long" in submit_and_run_task(simulation, simulation.client.create()).result


@pytest.mark.parametrize(
    ("tokens", "goal", "agent", "reads"), [(2000, 3000, 0, 1), (8000, 9000, 20_000, 1), (8000, 10, 0, 60)]
)
def test_request_always_includes_latest_exchange(simulation, tokens, goal, agent, reads):
    simulation.client.documents.write("default", "big", "word " * 9000)
    simulation.client.documents.write("default", "_vance/agent.md", "r" * agent)
    work = sum([call("doc_read", path="big")] * reads, call("doc_append", path="log", content="x"))
    simulation.script.worker = lambda request: DONE if request.results else work
    assert (
        submit_and_run_task(simulation, simulation.client.create(params={"contextTokens": tokens}), "g" * goal).status
        == "done"
    )
    assert simulation.client.documents.read("default", "log") == "x"
    assert max(request.size for request in simulation.script.requests) <= tokens * 4


def test_oversized_prompt_error_names_document(simulation, trillian):
    simulation.client.documents.write("default", "_vance/agent.md", "Пиши кратко. " * 500)
    task = submit_and_run_task(simulation, trillian)
    assert "_vance/agent.md" in task.waiting
    simulation.client.documents.delete("default", "_vance/agent.md")
    simulation.advance(60)
    assert task.refresh().status == "done"


def test_compaction_after_failure_summarises_omitted_messages(simulation, trillian):
    simulation.script.summary = lambda _: Reply(status=429)
    simulation.script.control = lambda _: Reply("Noted.")
    for text in ("The code word is walnut.", "a" * 9000, "b" * 9000, "c" * 9000):
        trillian.tell(text)
        simulation.settle()
    assert "walnut" not in str(simulation.script.of("control")[-1].messages)
    simulation.script.summary = lambda request: Reply("It is walnut." if "walnut" in request.goal else "Nothing.")
    simulation.advance(61)
    trillian.tell("And now?")
    simulation.settle()
    assert "It is walnut." in simulation.script.of("control")[-1].system
