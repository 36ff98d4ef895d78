"""Tests for `Provider` error classification and for undeclared rules of OpenAI-compatible servers."""

import asyncio
import itertools
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from trillian_actors.llm.coalescing import DeltaCoalescer
from trillian_actors.llm.overflow import parse_overflow
from trillian_actors.llm.provider import Provider
from trillian_actors.records.llm import AUTHOR_KEY, ModelError, ModelRequest
from trillian_actors.records.model_settings import ModelSettings

pytestmark = pytest.mark.filterwarnings("ignore:.*ReadOnly")  # from inside LiteLLM

MODEL = "openai/compatible"
CALL = {"id": "call_1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Read a."},
    {"role": "assistant", "content": None, "tool_calls": [CALL], "reasoning_content": "Why.", AUTHOR_KEY: MODEL},
    {"role": "tool", "tool_call_id": "call_1", "content": "Text."},
    {"role": "user", "content": "One."},
    {"role": "user", "content": "Two."},
    {"role": "assistant", "content": "Done."},
    {"role": "user", "content": "Three."},
]


def build_reply(content="Hello.", finish_reason="stop", completion_tokens=5, **fields):
    choice = {"index": 0, "message": {"role": "assistant", "content": content} | fields, "finish_reason": finish_reason}
    usage = {"prompt_tokens": 100, "completion_tokens": completion_tokens, "total_tokens": 100 + completion_tokens}
    usage["prompt_tokens_details"] = {"cached_tokens": 60, "cache_write_tokens": 30}
    return web.json_response({"object": "chat.completion", "choices": [choice], "usage": usage})


def build_error(status, message, **fields):
    return web.json_response({"error": {"message": message} | fields}, status=status)


@pytest.fixture
def send_requests(monkeypatch):
    """Return a function that sends `count` requests to `respond`, and returns the last outcome and all bodies."""
    monkeypatch.setattr("trillian_actors.llm.call.RETRY_DELAYS", ())

    def send_requests(respond, count=1, model=MODEL, tools=(), timeout=180, **options):
        bodies = []

        async def handle_request(request):
            bodies.append(await request.json())
            response = respond(bodies[-1])
            response.enable_compression()
            return response

        async def run_requests():
            application = web.Application()
            application.router.add_post("/v1/chat/completions", handle_request)
            async with TestServer(application) as server:
                provider = Provider(ModelSettings(models={model: {"api_base": str(server.make_url("/v1"))}}))
                request = ModelRequest([model], MESSAGES, list(tools), {"max_tokens": 16_384} | options, timeout)
                try:
                    return [await provider.complete(request) for _ in range(count)][-1]
                except ModelError as failure:
                    return failure

        return asyncio.run(run_requests()), bodies

    return send_requests


@pytest.mark.parametrize(
    ("status", "message", "expected_kind"),
    [
        (400, "Invalid model: mistral-huge", "access"),
        (400, "a/b is not a valid model ID", "access"),
        (400, "The provided model identifier is invalid.", "access"),
        (400, "Invocation of model ID a with on-demand throughput isn’t supported.", "access"),
        (400, "User location is not supported for the API use.", "access"),
        (400, "This organization has been disabled.", "access"),
        (400, "registry.ollama.ai/library/gemma:latest does not support tools", "access"),
        (500, "tools param requires --jinja flag", "access"),
        (429, "insufficient_quota: You exceeded your current quota", "access"),
        (429, "You exceeded your current quota, please check your plan and billing details.", "rate_limit"),  # Gemini
        (429, "Too many tokens, please wait before trying again.", "rate_limit"),
        (429, "Request too large for gpt on tokens per min (TPM): Limit 30000, Requested 90000.", "too_long"),
        (413, "Request exceeds the maximum allowed number of bytes.", "too_long"),
        (500, "Context size has been exceeded.", "too_long"),
        (400, "Input is too long for requested model.", "too_long"),
        (400, "the input length exceeds the context length", "too_long"),
        (200, "Your input exceeds the context window of this model.", "too_long"),
        (200, "The upstream connection was reset.", "outage"),
        (403, 'a/b requires moderation. Your input was flagged for "violence".', "refused"),
        (400, "Invalid value.", "refused"),
    ],
)
def test_error_is_classified_by_status_and_message(send_requests, status, message, expected_kind):
    failure, bodies = send_requests(lambda _: build_error(status, message))
    assert (failure.kind, failure.discarded, len(bodies)) == (expected_kind, [], 1)
    assert message[:20] in failure.cause


