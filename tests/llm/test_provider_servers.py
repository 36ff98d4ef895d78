"""The provider servers detect the violations that the tests behind LiteLLM rely on them to detect."""

import httpx2
import pytest

from helpers.provider_servers import AnthropicServer, GeminiServer, MistralServer, OllamaServer, StrictServer
from helpers.provider_servers.thinking import BINDING_BETA, INVALID_SIGNATURE, PREFIX_MISMATCH

HEADERS = {
    "Authorization": "Bearer test",
    "x-api-key": "test",
    "x-goog-api-key": "test",
    "anthropic-version": "2023-06-01",
    "anthropic-beta": BINDING_BETA,
}
SYSTEM_MESSAGE = {"role": "system", "content": "Be brief."}
USER_MESSAGE = {"role": "user", "content": "Hello."}
DROP_BLOCK = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def post_request(server, body, route=None):
    url = server.api_base + (route or server.route)
    return httpx2.post(url, json=body, headers=HEADERS, trust_env=False)


def build_tool_exchange(call_id):
    tool_call = {"id": call_id, "type": "function", "function": {"name": "doc_list", "arguments": "{}"}}
    return [{"role": "assistant", "tool_calls": [tool_call]}, {"role": "tool", "tool_call_id": call_id, "content": "a"}]


@pytest.mark.parametrize(
    ("changes", "expected_rejections", "expected_warning_count"),
    [
        ({}, [], 0),
        ({"system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]}, [], 0),
        ({"system": "Be verbose."}, [PREFIX_MISMATCH], 0),
        ({"tools": [{"name": "read_more", "input_schema": {"type": "object"}}]}, [PREFIX_MISMATCH], 0),
        ({"system": "Be verbose.", "thinking": DROP_BLOCK}, [], 1),
    ],
)
def test_anthropic_binds_thinking_blocks_to_prefix(changes, expected_rejections, expected_warning_count):
    body = {"model": "claude", "max_tokens": 100, "system": "Be brief.", "messages": [USER_MESSAGE]}
    with AnthropicServer() as server, AnthropicServer() as other_server:
        content = post_request(server, body).json()["content"]
        body["messages"] += [{"role": "assistant", "content": content}, USER_MESSAGE]
        post_request(server, body | changes)
        post_request(other_server, body)
    assert (server.rejections, len(server.warnings)) == (expected_rejections, expected_warning_count)
    assert other_server.rejections == [INVALID_SIGNATURE]


@pytest.mark.parametrize(("signature", "expected_error"), [({}, "missing"), ({"thoughtSignature": "Eq"}, "Corrupted")])
def test_gemini_requires_its_own_signature(signature, expected_error):
    contents = [
        {"role": "user", "parts": [{"text": "Hello."}]},
        {"role": "model", "parts": [{"functionCall": {"name": "doc_list", "args": {}}} | signature]},
        {"role": "user", "parts": [{"functionResponse": {"name": "doc_list", "response": {}}}]},
    ]
    with GeminiServer() as server:
        response = post_request(server, {"contents": contents}, "/models/gemini:generateContent")
    assert response.status_code == 400
    assert expected_error in server.rejections[0]


@pytest.mark.parametrize(
    ("server_class", "messages", "expected_error"),
    [
        (MistralServer, build_tool_exchange("call_0123456789"), "length of 9"),
        (MistralServer, [*build_tool_exchange("012345678"), USER_MESSAGE], "Unexpected role 'user'"),
        (StrictServer, [USER_MESSAGE], "must alternate"),
        (StrictServer, build_tool_exchange("call_1")[:1], "no result"),
        (StrictServer, [{"role": "assistant", "content": "Hi.", "thinking_blocks": []}], "thinking_blocks"),
    ],
)
def test_chat_dialects_reject_invalid_messages(server_class, messages, expected_error):
    with server_class() as server:
        response = post_request(server, {"model": "test", "messages": [SYSTEM_MESSAGE, USER_MESSAGE, *messages]})
    assert response.status_code == 400
    assert expected_error in server.rejections[0]


def test_ollama_warns_about_truncation_without_num_ctx():
    body = {"model": "test", "messages": [SYSTEM_MESSAGE, {"role": "user", "content": "word " * 4000}]}
    with OllamaServer() as server:
        post_request(server, body | {"options": {"num_ctx": 8192}})
        assert not server.warnings
        post_request(server, body)
    assert len(server.warnings) == 1
    assert not server.rejections
