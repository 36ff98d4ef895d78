"""Makes one model call for `trillian doctor --call`, in a subprocess because clients must not import LiteLLM.

It reads `ModelSettings` as JSON from standard input, and prints the error message, or null, as its last line of JSON.
"""

import asyncio
import json
import sys

from trillian_actors.llm.provider import Provider
from trillian_actors.records.llm import ModelError, ModelRequest
from trillian_actors.records.model_settings import ModelSettings
from trillian_actors.tools import TOOLS

TIMEOUT_SECONDS = 60
MAX_TOKENS = 1024


async def call_model(settings: ModelSettings, model: str) -> str | None:
    """Return the cause of the failure, if any. The request has a tool, since a model without tool support is no use."""
    messages = [{"role": "user", "content": "Reply with OK."}]
    request = ModelRequest([model], messages, [TOOLS["doc_read"].schema], {"max_tokens": MAX_TOKENS}, TIMEOUT_SECONDS)
    try:
        await Provider(settings).complete(request)
    except ModelError as failure:
        return failure.cause
    return None


if __name__ == "__main__":
    print(json.dumps(asyncio.run(call_model(ModelSettings.model_validate_json(sys.stdin.read()), sys.argv[1]))))
