"""The `page` source: a web page, which yields one item whenever its text changes."""

import asyncio

from trillian_actors.exceptions import InvalidArgumentError
from trillian_actors.features.triggers.sources import fetching
from trillian_actors.features.triggers.sources.context import PollContext, SourceEntry, SourceResponse
from trillian_actors.network import markup
from trillian_actors.network.http import Response
from trillian_actors.utils.validation import MAX_TEXT_BYTES


async def read_source(context: PollContext) -> SourceResponse:
    cursor = context.cursor
    response = await fetching.fetch_url(context, context.source.address, cursor.get("conditions", {}))
    if response.status == fetching.NOT_MODIFIED:
        return SourceResponse([], cursor)
    url = context.get_display_url(response)
    text, links = await asyncio.to_thread(_parse_page, response, url)
    text = await asyncio.to_thread(context.secret_resolver.redact_secrets, text)
    previous_text = cursor.get("text", "")
    if len(text) > MAX_TEXT_BYTES:
        raise InvalidArgumentError("The page has over 1 MB of text. Watch a smaller one.")
    change_count = cursor.get("change", 0)  # the entry id is a counter, so that reverting to an earlier text also fires
    if text != previous_text:
        change_count += 1
    added = _subtract_lines(text, previous_text)
    item = {
        "url": url or context.configured_source.address,
        "added": added,
        "removed": _subtract_lines(previous_text, text),
        "links": await asyncio.to_thread(_select_links, links, added),
        "text": text,
    }
    entries = [SourceEntry(f"change {change_count}", item)] if text != previous_text else []
    return SourceResponse(
        entries, {"conditions": fetching.build_conditional_headers(response), "text": text, "change": change_count}
    )


def _subtract_lines(text: str, other: str) -> str:
    """Return the lines of `text` that are not in `other`."""
    other_lines = set(other.splitlines())
    return "\n".join(line for line in text.splitlines() if line not in other_lines)


def _parse_page(response: Response, base_url: str) -> tuple[str, list[markup.Link]]:
    if "html" in (response.media_type or "html"):
        return markup.extract_text_and_links(response.decode_body(), base_url)
    return markup.normalize_whitespace(response.decode_body()), []


def _select_links(links: list[markup.Link], added: str) -> list[dict[str, str]]:
    """Return the distinct links that have text in the lines `added`. A changed link target alone is no change."""
    selected = {(link.text, link.url): None for link in links if any(line in added for line in link.text.splitlines())}
    return [{"text": text, "url": url} for text, url in selected]
