"""Maps the `thinking` level to the nearest one that a model supports."""

from typing import Any

from trillian_actors.llm.profile import ModelProfile

_LEVELS = ("none", "minimal", "low", "medium", "high")
_BUDGET_TOKENS = {"minimal": 1024, "low": 1024, "medium": 2048, "high": 4096}
_MIN_BUDGET_TOKENS = 1024


def select_effort(profile: ModelProfile, requested: str | None) -> str | None:
    """Return the `reasoning_effort` to send, or None for the provider's default."""
    entry = profile.map_entry
    if requested not in _LEVELS:
        return requested
    if not entry.get("supports_reasoning"):
        return requested if requested != "none" or profile.endpoint.provider == "ollama" else None
    levels = _list_levels(profile)
    if requested == "none" and profile.family == "claude" and not _thinks_by_default(entry):
        return None
    if requested == "none" and profile.family == "other" and "none" not in levels:
        return None  # any other level might enable reasoning that is off by default
    return next((level for level in levels if _LEVELS.index(level) >= _LEVELS.index(requested)), requested)


def build_claude_thinking(profile: ModelProfile, effort: str | None, max_tokens: int | None) -> dict[str, Any]:
    """Return the thinking options for a Claude model on Anthropic's request format."""
    entry = profile.map_entry
    options: dict[str, Any] = {"reasoning_effort": effort} if effort else {}
    is_thinking = effort != "none" if effort else _thinks_by_default(entry)
    if entry.get("supports_thinking_block_binding") and is_thinking:
        # By default, a thinking block whose prefix has changed makes the request fail.
        options["thinking"] = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    elif effort in _BUDGET_TOKENS and entry.get("supports_reasoning") and not entry.get("supports_adaptive_thinking"):
        budget_tokens = _BUDGET_TOKENS[effort]
        if max_tokens:  # which must exceed the budget
            budget_tokens = min(budget_tokens, max_tokens // 2)
        if budget_tokens < _MIN_BUDGET_TOKENS:
            return {}
        return {"thinking": {"type": "enabled", "budget_tokens": budget_tokens}}
    return options


def _list_levels(profile: ModelProfile) -> list[str]:
    entry = profile.map_entry
    if listed := entry.get("reasoning_effort_levels"):
        return [level for level in _LEVELS if level in listed]
    if profile.family == "claude":
        can_disable = not entry.get("thinking_always_on")
    else:
        can_disable = bool(entry.get("supports_none_reasoning_effort")) or "gemini-2.5-flash" in profile.route
    is_supported = {
        "none": can_disable,
        "minimal": entry.get("supports_minimal_reasoning_effort") and profile.family != "claude",
        "low": entry.get("supports_low_reasoning_effort") is not False,
    }
    return [level for level in _LEVELS if is_supported.get(level, True)]


def _thinks_by_default(claude_entry: dict[str, Any]) -> bool:
    return bool(claude_entry.get("thinking_always_on") or claude_entry.get("thinking_on_by_default"))
