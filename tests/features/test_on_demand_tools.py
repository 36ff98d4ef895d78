"""Finding and calling tools through `more_tools`."""

from helpers.common import (
    collect_tool_results,
)
from helpers.external_tools import call_unlisted_tool
from trillian_actors.testing import call


def test_tool_list_is_unchanged_by_on_demand_use(simulation, trillian):
    results = collect_tool_results(
        simulation, trillian, call("more_tools", find="scratchpad_set"), call_unlisted_tool("doc_list")
    )
    first, _, third = simulation.script.of("worker")
    assert first.body["tools"] == third.body["tools"]
    assert "scratchpad_set: " in results[0]
    assert results[1] == "No documents."


def test_on_demand_invalid_call_reports_cause(simulation, trillian):
    replies = [call("more_tools", name="doc_list", arguments="{"), call_unlisted_tool("task_enqueue", description="x")]
    results = collect_tool_results(
        simulation, trillian, *replies, call("more_tools", name="doc_list", arguments={"pathPrefix": "a"})
    )
    assert "JSON object" in results[0]
    assert "no tool task_enqueue" in results[1]
    assert results[2] == "No documents."
