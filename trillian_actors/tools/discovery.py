"""`more_tools` finds and calls unlisted tools, so a request's tool list is constant however many tools exist."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from trillian_actors.exceptions import InvalidArgumentError, truncate_to_line
from trillian_actors.tools.definition import Tool, tool

MAX_DESCRIBED_TOOLS = 5
MAX_NAMED_TOOLS = 200


@tool(is_idempotent=True)
def more_tools(search: Callable[[str], str], find: str = "", name: str = "", arguments: str = "") -> str:
    """Find a tool that is not listed, or call it by name with JSON arguments. Give either `find`, or `name` and
    `arguments`.

    Args:
        find: A tool's name or keywords. Returns the schemas of the best matches.
        name: The tool to call.
        arguments: Its arguments, as a JSON object.
    """
    if name or arguments:  # a valid call is unwrapped before it gets here
        raise InvalidArgumentError("Not run: give the tool's name, and its arguments as a JSON object.")
    return search(find)


def format_search_results(tools: list[Tool], query: str, get_pins: Callable[[Tool], Mapping[str, Any]]) -> str:
    """Return the schemas of the best matches for `query`, and the names of the other tools."""
    words = set(re.findall(r"[^\W_]{2,}", query.lower()))

    def compute_score(tool: Tool) -> int:
        name = tool.name.lower()
        description = tool.schema["function"]["description"].lower()
        exact_match_score = 100 if name == query.strip().lower() else 0
        return exact_match_score + 3 * sum(word in name for word in words) + sum(word in description for word in words)

    ranked = sorted(tools, key=compute_score, reverse=True)
    best_matches = [
        tool for tool in ranked[:MAX_DESCRIBED_TOOLS] if compute_score(tool) or len(tools) <= MAX_DESCRIBED_TOOLS
    ]
    lines = [_describe_tool(tool, get_pins(tool)) for tool in best_matches]
    if other_names := [tool.name for tool in ranked[len(best_matches) :]]:
        suffix = f" and {len(other_names) - MAX_NAMED_TOOLS} more" if len(other_names) > MAX_NAMED_TOOLS else ""
        lines.append(f"Find one of these to see its arguments: {', '.join(other_names[:MAX_NAMED_TOOLS])}{suffix}.")
    return "\n".join(lines) or "There are no further tools."


def _describe_tool(tool: Tool, pins: Mapping[str, Any]) -> str:
    function = tool.schema["function"]
    schema = dict(function.get("parameters", {}))
    schema["properties"] = {key: field for key, field in (schema.get("properties") or {}).items() if key not in pins}
    schema["required"] = [key for key in schema.get("required") or [] if key not in pins]
    schema_json = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
    pin_note = f" Already set: {', '.join(pins)}." if pins else ""
    return f"{tool.name}: {truncate_to_line(function['description'], 4000)}{pin_note} {schema_json}"
