"""Conditional HTTP GET requests that respect rate limit headers."""

import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from trillian_actors.exceptions import ThrottledError, UnavailableError
from trillian_actors.features.triggers.sources.context import MAX_BYTES, PollContext
from trillian_actors.network import http
from trillian_actors.network.addresses import parse_url
from trillian_actors.network.http import Response

NOT_MODIFIED = 304
TIMEOUT_SECONDS = 30
MAX_DELAY_SECONDS = 86_400
_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


async def fetch_url(context: PollContext, url: str, conditional_headers: Mapping[str, str]) -> Response:
    """Send a GET request with `conditional_headers`. The source's headers are sent only to its own origin."""
    source_headers = context.source.headers if _get_origin(url) == _get_origin(context.source.address) else {}
    response = await http.send_request(
        url,
        context.settings.private_hosts,
        headers={**source_headers, **conditional_headers},
        seconds=TIMEOUT_SECONDS,
        max_bytes=MAX_BYTES,
    )
    if response.status < 300 or (response.status == NOT_MODIFIED and conditional_headers):
        return response
    if (delay_seconds := get_retry_delay(response.headers)) or response.status == 429:
        raise ThrottledError(
            delay_seconds or 60, f"The server answered {response.status} and requests a delay. Poll it less often."
        )
    remedy = "Check the address, and the secret in `headers`." if response.status < 500 else "This is a server error."
    raise UnavailableError(f"The server answered {response.status}. {remedy}")


def build_conditional_headers(response: Response) -> dict[str, str]:
    """Return the header for the next conditional request.

    An ETag is used alone if there is one: Last-Modified has a resolution of one second, and GitHub does not update it
    when an item is removed.
    """
    candidates = [
        (request_name, response.headers.get(response_name, "")) for response_name, request_name in _VALIDATORS.items()
    ]
    return dict([(name, value) for name, value in candidates if value and value.isascii()][:1])


def get_retry_delay(headers: Mapping[str, str]) -> float:
    """Return the delay in seconds that Retry-After, X-Poll-Interval or the rate limit headers request."""
    delays = [_parse_delay(headers.get("Retry-After", "")), _parse_delay(headers.get("X-Poll-Interval", ""))]
    for prefix in ("X-RateLimit", "RateLimit"):
        if headers.get(f"{prefix}-Remaining") == "0":
            delays.append(_parse_delay(headers.get(f"{prefix}-Reset", "60")))
    return min(max(0, *delays), MAX_DELAY_SECONDS)


def _parse_delay(text: str) -> float:
    """Parse a delay given as a duration, as seconds or milliseconds since the epoch, or as an HTTP date."""
    with suppress(ValueError, OverflowError):
        number = float(text) if text[:1].isdigit() else parsedate_to_datetime(text).timestamp()
        if number > 10**12:
            number /= 1000
        return number - time.time() if number > 10**9 else number
    return 0


def _get_origin(url: str) -> tuple[object, ...]:
    parsed = parse_url(url)
    return parsed.scheme, parsed.raw_host, parsed.port
