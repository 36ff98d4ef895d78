"""Decides from the provider's own stop reason whether a 200 holds a complete reply."""

from typing import Any

from trillian_actors.llm.endpoints import Endpoint
from trillian_actors.llm.errors import redact_secrets
from trillian_actors.llm.raw_response import RawResponse
from trillian_actors.records.llm import ModelError

_STOP_REASON_PATHS = (
    "choices.finish_reason",
    "choices.native_finish_reason",
    "candidates.finishReason",
    "done_reason",
    "status",
    "incomplete_details.reason",
    "response.incomplete_details.reason",
)
_REFUSAL_PATHS = ("output.content.refusal", "response.output.content.refusal")  # of the Responses API
_LENGTH_REASONS = {"length", "max_tokens", "max_output_tokens", "model_length"}
_REFUSAL_REASONS = {"content_filter", "refusal", "safety", "recitation", "prohibited_content"}
_ERROR_REASONS = {
    "error",
    "abort",
    "cancelled",
    "failed",
    "in_progress",
    "network_error",
    "insufficient_system_resource",
    "unload",
    "malformed_function_call",
    "malformed_response",
    "malformed_model_output",
    "malformed_tool_use",
    "unexpected_tool_call",
    "too_many_tool_calls",
    "missing_thought_signature",
}


def list_stop_reasons(choice: Any, raw: RawResponse) -> set[str]:
    """Return LiteLLM's and the provider's stop reasons, in lower case."""
    native_reason = (getattr(choice, "provider_specific_fields", None) or {}).get("native_finish_reason")
    reasons = [choice.finish_reason, native_reason, *raw.find_values(*_STOP_REASON_PATHS)]
    return {str(reason).lower() for reason in reasons if reason}


def is_cut_off(stop_reasons: set[str]) -> bool:
    return bool(stop_reasons & _LENGTH_REASONS)


def find_failure(endpoint: Endpoint, choice: Any, stop_reasons: set[str], raw: RawResponse) -> ModelError | None:
    """Return the failure if the reply was refused or broken off, in which case none of it may be used."""
    explanation = getattr(choice.message, "refusal", None) or " ".join(map(str, raw.find_values(*_REFUSAL_PATHS)))
    if explanation or stop_reasons & _REFUSAL_REASONS:
        detail = redact_secrets(explanation or ", ".join(sorted(stop_reasons - {"stop"})), endpoint)
        return ModelError("refused", f"{endpoint.model} declined to answer ({detail}).")
    errors = sorted(stop_reasons & _ERROR_REASONS)
    if raw.find_values("done")[-1:] == [False]:  # Ollama
        errors.append("done: false")
    if errors:
        return ModelError("outage", f"The reply of {endpoint.model} broke off ({errors[0]}).")
    return None
