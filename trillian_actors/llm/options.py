"""Builds the arguments of `litellm.acompletion`, apart from the messages."""

from functools import cache
from typing import Any

from litellm.responses.bridge_check import chat_completion_ends_in_responses_api

from trillian_actors.llm.prices import has_list_price
from trillian_actors.llm.profile import ModelProfile
from trillian_actors.llm.schemas import adapt_tools
from trillian_actors.llm.thinking import build_claude_thinking, select_effort
from trillian_actors.records.llm import ModelRequest

_CACHE_POINTS = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]
_ANTHROPIC_FORMAT_PROVIDERS = ("anthropic", "bedrock", "vertex_ai", "azure_ai")
_PROBE_TOOLS = [{"type": "function", "function": {"name": "probe"}}]


def build_options(request: ModelRequest, profile: ModelProfile, max_tokens: int | None) -> dict[str, Any]:
    """Return the options for `request`, with `max_tokens` in place of the requested value."""
    endpoint = profile.endpoint
    options: dict[str, Any] = request.options | endpoint.call_options | {"max_tokens": max_tokens}
    options["reasoning_effort"] = select_effort(profile, request.options.get("reasoning_effort"))
    if request.tools:
        options["tools"] = adapt_tools(request.tools, profile)
    if profile.family == "claude":
        _add_claude_options(options, profile)
    elif profile.is_openai_api:
        _add_openai_options(options, profile)
    elif endpoint.provider == "mistral":
        options.pop("top_k", None)
    if endpoint.provider == "ollama":
        # By default Ollama has a window of 4,096 tokens, and silently truncates what exceeds it.
        # It reloads the model whenever `num_ctx` changes.
        options["num_ctx"] = min(filter(None, (profile.context_tokens, endpoint.context_tokens)), default=None)
        options["extra_body"] = {"truncate": False, "shift": False}
    elif endpoint.provider in ("openai", "openrouter") and not has_list_price(endpoint.model):
        options["allowed_openai_params"] = ["reasoning_effort"]  # LiteLLM drops it for a model that it does not know
    if "max_tokens" in profile.rejected_options:
        options["max_completion_tokens"] = max_tokens
    return {
        name: value for name, value in options.items() if value is not None and name not in profile.rejected_options
    }


def _add_claude_options(options: dict[str, Any], profile: ModelProfile) -> None:
    options["cache_control_injection_points"] = _CACHE_POINTS  # other models cache automatically
    if profile.endpoint.provider in _ANTHROPIC_FORMAT_PROVIDERS:
        options |= build_claude_thinking(profile, options.pop("reasoning_effort"), options["max_tokens"])
    if "thinking" in options or options.get("reasoning_effort") not in (None, "none"):
        options.update(temperature=None, top_p=None, top_k=None)  # thinking excludes them
    elif "temperature" in options:
        options["top_p"] = None  # only one of the two is allowed


def _add_openai_options(options: dict[str, Any], profile: ModelProfile) -> None:
    options.pop("top_k", None)
    if _uses_responses_api(profile.route, profile.endpoint.api_base, "tools" in options, options["reasoning_effort"]):
        options["store"] = False
        if profile.map_entry.get("supports_reasoning"):
            options["include"] = ["reasoning.encrypted_content"]


@cache
def _uses_responses_api(route: str, api_base: str | None, has_tools: bool, effort: str | None) -> bool:
    tools = _PROBE_TOOLS if has_tools else None
    return chat_completion_ends_in_responses_api(route, None, tools=tools, reasoning_effort=effort, api_base=api_base)
