"""The `http` source: a paginated JSON API."""

import asyncio
import re
from typing import Any
from urllib.parse import urljoin

from trillian_actors.exceptions import InvalidArgumentError
from trillian_actors.features.triggers import expressions
from trillian_actors.features.triggers.sources import fetching
from trillian_actors.features.triggers.sources.context import (
    MAX_BYTES,
    MAX_ITEMS,
    PollContext,
    SourceResponse,
    decode_json,
    extract_entries,
)
from trillian_actors.network.http import Response

MAX_PAGES = 100
NO_CONTENT = 204
PAGE_CACHE_TTL_SECONDS = 3600
_LINK = re.compile(r"<([^<>]*)>([^<]*)")
_IS_NEXT = re.compile(r"""\brel\s*=\s*(?:"[^"]*\b|'?)next\b""", re.IGNORECASE)


async def read_source(context: PollContext) -> SourceResponse:
    """Revalidate every cached page, and read all pages again if any has changed.

    A new item can be on any page, and one page's ETag says nothing about the next.
    """
    source = context.source
    cursor = context.cursor
    is_expired = "until" in cursor and not 0 < cursor["until"] - context.db.now() <= PAGE_CACHE_TTL_SECONDS
    cached_pages = [] if is_expired else cursor.get("pages", [])
    previous_url = source.address
    for page_number, (link, conditions) in enumerate(cached_pages, 1):
        response = await fetching.fetch_url(
            context, urljoin(previous_url, link) if link else source.address, conditions
        )
        previous_url = response.url
        if response.status != fetching.NOT_MODIFIED and page_number == 1:
            return await _read_pages(context, response)
        if response.status != fetching.NOT_MODIFIED:
            break
        if page_number == len(cached_pages) and (
            page_number == source.pages or not _find_next_link(response, None, None)
        ):
            return SourceResponse([], cursor, retry_after_seconds=fetching.get_retry_delay(response.headers))
    return await _read_pages(context, await fetching.fetch_url(context, source.address, {}))


async def _read_pages(context: PollContext, response: Response) -> SourceResponse:
    source = context.source
    byte_count = 0
    link = ""
    pages = list[list[Any]]()
    result = SourceResponse([])
    while True:
        pages.append([link, fetching.build_conditional_headers(response)])
        body = None if response.status == NO_CONTENT else await asyncio.to_thread(decode_json, response.body)
        page = [] if body is None else await asyncio.to_thread(extract_entries, body, source.items)
        result.entries += page
        byte_count += len(response.body)
        result.retry_after_seconds = fetching.get_retry_delay(response.headers)
        if not (link := _find_next_link(response, body, source.next)) or len(pages) == source.pages:
            break
        if len(pages) == MAX_PAGES or len(result.entries) > MAX_ITEMS or byte_count > MAX_BYTES:
            raise InvalidArgumentError(
                f"The list has over {MAX_PAGES} pages, {MAX_ITEMS:,} items or {MAX_BYTES // 2**20} MB. "
                "Narrow the address, or, if the newest come first, read only the start with `pages: 2`."
            )
        response = await fetching.fetch_url(context, urljoin(response.url, link), {})
    # A server can repeat a secret in a link.
    if all(conditions and context.secret_resolver.redact_secrets(url) == url for url, conditions in pages):
        result.cursor["pages"] = pages
        # A full last page can gain a successor and keep its ETag. Page sizes are usually multiples of 5.
        if page and not link and (len(page) % 5 == 0 or len(page) * len(pages) == len(result.entries) > len(page)):
            result.cursor["until"] = context.db.now() + PAGE_CACHE_TTL_SECONDS
    return result


def _find_next_link(response: Response, body: Any, path: str | None) -> str:
    """Return the link as the server gave it. Resolving it could copy a secret from the URL of `response`."""
    links = (url for url, parameters in _LINK.findall(response.headers.get("Link", "")) if _IS_NEXT.search(parameters))
    link = expressions.get_field(body, path) if path else next(links, None)
    if path and link and not (isinstance(link, str) and re.match(r"https?://|\.*/|[^?]*\?", link)):
        raise InvalidArgumentError(
            f"The answer has no URL at {path}. Correct `next`, or remove it to read the first page alone."
        )
    return str(link or "")
