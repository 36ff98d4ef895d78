"""Reads what a call was billed for."""

from typing import Any

from trillian_actors.llm.endpoints import Endpoint
from trillian_actors.llm.prices import compute_cost
from trillian_actors.llm.raw_response import RawResponse
from trillian_actors.records.steps import CallUsage

_INPUT_PATHS = ("usage.prompt_tokens", "response.usage.input_tokens", "usageMetadata.promptTokenCount")
_TOTAL_PATHS = ("usage.total_tokens", "response.usage.total_tokens", "usageMetadata.totalTokenCount")
_OUTPUT_PATHS = ("choices", "candidates", "output", "output_index", "content_block", "message.content")


def get_spend(endpoint: Endpoint, response: Any, raw: RawResponse) -> CallUsage:
    """Return the spend of LiteLLM's `response`. Its `input` is 0 if no usage was reported."""
    if raw.find_values("choices") and not raw.find_values("usage", "choices.usage", "x_groq.usage"):
        return CallUsage(model=endpoint.model, input=0, output=0)  # LiteLLM's estimate would omit tools and reasoning
    usage = getattr(response, "usage", None)
    details = getattr(usage, "prompt_tokens_details", None)
    return CallUsage(
        model=endpoint.model,
        input=getattr(usage, "prompt_tokens", 0) or 0,
        output=getattr(usage, "completion_tokens", 0) or 0,
        cache_read=getattr(details, "cached_tokens", 0) or 0,
        cache_write=getattr(details, "cache_creation_tokens", 0) or 0,
        nanodollars=compute_cost(endpoint, response),
    )


def find_partial_spend(endpoint: Endpoint, raw: RawResponse) -> CallUsage | None:
    """Return the spend of a call that failed, or None if generation had not started.

    Its `input` is 0 if the provider reported no final usage.
    """
    if raw.status != 200:
        return None
    input_tokens = _find_count(raw, _INPUT_PATHS)
    total_tokens = _find_count(raw, _TOTAL_PATHS)
    if input_tokens and total_tokens >= input_tokens:
        return CallUsage(model=endpoint.model, input=input_tokens, output=total_tokens - input_tokens)
    has_output = raw.find_values(*_OUTPUT_PATHS) if raw.events else raw.text.strip()[:1] not in ("", "<")
    return CallUsage(model=endpoint.model, input=0, output=0) if has_output else None


def _find_count(raw: RawResponse, paths: tuple[str, ...]) -> int:
    return max((count for count in raw.find_values(*paths) if isinstance(count, int)), default=0)
