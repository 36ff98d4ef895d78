"""Adapts the engine's messages to one model.

The result for a message depends only on the messages before it, so each request extends the previous one.
"""

import hashlib
import re

from trillian_actors.llm.profile import ModelProfile
from trillian_actors.records.llm import AUTHOR_KEY, Message

EMPTY_CONTENT = "(empty)"  # Anthropic, Bedrock and Gemini reject blank text
REPLY_AFTER_TOOL = "Noted."
_CALL_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")  # Anthropic's alphabet and OpenAI's length
_SHORT_CALL_ID = re.compile(r"[a-zA-Z0-9]{9}")
_CALL_KEYS = ("id", "type", "function")


def adapt_messages(messages: list[Message], profile: ModelProfile, keeps_reasoning: bool) -> list[Message]:
    """Return the messages to send. Reasoning and signatures go only to the model that wrote them."""
    adapted: list[Message] = []
    call_ids = _CallIds(profile)
    for message in messages:
        previous_role = adapted[-1]["role"] if adapted else None
        if message["role"] == "assistant":
            is_own = message.get(AUTHOR_KEY) == profile.endpoint.model
            reply = _copy_reply(message, is_own and keeps_reasoning and not profile.rejects_reasoning)
            for call in reply.get("tool_calls", []):
                call["id"] = call_ids.assign_id(call["id"], is_own)
            adapted.append(reply)
        elif message["role"] == "tool":
            adapted.append(_copy_input(message, profile) | {"tool_call_id": call_ids.get_id(message["tool_call_id"])})
        elif previous_role == "tool" and profile.needs_reply_after_tool:
            adapted += [{"role": "assistant", "content": REPLY_AFTER_TOOL}, _copy_input(message, profile)]
        elif previous_role == message["role"] == "user" and profile.needs_merged_user_messages:
            adapted[-1]["content"] = _merge_contents(adapted[-1], _copy_input(message, profile), profile)
        else:
            adapted.append(_copy_input(message, profile))
    if profile.needs_reasoning_content:
        for message in adapted:
            if message["role"] == "assistant":
                message.setdefault("reasoning_content", message.get("reasoning") or " ")
    return adapted


class _CallIds:
    """Replaces ids that the model's provider would reject, or that an earlier call has."""

    def __init__(self, profile: ModelProfile) -> None:
        self._profile = profile
        self._pattern = _SHORT_CALL_ID if profile.needs_short_call_ids else _CALL_ID
        self._latest_ids: dict[str, str] = {}
        self._used_ids: set[str] = set()

    def assign_id(self, stored_id: str, is_own: bool) -> str:
        # Some models, such as Kimi, depend on the format of their own ids.
        is_valid = self._pattern.fullmatch(stored_id) or (is_own and not self._profile.needs_short_call_ids)
        call_id = stored_id
        while not is_valid or call_id in self._used_ids:
            call_id = hashlib.sha256(f"{call_id} {len(self._used_ids)}".encode()).hexdigest()[:9]
            is_valid = True
        self._latest_ids[stored_id] = call_id
        self._used_ids.add(call_id)
        return call_id

    def get_id(self, stored_id: str) -> str:
        return self._latest_ids.get(stored_id, stored_id)


def _copy_reply(message: Message, keeps_reasoning: bool) -> Message:
    reply = {key: value for key, value in message.items() if keeps_reasoning or key in ("role", "content")}
    reply.pop(AUTHOR_KEY, None)
    if calls := message.get("tool_calls"):
        reply["tool_calls"] = [
            {key: value for key, value in call.items() if keeps_reasoning or key in _CALL_KEYS} for call in calls
        ]
    return reply


def _copy_input(message: Message, profile: ModelProfile) -> Message:
    content = message.get("content") or ""
    copy = message | {"content": EMPTY_CONTENT if isinstance(content, str) and not content.strip() else content}
    if profile.family == "claude" and profile.endpoint.provider == "openrouter":
        copy["content"] = _list_parts(copy)  # else the cache marker changes the type of the last message's content
    return copy


def _merge_contents(first: Message, second: Message, profile: ModelProfile) -> str | list[Message]:
    parts = _list_parts(first) + _list_parts(second)
    return "\n\n".join(part.get("text", "") for part in parts) if profile.rejects_content_parts else parts


def _list_parts(message: Message) -> list[Message]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
