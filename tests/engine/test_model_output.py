"""Tests that any model output can be stored and replayed, and that invalid calls are not executed."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.common import DONE, collect_tool_results, submit_and_run_task
from trillian_actors.testing import Reply, call, in_order
from trillian_actors.tools import TOOLS

arbitrary_text = st.text(st.characters(exclude_categories=[]), max_size=12) | st.sampled_from(
    ["\0", "\ud83d", "$set", "a.b", ""]
)
scalars = st.none() | st.booleans() | st.integers() | st.just(10**30) | st.floats() | arbitrary_text
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(arbitrary_text, inner, max_size=2),
    max_leaves=4,
)
functions = st.fixed_dictionaries(
    {}, optional={"name": arbitrary_text | st.just("doc_write"), "arguments": values | values.map(json.dumps)}
)
calls = st.fixed_dictionaries({}, optional={"id": st.none() | st.just("same") | arbitrary_text, "function": functions})


@given(content=values, tool_calls=st.lists(calls, max_size=3), extra=values)
def test_reply_arbitrary_is_stored_and_replayable(simulation, trillian, content, tool_calls, extra):
    replies = iter([Reply(extras={"content": content, "tool_calls": tool_calls, "reasoning": extra})])
    simulation.script.worker = lambda _: next(replies, DONE)
    assert submit_and_run_task(simulation, trillian).status == "done"
    for message in simulation.script.of("worker")[-1].messages:
        json.dumps(message, ensure_ascii=False, allow_nan=False).encode()
        sent_calls = message.get("tool_calls", [])
        assert len({tool_call["id"] for tool_call in sent_calls}) == len(sent_calls)
        for tool_call in sent_calls:
            assert re.fullmatch(r"[\w-]{1,64}", tool_call["function"]["name"], re.ASCII)
            assert isinstance(json.loads(tool_call["function"]["arguments"]), dict)


@given(data=st.data())
def test_tool_arbitrary_arguments_return_result(simulation, trillian, caplog, data):
    name = data.draw(st.sampled_from([name for name in TOOLS if name.startswith(("doc_", "file_", "scratchpad_"))]))
    keys = TOOLS[name].schema["function"].get("parameters", {}).get("properties", {})
    arguments = data.draw(st.fixed_dictionaries({key: arbitrary_text | scalars for key in keys if key != "projectId"}))
    assert len(collect_tool_results(simulation, trillian, call(name, **arguments))) == 1
    assert not caplog.records


@pytest.mark.parametrize(
    ("reply", "expected_error"),
    [
        (Reply(calls=[("doc_write", '{"path": "a", "content": "cut of')]), "not valid JSON"),
        (Reply(calls=[("doc_write", {"path": "a", "content": "looks whole"})], cut_off=True), "cut off"),
        (Reply(calls=[("doc_write", '["a"]')]), "not an object"),
        (call("doc_write", path="a"), "content: Field required"),
        (call("doc_write", path="a", content="x", project="other"), "project: unknown key"),
        (call("doc_write", path="a", content="x" * (2**20 + 1)), "1 MB"),
        (call("doc_write", path="a", content="x" * 17 * 2**20), "6 MB"),
        (Reply(calls=[("doc_write", {"path": "a", "content": "x"})] * 201), "200 calls"),
        (call("doc_writ", path="a", content="x"), "no tool doc_writ"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_call_invalid_is_not_run_and_returns_cause(simulation, trillian, reply, expected_error):
    [result] = collect_tool_results(simulation, trillian, reply)
    assert result.startswith("Error: ")
    assert expected_error in result
    assert simulation.client.documents.list("default") == []


def test_thinking_blocks_after_restart_are_replayed_unchanged(simulation, trillian):
    blocks = [{"type": "thinking", "thinking": "hm", "signature": "c2ln"}]
    question_reply = Reply(calls=[("trillian_ask", {"question": "?"})], extras={"thinking_blocks": blocks})
    simulation.script.worker = in_order(question_reply, DONE)
    task = submit_and_run_task(simulation, trillian)
    simulation.restart()
    task.answer("yes")
    simulation.settle()
    assert simulation.script.of("worker")[1].messages[2]["thinking_blocks"] == blocks