def test_retry_delay_in_body_sets_retry_after(send_requests):
    failure, _ = send_requests(lambda _: build_error(429, "Slow down.", details=[{"retryDelay": "37s"}]))
    assert failure.retry_after == 37


def test_html_response_error_names_api_base(send_requests):
    failure, _ = send_requests(lambda _: web.Response(text="<html>Welcome</html>", content_type="text/html"))
    assert (failure.kind, failure.discarded) == ("outage", [])
    assert "api_base" in failure.cause


def test_api_key_in_error_is_redacted(send_requests, monkeypatch):
    monkeypatch.setenv("EXAMPLE_API_KEY", "sk-example-secret")
    failure, _ = send_requests(lambda _: build_error(401, "Incorrect API key provided: sk-example-secret"))
    assert "sk-example-secret" not in failure.cause
    assert "<EXAMPLE_API_KEY>" in failure.cause


@pytest.mark.parametrize(
    ("message", "expected_max_tokens"),
    [
        ("maximum context length is 8192 tokens. However, you requested 18384 tokens (2000 in the messages", 6128),
        ("maximum context length is 8192 tokens. However, you requested about 18384 tokens (1500 of text", 6128),
        ("'max_tokens' is too large: context length is 8192 tokens and your request has 2000 input tokens", 6128),
        ("input length and `max_tokens` exceed context limit: 2000 + 16384 > 8192", 6128),
        ("`inputs` tokens + `max_new_tokens` must be <= 8192. Given: 2000 `inputs` tokens", 6128),
        ("on tokens per minute (TPM): Limit 8192, Requested 18384", 6128),
        ("max_tokens=16384 cannot be greater than max_model_len=8192", 5128),
        ("maximum context length is 8,192 tokens. However, you requested 24384 tokens", None),
        ("maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens", None),
        ("prompt is too long: 9000 tokens > 8192 maximum", None),
        ("The input token count (9000) exceeds the maximum number of tokens allowed (8192).", None),
        ("Prompt contains 9000 tokens and 0 draft tokens, too large for model with 8192 maximum context length", None),
        ("request (9000 tokens) exceeds the available context size (8192 tokens)", None),
    ],
)  # fmt: skip
def test_parse_overflow_returns_window_and_max_tokens(message, expected_max_tokens):
    overflow = parse_overflow(message, 16_384, estimated_input_tokens=3000)
    assert (overflow.context_tokens, overflow.max_tokens) == (8192, expected_max_tokens)


def _has_roles(body, *roles):
    return roles in itertools.pairwise(message["role"] for message in body["messages"])


