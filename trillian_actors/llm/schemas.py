"""Adapts tool schemas, including those of MCP servers, to what every provider accepts."""

from typing import Any

from trillian_actors.llm.profile import ModelProfile
from trillian_actors.records.llm import Message

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_SCHEMA_MAPS = ("properties", "$defs", "definitions")
_FORBIDDEN_AT_ROOT = (*_COMBINATORS, "enum", "not")  # by OpenAI and Anthropic


def adapt_tools(tools: list[Message], profile: ModelProfile) -> list[Message]:
    """Return copies of `tools` whose `parameters` are a plain object schema."""
    # Without `strict: false`, the Responses API makes every optional parameter required.
    options = {"strict": False} if profile.is_openai_api else {}
    return [
        tool | {"function": tool["function"] | {"parameters": _adapt_root(tool["function"])} | options}
        for tool in tools
    ]


def _adapt_root(function: Message) -> Message:
    schema = _copy_schema(function.get("parameters") or {})
    properties = schema.get("properties") or {}
    for branch in (branch for key in _COMBINATORS for branch in schema.get(key, [])):
        if isinstance(branch, dict):
            properties = branch.get("properties", {}) | properties
    root = {key: value for key, value in schema.items() if key not in _FORBIDDEN_AT_ROOT}
    return root | {"type": "object", "properties": properties}


def _copy_schema(schema: Any) -> Any:
    """Copy `schema`, adding `items` to each array without it, which OpenAI and Gemini require."""
    if isinstance(schema, list):
        return [_copy_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for key, value in schema.items():
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            copy[key] = {name: _copy_schema(child) for name, child in value.items()}
        elif key in ("items", "additionalProperties", *_COMBINATORS):
            copy[key] = _copy_schema(value)
    types = copy.get("type")
    if types == "array" or (isinstance(types, list) and "array" in types):
        copy.setdefault("items", {})
    return copy
