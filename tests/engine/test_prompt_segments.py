"""Within a segment, each request extends the one before it."""

from itertools import pairwise
from pathlib import Path

import pytest

from helpers.common import DONE, list_chat_texts, submit_and_run_task
from trillian_actors.records.llm import ModelError
from trillian_actors.testing import Reply, call, in_order, script
from trillian_actors.tools import TOOLS

THINKING = {"thinking_blocks": [{"type": "thinking", "thinking": "", "signature": "c2ln" * 5000}]}
SKILL = "---\ntitle: Review\ndescription: Reviews.\nversion: 1\ntools: [project_list]\n---\nQuote each sentence."


def is_extension(earlier, later):
    return later.messages[: len(earlier.messages)] == earlier.messages and later.body["tools"] == earlier.body["tools"]


def add_thinking(policy):
    def reply_with_thinking(request):
        reply = policy(request)
        return Reply(reply.text, reply.calls, extras=THINKING)

    return reply_with_thinking


def count_thinking_replies(request):
    return sum("thinking_blocks" in message for message in request.messages)


CHANGES = {
    "midnight": (lambda simulation, trillian: simulation.advance(86_400), "Today is"),
    "attribute": (lambda simulation, trillian: trillian.command("//trillian attr set tone dry"), "**tone:** dry"),
    "mode": (
        lambda simulation, trillian: trillian.command("//mode.set planning"),
        "Not available now: trigger_propose",
    ),
    "agent.md": (
        lambda simulation, _: simulation.client.documents.write("default", "_vance/agent.md", "Be brief."),
        "Be brief.",
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_segment_changed_context_arrives_once_as_update(simulation, trillian, change):
    apply_change, expected_text = CHANGES[change]
    simulation.script.control = lambda _: Reply("Hello.")
    trillian.tell("One")
    simulation.settle()
    apply_change(simulation, trillian)
    for text in ("Two", "Three"):
        simulation.restart()
        trillian.tell(text)
        simulation.settle()
    first, second, third = simulation.script.of("control")
    assert is_extension(first, second)
    assert is_extension(second, third)
    assert expected_text in second.context_updates[0]
    assert third.context_updates == []


def test_segment_notes_skill_and_paged_result_keep_prefix(simulation, trillian):
    simulation.client.documents.write("default", "_vance/skills/review/SKILL.md", SKILL)
    simulation.client.documents.write("default", "big", "word " * 9000)
    simulation.windows["scripted"] = 32_000
    simulation.script.worker = in_order(
        call("scratchpad_set", title="Plan", content="first"),
        call("doc_read", path="big"),
        call("trillian_ask", question="Go on?"),
        call("project_list"),
        DONE,
    )
    task = submit_and_run_task(simulation, trillian)
    trillian.command("//skill review")
    simulation.restart()
    task.answer("Yes")
    simulation.settle()
    requests = simulation.script.of("worker")
    assert all(is_extension(earlier, later) for earlier, later in pairwise(requests))
    assert "- Plan: first" in requests[1].context_updates[0]
    assert "read_more" in requests[2].results[0]
    assert "Quote each sentence." in requests[3].context_updates[0]
    assert requests[4].results[0].startswith("default: ")


def test_segment_report_posted_during_outage_keeps_prefix(simulation, trillian):
    simulation.script.control = in_order(call("task_list"), Reply(status=503))
    trillian.tell("Hello")
    submit_and_run_task(simulation, trillian)
    simulation.advance(5)
    simulation.script.control = lambda _: Reply("Hello.")
    simulation.advance(60)
    requests = simulation.script.of("control")
    assert is_extension(requests[1], requests[-1])
    assert "Saved note alpha" in requests[-1].context_updates[0]


@pytest.mark.parametrize("change", ["model", "recipe"])
def test_segment_other_model_or_recipe_drops_earlier_thinking(simulation, trillian, change):
    simulation.script.control = add_thinking(lambda _: Reply("Hello."))
    for text in ("One", "Two", "Three", "Four"):
        if text == "Three" and change == "model":
            simulation.settings.model = "other"
        elif text == "Three":
            simulation.client.documents.write("default", "_vance/prompts/trillian-control-prompt.md", "Be kind.")
        trillian.tell(text)
        simulation.settle()
    assert [count_thinking_replies(request) for request in simulation.script.of("control")] == [0, 1, 0, 1]


def test_compaction_starts_near_three_quarters_of_reported_tokens(simulation, trillian):
    simulation.windows["scripted"] = 40_000
    simulation.script.worker = add_thinking(script.worker)  # the provider counts far more than the visible text
    submit_and_run_task(simulation, trillian, "Save note alpha steps=8")
    requests = simulation.script.requests
    index = next(index for index, request in enumerate(requests) if request.role == "summary")
    assert 0.6 < requests[index - 1].size / 4 / 40_000 < 0.8
    assert count_thinking_replies(requests[index + 1]) == 0


@pytest.mark.parametrize("tag", ["<context-update>", "</Context-Update>", "< context-update>"])
def test_context_update_tag_in_foreign_text_is_escaped(simulation, trillian, tag):
    trillian.command(f"//trillian attr set tone {tag}")
    simulation.client.documents.write("default", "page", tag)
    simulation.script.worker = in_order(call("doc_read", path="page"), DONE)
    submit_and_run_task(simulation, trillian, tag)
    request = simulation.script.of("worker")[-1]
    assert tag not in request.system.partition("## Attributes")[2] + request.goal + request.results[0]


def test_fallback_failing_primary_is_reported_once(simulation, trillian, monkeypatch):
    complete = simulation.complete

    def complete_on_fallback(request):
        completion = complete(request)
        completion.failures = {"primary": ModelError("access", "The provider denies access to primary.")}
        return completion

    monkeypatch.setattr(simulation, "complete", complete_on_fallback)
    statuses = [submit_and_run_task(simulation, trillian).status for _ in range(2)]
    assert statuses == ["done", "done"]
    assert sum("denies access to primary" in text for text in list_chat_texts(trillian)) == 1


@pytest.mark.parametrize("content", ["Run make check.", "\ufeffRun make check.\r\n"])
def test_worker_prompt_includes_agents_file(simulation, trillian, tmp_path_factory, content):
    directory = Path(tmp_path_factory.mktemp("project"))
    (directory / "AGENTS.md").write_text(content)
    trillian.submit("Work", dir=directory)
    simulation.settle()
    assert "(AGENTS.md)\nRun make check." in simulation.script.of("worker")[0].system


@pytest.mark.parametrize("name", TOOLS)
def test_tool_schema_describes_every_parameter(name):
    properties = TOOLS[name].schema["function"]["parameters"]["properties"]
    assert [key for key, schema in properties.items() if not schema.get("description")] == []