def _list_assistant_messages(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


RULES = {
    "The maximum context length is 8192 tokens, but 100 input and 16384 output tokens were requested.": lambda body: (
        body["max_tokens"] + 100 > 8192
    ),
    "max_tokens is too large. This model supports at most 4096 completion tokens.": lambda body: (
        body["max_tokens"] > 4096
    ),
    "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.": lambda body: "max_tokens" in body,
    "message property 'reasoning_content' is unsupported": lambda body: "reasoning_content" in json.dumps(body),
    "The `reasoning_content` in the thinking mode must be passed back to the API.": lambda body: (
        not all(message.get("reasoning_content") for message in _list_assistant_messages(body))
    ),
    "Unexpected role 'user' after role 'tool'": lambda body: _has_roles(body, "tool", "user"),
    "Conversation roles must alternate": lambda body: _has_roles(body, "tool", "user"),
    "messages.4.content: Input should be a valid string": lambda body: any(
        isinstance(message.get("content"), list) for message in body["messages"]
    ),
    "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9.": lambda body: "call_1" in json.dumps(body),
    "Unsupported value: 'temperature' does not support 0.3": lambda body: "temperature" in body,
    "Your organization must be verified to stream this model.": lambda body: body.get("stream"),
}


@pytest.mark.parametrize("message", RULES)
def test_rule_is_learned_from_one_rejection(send_requests, message):
    def respond(body):
        return build_error(400, message) if RULES[message](body) else build_reply()

    completion, bodies = send_requests(respond, count=2, timeout=30 if "stream" in message else 180, temperature=0.3)
    assert completion.message["content"] == "Hello."
    assert [bool(RULES[message](body)) for body in bodies] == [True, False, False]


def test_consecutive_user_messages_are_merged(send_requests):
    _, [body] = send_requests(lambda _: build_reply())
    assert body["messages"][4]["content"] == [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]
    assert AUTHOR_KEY not in json.dumps(body)


def test_reasoning_is_stored_under_server_field_name(send_requests):
    completion, _ = send_requests(lambda _: build_reply(reasoning="Why."), model="cerebras/gpt-oss-120b")
    assert completion.message.keys() == {"role", "content", "reasoning", AUTHOR_KEY}


@pytest.mark.parametrize(
    ("content", "expected_content", "expected_cut_off"),
    [
        ("A short reply is enough.\n</think>\n\nOn it.", "On it.", False),
        ("<think>Why.</think>On it.", "On it.", False),
        ("<think>First I will", "", True),
        ("The tag `</think>` ends it.", "The tag `</think>` ends it.", False),
        ("```\n</think>\n```", "```\n</think>\n```", False),
    ],
)
def test_inline_thinking_is_not_content(send_requests, content, expected_content, expected_cut_off):
    completion, _ = send_requests(lambda _: build_reply(content))
    assert (completion.message["content"], completion.is_truncated) == (expected_content, expected_cut_off)


def test_thinking_using_all_tokens_is_cut_off(send_requests):
    completion, _ = send_requests(
        lambda _: build_reply(None, completion_tokens=500, reasoning_content="Why"), max_tokens=500
    )
    assert completion.is_truncated


def test_finish_reason_error_is_billed_outage(send_requests):
    failure, _ = send_requests(lambda _: build_reply("First I will", "error"))
    assert (failure.kind, [spend.input for spend in failure.discarded]) == ("outage", [100])


def test_streamed_request_accepts_plain_json_response(send_requests):
    completion, [body] = send_requests(lambda _: build_reply(), timeout=30)
    assert body["stream"]
    assert completion.message["content"] == "Hello."


@pytest.mark.parametrize("chunk_size", [1, 7, 10_000])
def test_consecutive_deltas_of_one_field_are_joined(chunk_size):
    def encode_deltas(*deltas):
        events = (f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n" for delta in deltas)
        return "".join(events).encode() + b": keep-alive\n\ndata: [DONE]"

    def build_call(index, arguments):
        return {"tool_calls": [{"index": index, "function": {"arguments": arguments}}]}

    texts = [{"reasoning": "Why."}, {"content": "a\ud83d"}, {"content": "\ude00\n\n"}]
    stream = encode_deltas(*texts, build_call(0, "{"), build_call(0, "}"), build_call(1, "{}")).replace(b"\n", b"\r\n")
    coalescer = DeltaCoalescer()
    chunks = [coalescer.feed_chunk(bytes(chunk)) for chunk in itertools.batched(stream, chunk_size, strict=False)]
    expected = encode_deltas(texts[0], {"content": "a😀\n\n"}, build_call(0, "{}"), build_call(1, "{}"))
    assert b"".join(chunks) + coalescer.take_remainder() == expected


def test_stream_without_usage_is_not_estimated(send_requests):
    event = {"choices": [{"index": 0, "delta": {"content": "Hello."}, "finish_reason": "stop"}]}
    text = f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n"
    completion, _ = send_requests(lambda _: web.Response(text=text, content_type="text/event-stream"), timeout=30)
    assert (completion.message["content"], completion.spend.input) == ("Hello.", 0)


def test_server_error_adds_no_rule(send_requests):
    _, bodies = send_requests(lambda _: build_error(500, "Unexpected end of stream."), timeout=30)
    assert len(bodies) == 1


def test_cache_tokens_count_as_input(send_requests):
    spend = send_requests(lambda _: build_reply())[0].spend
    assert (spend.input, spend.cache_read, spend.cache_write) == (100, 60, 30)


def test_tool_schemas_are_normalized_to_plain_objects(send_requests):
    union = {"oneOf": [{"properties": {"paths": {"type": "array"}}}, {"properties": {"glob": {"type": "string"}}}]}
    functions = [{"name": "list_tasks"}, {"name": "find", "parameters": union}]
    _, [body] = send_requests(
        lambda _: build_reply(), tools=[{"type": "function", "function": function} for function in functions]
    )
    assert [tool["function"]["parameters"] for tool in body["tools"]] == [
        {"type": "object", "properties": {}},
        {"type": "object", "properties": {"paths": {"type": "array", "items": {}}, "glob": {"type": "string"}}},
    ]
