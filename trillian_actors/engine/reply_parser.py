"""Normalizes a model's output into a message that MongoDB can store and that every provider accepts as history."""

import json
import re
from typing import Any

from pydantic_core import from_json

from trillian_actors.engine.call_repair import Schemas, extract_text_calls, is_quotation, repair_arguments, repair_name
from trillian_actors.exceptions import truncate_to_line
from trillian_actors.records.base import generate_id
from trillian_actors.records.llm import Completion, Message, ModelRequest
from trillian_actors.records.steps import Step
from trillian_actors.utils.validation import MAX_TEXT_BYTES, truncate_to_max_bytes

TRUNCATION_NOTE = "[Incomplete: cut off at the model's output limit.]"
MALFORMED_CALL = "Your reply held a tool call as text, which could not be run. Make it again as a real tool call."
MAX_CALLS = 200
MAX_REPLY_BYTES = 6 * MAX_TEXT_BYTES


def record_reply(step: Step, completion: Completion, request: ModelRequest, schemas: Schemas) -> None:
    """Store `completion` in `step`, with its calls repaired, and with a fault for each call that must not run."""
    message: Message = completion.message | {
        "role": "assistant",
        "content": _normalize_content(completion.message.get("content")),
    }
    raw_calls: list[Any] = message.pop("tool_calls", None) or []
    if message["content"] and not raw_calls:
        prose, text_calls = extract_text_calls(message["content"], schemas)
        source = message["content"].strip().removeprefix(prose).strip()
        if source and is_quotation(text_calls, source, request.messages):
            text_calls = []
        if text_calls is None:
            step.rejection = MALFORMED_CALL
        elif text_calls:
            message["content"] = prose or None
            raw_calls = text_calls
    is_oversized = len(raw_calls) > MAX_CALLS or len(_encode_message(completion.message)) > MAX_REPLY_BYTES
    if is_oversized:
        message = {"role": "assistant", "content": message["content"]}
        raw_calls = [{"function": {"name": "reply"}}]
    if completion.is_truncated and not raw_calls and message["content"]:
        message["content"] = truncate_to_max_bytes(f"{message['content']}\n\n{TRUNCATION_NOTE}")
    faults: dict[str, str] = {}
    calls: dict[str, Message] = {}
    for index, call in enumerate(raw_calls):
        call_id = call.get("id")
        if not isinstance(call_id, str) or not call_id or call_id in calls:
            call_id = f"call_{generate_id()}"
        function = call.get("function") or {}
        name = repair_name(str(function.get("name") or "unnamed"), schemas)
        name = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64]
        arguments, fault = _normalize_arguments(function.get("arguments"), schemas.get(name))
        if completion.is_truncated and index == len(raw_calls) - 1:
            fault = "your reply was cut off at the output limit. Send less at once"
        if is_oversized:
            fault = f"a reply may hold {MAX_CALLS} calls and 6 MB. Send less at once"
        if fault:
            faults[str(index)] = f"Not run, because {fault}."
        extras = {key: value for key, value in call.items() if key != "index"}  # such as thought signatures
        calls[call_id] = extras | {
            "id": call_id,
            "type": "function",
            "function": {"name": name, "arguments": arguments},
        }
    if calls:
        message["tool_calls"] = list(calls.values())
    step.reply = _encode_message(message).decode()
    step.faults = faults
    step.spend = completion.spend


def _normalize_content(content: Any) -> str | None:
    if isinstance(content, list):
        content = "".join(str(part.get("text", "") if isinstance(part, dict) else part) for part in content)
    return truncate_to_max_bytes(str(content)) if content and str(content).strip() else None


def _normalize_arguments(raw_arguments: Any, properties: Message | None) -> tuple[str, str | None]:
    """Return the arguments as JSON, and an error message if they are invalid.

    Providers parse the arguments of earlier calls again, so invalid arguments are replaced with an empty object.
    """
    text = raw_arguments.strip() or "{}" if isinstance(raw_arguments, str) else json.dumps(raw_arguments or {})
    text = repair_arguments(text, properties)
    try:
        if isinstance(from_json(text.encode(), allow_inf_nan=False), dict):
            return text, None
        error_message = "they are not an object"
    except ValueError as error:
        error_message = str(error)
    return "{}", truncate_to_max_bytes(
        f"the arguments are not valid JSON ({error_message}): {truncate_to_line(text[:1000])}"
    )


def _encode_message(message: Message) -> bytes:
    return json.dumps(message, ensure_ascii=False, separators=(",", ":"), default=str).encode(errors="replace")
