"""Classifies a provider's errors by what to do about them, and words them for the human."""

import json
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

from litellm import exceptions

from trillian_actors.exceptions import truncate_to_line
from trillian_actors.llm.endpoints import Endpoint
from trillian_actors.llm.overflow import is_overflow
from trillian_actors.llm.raw_response import RawResponse
from trillian_actors.records.llm import ModelError
from trillian_actors.utils.validation import truncate_to_max_bytes

MAX_DETAIL_LENGTH = 10_000
_LITELLM_NOISE = re.compile(
    r"^(?:litellm\.\w+: |\w+Error: |\w+Exception - )+|\s(?:Original exception:|Traceback \(most).*", re.DOTALL
)
_QUOTA = r"credit balance|insufficient[ _](?:quota|credits|funds|balance)"
_ACCOUNT = re.compile(
    rf"{_QUOTA}|billing|usage limits?|api[ _]key|location is not supported|organization (?:has been|is) disabled",
    re.IGNORECASE,
)
_UNKNOWN_MODEL = re.compile(
    r"invalid[ _]model|not a valid model|model identifier is invalid|on-demand throughput|model_not_found"
    r"|unknown model|model not exist|model\b.{0,80}\b(?:does not exist|not found|decommissioned)",
    re.IGNORECASE,
)
_NO_TOOL_SUPPORT = re.compile(
    r"(?:not|n't) support (?:tool|function)|that support tool use|--jinja|--enable-auto-tool-choice"
    r"|(?:tool|function) calling\W* is not (?:enabled|supported)",
    re.IGNORECASE,
)
_CONTENT_POLICY = re.compile(r"content[ _](?:policy|filter|management)|invalid_prompt|was flagged", re.IGNORECASE)
_STATUS_OF_CODE = {"invalid_request_error": 400, "rate_limit_error": 429, "rate_limit_exceeded": 429}


@dataclass
class ProviderError(Exception):
    """An error response, an error inside a 200, or a failed connection."""

    status_code: int | None  # None without a response
    message: str
    detail: str  # `message` with the error's codes, for matching
    retry_after: float = 0


def read_error(raw: RawResponse, exception: Exception | None = None) -> ProviderError | None:
    """Return the error in `raw`, else the one in LiteLLM's `exception`, else None."""
    errors = [error for error in raw.find_values("error", "choices.error", "response.error") if error]
    status = raw.status
    if status and status >= 300:
        message = _get_message(errors[0] if errors else raw.events[0] if raw.events else raw.text)
        detail = raw.text
    elif errors:
        message = _get_message(errors[0])
        detail = json.dumps(errors[0])
        status = _get_embedded_status(errors[0])
    elif status and raw.text.lstrip().startswith("<"):
        message = detail = "The response is a web page, not that of a model API"
        status = None
    elif exception:
        message = detail = _LITELLM_NOISE.sub("", str(exception))
        status = _get_exception_status(exception, raw)
    else:
        return None
    return ProviderError(status, message, f"{message}\n{detail}"[:MAX_DETAIL_LENGTH], _get_retry_after(raw))


def classify_error(endpoint: Endpoint, error: ProviderError) -> ModelError:
    model = endpoint.model
    status = error.status_code
    detail = error.detail
    quoted = f"{status or 'no answer'}: {redact_secrets(error.message, endpoint)}"
    is_bad_request = status in (400, 422)
    if status == 429 and not re.search(rf"{_QUOTA}|request too large", detail, re.IGNORECASE):
        return ModelError("rate_limit", f"{model} is over its rate limit ({quoted}).", error.retry_after)
    if status == 413 or (status not in (401, 402, 403) and is_overflow(detail)):
        remedy = "Use a model with a larger window."
        return ModelError("too_long", f"The request is too long for {model} ({quoted}). {remedy}")
    if status and _NO_TOOL_SUPPORT.search(detail):
        remedy = "Choose a model that can, or enable tool calls on its server."
        return ModelError("access", f"{model} cannot call tools ({quoted}). {remedy}")
    if status in (404, 405) or (is_bad_request and _UNKNOWN_MODEL.search(error.message)):
        remedy = "Check TRILLIAN_MODEL and TRILLIAN_API_BASE, or trillian.yaml."
        return ModelError("access", f"The provider does not know {model} ({quoted}). {remedy}")
    if status in (400, 403) and _CONTENT_POLICY.search(detail):
        return ModelError("refused", f"The provider of {model} refused the request ({quoted}).")
    if status in (401, 402, 403, 429) or (is_bad_request and _ACCOUNT.search(error.message)):
        remedy = f"Check the account, or export a valid {endpoint.api_key_env or 'API key'} and run `trillian up`."
        return ModelError("access", f"The provider denies access to {model} ({quoted}). {remedy}")
    if is_bad_request:
        return ModelError("refused", f"The provider of {model} refused the request ({quoted}).")
    if status == 200:
        return ModelError("outage", f"The response of {model} is incomplete ({quoted}).")
    cause = f"The provider of {model} is unavailable ({quoted})."
    if endpoint.api_base and not status:
        host = urlsplit(endpoint.api_base).netloc.rpartition("@")[2]
        cause += f" Check that the server at {host} runs, and `api_base`."
    return ModelError("outage", cause, error.retry_after)


def redact_secrets(text: str, endpoint: Endpoint) -> str:
    """Return `text` as one short line without keys. Providers quote a rejected key, and the text goes to the chat."""
    for name, value in os.environ.items():
        if len(value) >= 8 and (name.endswith(("_KEY", "_TOKEN", "_SECRET")) or name == endpoint.api_key_env):
            text = text.replace(value.strip() or value, f"<{name}>")
    return truncate_to_max_bytes(truncate_to_line(text, 200))


def _get_message(error: Any) -> str:
    if not isinstance(error, dict):
        return str(error)
    message = error.get("message") or error.get("Message") or error.get("detail") or error
    text = message if isinstance(message, str) else json.dumps(message)
    metadata = error.get("metadata")  # OpenRouter's message is only "Provider returned error"
    return f"{text}: {metadata['raw']}" if isinstance(metadata, dict) and metadata.get("raw") else text


def _get_exception_status(exception: Exception, raw: RawResponse) -> int | None:
    if raw.status and "amazon.eventstream" not in raw.headers.get("content-type", ""):
        return raw.status  # LiteLLM reports a body that it cannot parse as a bad request
    if not raw.status and isinstance(exception, exceptions.APIConnectionError | exceptions.InternalServerError):
        return None
    return getattr(exception, "status_code", None)


def _get_embedded_status(error: Any) -> int:
    """Return the status that an error inside a 200 stands for."""
    for code in map(str, (error.get("code"), error.get("type")) if isinstance(error, dict) else ()):
        if re.fullmatch(r"[45][0-9][0-9]", code):
            return int(code)
        if code in _STATUS_OF_CODE:
            return _STATUS_OF_CODE[code]
    return 400 if _CONTENT_POLICY.search(str(error)) else 502


def _get_retry_after(raw: RawResponse) -> float:
    gemini_delays = [str(delay).removesuffix("s") for delay in raw.find_values("error.details.retryDelay")]
    value = raw.headers.get("retry-after") or next(iter(gemini_delays), "")
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value):
        return float(value)
    with suppress(ValueError):
        return parsedate_to_datetime(value).timestamp() - time.time()
    return 0
