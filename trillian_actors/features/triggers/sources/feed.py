"""The `feed` source: RSS and Atom."""

import asyncio
import io
import re
import time
from typing import Any

import feedparser

from trillian_actors.exceptions import InvalidArgumentError
from trillian_actors.features.triggers.sources import fetching
from trillian_actors.features.triggers.sources.context import PollContext, SourceEntry, SourceResponse
from trillian_actors.network import markup
from trillian_actors.network.http import Response
from trillian_actors.records.triggers import compute_digest

_SURROGATES = re.compile(rb"(?:&#(?:x0*d[89a-f][0-9a-f]{2}|5[5-7][0-9]{3});)+", re.IGNORECASE)


async def read_source(context: PollContext) -> SourceResponse:
    response = await fetching.fetch_url(context, context.source.address, context.cursor)
    if response.status == fetching.NOT_MODIFIED:
        return SourceResponse([], context.cursor)
    entries = await asyncio.to_thread(_parse_entries, response, context.get_display_url(response))
    return SourceResponse(entries, fetching.build_conditional_headers(response))


def _parse_entries(response: Response, base_url: str) -> list[SourceEntry]:
    """Parse the feed, oldest entry first. feedparser gets a stream, because it treats bytes or text as a file name."""
    headers = {"content-type": "application/xml; charset=utf-8"}
    body = _SURROGATES.sub(_join_surrogates, response.decode_body().lstrip().encode(errors="replace"))
    parsed = feedparser.parse(io.BytesIO(body), response_headers=headers, sanitize_html=False)
    if not parsed.get("version"):
        raise InvalidArgumentError("The answer is not an RSS or Atom feed. Check the address, or use `page`.")
    oldest_first = reversed(parsed.entries)
    return [
        SourceEntry(_compute_entry_id(entry, response.url), _build_item(entry, parsed.feed, base_url))
        for entry in oldest_first
    ]


def _join_surrogates(match: re.Match[bytes]) -> bytes:
    """Combine character references to UTF-16 surrogates, which some feeds use for emoji and feedparser rejects."""
    numbers = re.findall(rb"#(\w+)", match[0])
    surrogates = "".join(chr(int(number) if number.isdigit() else int(number[1:], 16)) for number in numbers)
    return surrogates.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode("ascii", "xmlcharrefreplace")


def _build_item(entry: Any, feed: Any, base_url: str) -> dict[str, Any]:
    date = entry.get("published_parsed") or entry.get("updated_parsed")
    link = _resolve_entry_link(entry, base_url)
    enclosures = [*entry.get("enclosures", []), *entry.get("media_content", [])]
    enclosure_urls = filter(None, (enclosure.get("href") or enclosure.get("url") for enclosure in enclosures))
    content_base = link if link.startswith(("http://", "https://")) else base_url
    return {
        "id": entry.get("id", ""),
        "feed": _get_plain_text(feed.get("title_detail")),
        "title": _get_plain_text(entry.get("title_detail")),
        "link": link,
        "author": entry.get("author", ""),
        "date": date and time.strftime("%Y-%m-%dT%H:%M:%SZ", date),
        "tags": [tag["term"] for tag in entry.get("tags", []) if tag.get("term")],
        "text": markup.merge_alternatives(_render_content(part, content_base) for part in _list_contents(entry)),
        "enclosures": [markup.resolve_link(base_url, url) for url in dict.fromkeys(enclosure_urls)],
    }


def _get_plain_text(detail: Any) -> str:
    if not detail:
        return ""
    return markup.extract_text(detail.value) if "html" in detail.type else detail.value


def _list_contents(entry: Any) -> list[Any]:
    return list(filter(None, [*entry.get("content", []), entry.get("summary_detail")]))


def _render_content(detail: Any, base_url: str) -> str:
    return markup.convert_to_markdown(detail.value, base_url) if "html" in detail.type else str(detail.value)


def _resolve_entry_link(entry: Any, base_url: str) -> str:
    link = entry.get("link", "")
    return str(link and feedparser.urls.make_safe_absolute_uri(base_url, link))


def _compute_entry_id(entry: Any, feed_url: str) -> str:
    """Return the entry's id, or else a digest of link and title, because some feeds give all entries the same link."""
    if entry.get("id"):
        return str(entry["id"])
    title = next(filter(None, map(_get_plain_text, [entry.get("title_detail"), *_list_contents(entry)])), "")
    return compute_digest(_resolve_entry_link(entry, feed_url), title).hex()
