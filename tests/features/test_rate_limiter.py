"""Fair queueing of model calls after a provider rate limit."""

import asyncio

import pytest

from trillian_actors.llm import rate_limiter
from trillian_actors.records.llm import ModelError


class RateLimitError(Exception):
    status_code = 429


def test_rate_limiter_serves_keys_round_robin(monkeypatch):
    monkeypatch.setattr(rate_limiter, "PAUSE_SECONDS", 0.01)
    limiter = rate_limiter.AdaptiveConcurrencyLimiter()
    order = []

    async def send_request(rate_limit_key):
        async with limiter.acquire_slot(rate_limit_key):
            order.append(rate_limit_key)
            await asyncio.sleep(0)

    async def run_scenario():
        await asyncio.gather(*map(send_request, "aaab"))
        with pytest.raises(RateLimitError):
            async with limiter.acquire_slot("a"):
                raise RateLimitError
        calls = [asyncio.create_task(send_request(rate_limit_key)) for rate_limit_key in "a" * 50 + "bcb"]
        await asyncio.sleep(0)
        calls.pop(5).cancel()
        await asyncio.gather(*calls)
        monkeypatch.setattr(rate_limiter, "QUEUE_TIMEOUT_SECONDS", 0)
        with pytest.raises(RateLimitError):
            async with limiter.acquire_slot("a"):
                raise RateLimitError
        with pytest.raises(ModelError):
            await send_request("d")

    asyncio.run(run_scenario())
    assert "".join(order) == "aaab" + "abcab" + "a" * 47
