"""Tests that each default model's native response is parsed and billed at its list price."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from trillian_actors.llm.provider import Provider
from trillian_actors.records.llm import ModelRequest
from trillian_actors.records.model_settings import ModelSettings
from trillian_actors.records.settings import DEFAULT_MODEL_BY_KEY_VARIABLE
from trillian_actors.tools import TOOLS

RESPONSE_BODIES = {
    "/completions": {
        "id": "1",
        "object": "chat.completion",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": "Hello."}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010},
    },
    "/responses": {
        "id": "1",
        "object": "response",
        "created_at": 0,
        "status": "completed",
        "output": [
            {
                "type": "message",
                "id": "2",
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "output_text", "text": "Hello.", "annotations": []}],
            }
        ],
        "usage": {"input_tokens": 1000, "output_tokens": 10, "total_tokens": 1010},
    },
    "/messages": {
        "id": "1",
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": "Hello."}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 1000, "output_tokens": 10},
    },
    ":generateContent": {
        "candidates": [{"content": {"role": "model", "parts": [{"text": "Hello."}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 10, "totalTokenCount": 1010},
    },
}


@pytest.mark.filterwarnings("ignore:.*ReadOnly")  # LiteLLM's own types
@pytest.mark.parametrize(("key", "model"), DEFAULT_MODEL_BY_KEY_VARIABLE.items())
def test_default_model_is_billed_at_list_price(key, model, monkeypatch):
    monkeypatch.setenv(key, "not-a-key")

    async def handle_request(request):
        [body] = [body for path_suffix, body in RESPONSE_BODIES.items() if request.path.endswith(path_suffix)]
        return web.json_response(body | {"model": model.partition("/")[2], "created": 0})

    async def send_request():
        (app := web.Application()).router.add_post("/{path:.*}", handle_request)
        async with TestServer(app) as server:
            provider = Provider(ModelSettings(model=model, api_base=str(server.make_url("/v1"))))
            messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
            request = ModelRequest([model], messages, [TOOLS["doc_read"].schema], {"max_tokens": 100})
            return await provider.complete(request), provider.get_model_info(model).price

    completion, price = asyncio.run(send_request())
    assert (completion.message["content"], completion.spend.input, completion.spend.output) == ("Hello.", 1000, 10)
    assert price.compute_max_cost(1000, 10) * 0.7 < completion.spend.nanodollars <= price.compute_max_cost(1000, 10)
