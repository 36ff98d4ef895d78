"""Converts HTML to plain text or Markdown, for pages, feeds and mail.

All visible text is kept. An article extractor would discard link lists, prices and status lines without notice.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import urljoin

NAVIGATION_HEADING = "[Navigation and footer of the page]"
MAX_LIST_INDENT = 10
MIN_UNIQUE_WORD_RATIO = 0.1

_HIDDEN_TAGS = {"script", "style", "template", "noscript", "iframe", "noframes", "noembed"}
_BLOCK_TAG = re.compile(r"p|div|br|hr|li|d[dt]|tr|h[1-6]|title|pre|blockquote|section|article|header|footer|nav|option")
_MORE_BLOCK_TAGS = {"ul", "ol", "dl", "table", "caption", "main", "aside", "figure", "figcaption", "summary", "address"}
_NAVIGATION_ROLES = {"navigation", "contentinfo"}
_INLINE_MARKERS = {"del": "~~", "s": "~~", "strike": "~~", "code": "`"}
_LINK_TARGET = re.compile(r"\]\(([^\s)]+)")

type Attributes = list[tuple[str, str | None]]


@dataclass
class Link:
    text: str
    url: str


class _TextParser(HTMLParser):
    """Collects one line per block, and the links. The `page` source compares this output across releases."""

    def __init__(self, base_url: str = "") -> None:
        super().__init__()
        self.parts: list[str] = []
        self.links: list[Link] = []
        self._base_url = base_url
        self._hidden_tag: str | None = None
        self._open_link: tuple[int, str] | None = None  # its first index in `parts`, and its URL

    def parse(self, html: str) -> None:
        self.feed(html.replace("<![", "<!-["))  # a comment, as in browsers; an unclosed one would hide the rest
        self.close()
        self._close_link()

    def handle_starttag(self, tag: str, attrs: Attributes) -> None:
        self._hidden_tag = self._hidden_tag or (tag if tag in _HIDDEN_TAGS else None)
        attributes = {name: value or "" for name, value in attrs}
        if tag == "base":
            self._base_url = resolve_link(self._base_url, attributes.get("href", ""))
        elif tag == "a" and not self._hidden_tag:
            self._close_link()
            target = attributes.get("href", "").strip()
            if target and not target.lower().startswith(("#", "javascript:", "data:")):
                self._open_link = (len(self.parts), resolve_link(self._base_url, target))
        self._open_element(tag, attributes)

    def handle_endtag(self, tag: str) -> None:
        if tag == "a":
            self._close_link()
        self._close_element(tag)
        if tag == self._hidden_tag:
            self._hidden_tag = None

    def handle_data(self, data: str) -> None:
        if not self._hidden_tag:
            self.parts.append(re.sub(r"\s+", " ", data))

    def _open_element(self, tag: str, attributes: dict[str, str]) -> None:
        self._close_element(tag)

    def _close_element(self, tag: str) -> None:
        if _BLOCK_TAG.fullmatch(tag):
            self.parts.append("\n")
        elif tag in ("td", "th"):
            self.parts.append(" ")

    def _close_link(self) -> None:
        if self._open_link:
            start_index, url = self._open_link
            self._open_link = None
            self._add_link(start_index, url)

    def _add_link(self, start_index: int, url: str) -> None:
        self.links.append(Link(normalize_whitespace("".join(self.parts[start_index:])), url))


class _MarkdownParser(_TextParser):
    """Collects Markdown lines. `parts` holds the current line, or the whole content of an open link or `pre`."""

    def __init__(self, base_url: str, move_navigation: bool) -> None:
        super().__init__(base_url)
        self.content_lines: list[str] = []
        self.navigation_lines: list[str] = []
        self._move_navigation = move_navigation
        self._navigation_tag = ""
        self._navigation_depth = 0
        self._list_counters: list[int | None] = []  # the next number of each open list; None for bullets
        self._line_prefix = ""
        self._is_preformatted = False

    def parse(self, html: str) -> None:
        super().parse(html)
        self._end_line()

    def handle_data(self, data: str) -> None:
        if self._is_preformatted and not self._hidden_tag:
            self.parts.append(data)
        else:
            super().handle_data(data)

    def _open_element(self, tag: str, attributes: dict[str, str]) -> None:
        if self._hidden_tag:
            return
        self._separate_element(tag)
        if self._navigation_depth:
            self._navigation_depth += tag == self._navigation_tag
        elif self._move_navigation and (tag in ("nav", "footer") or attributes.get("role") in _NAVIGATION_ROLES):
            self._navigation_tag = tag
            self._navigation_depth = 1
        if tag == "pre":
            self._close_link()
            self._end_line()
            self._is_preformatted = True
        elif tag in ("ul", "ol"):
            start = attributes.get("start", "")
            first_number = int(start) if re.fullmatch("[0-9]{1,9}", start) else 1
            self._list_counters.append(first_number if tag == "ol" else None)
        elif tag == "li":
            self._line_prefix = self._take_list_marker()
        elif re.fullmatch("h[1-6]", tag):
            self._line_prefix = "#" * int(tag[1]) + " "
        elif tag == "img" and (description := attributes.get("alt", "").strip()):
            self.parts.append(f" [image: {description}] ")
        elif tag == "sup":
            self.parts.append("^")

    def _close_element(self, tag: str) -> None:
        if self._hidden_tag:
            return
        if tag == "pre":
            self._close_link()
            self._end_line()
            self._is_preformatted = False
        self._separate_element(tag)
        if tag in ("ul", "ol") and self._list_counters:
            self._list_counters.pop()
        if re.fullmatch("li|h[1-6]", tag) and not self._open_link:
            self._line_prefix = ""
        if self._navigation_depth and tag == self._navigation_tag:
            self._navigation_depth -= 1

    def handle_starttag(self, tag: str, attrs: Attributes) -> None:
        if tag in ("td", "th") and not self._hidden_tag:
            self.parts.append(" | ")
        super().handle_starttag(tag, attrs)

    def _separate_element(self, tag: str) -> None:
        if self._is_preformatted:
            if tag in ("br", "div"):
                self.parts.append("\n")
        elif tag in _INLINE_MARKERS:
            self.parts.append(_INLINE_MARKERS[tag])
        elif _BLOCK_TAG.fullmatch(tag) or tag in _MORE_BLOCK_TAGS:
            if self._open_link and tag in ("li", "tr"):  # the end tag of the link is missing
                self._close_link()
            self._end_line()

    def _take_list_marker(self) -> str:
        indent = "  " * min(len(self._list_counters) - 1, MAX_LIST_INDENT)
        if not self._list_counters or (number := self._list_counters[-1]) is None:
            return f"{indent}- "
        self._list_counters[-1] = number + 1
        return f"{indent}{number}. "

    def _add_link(self, start_index: int, url: str) -> None:
        raw_text = "".join(self.parts[start_index:])
        text = " ".join(raw_text.split())
        link = url if url in (text, f"mailto:{text}") else f"[{text}]({url.replace(' ', '%20')})"
        leading_space = " " if raw_text[:1].isspace() else ""
        trailing_space = " " if raw_text[-1:].isspace() else ""
        self.parts[start_index:] = [leading_space, link, trailing_space]

    def _end_line(self) -> None:
        if self._open_link:
            self.parts.append(" ")
            return
        text = "".join(self.parts)
        self.parts.clear()
        if not text.replace("|", "").strip():  # also the empty cells of a layout table
            return
        lines = self.navigation_lines if self._navigation_depth else self.content_lines
        if self._is_preformatted:
            lines += ["```", text.replace("\r\n", "\n").strip("\n"), "```"]
        else:
            line = " ".join(text.split())
            is_single_cell = line.count("|") == 1
            lines.append(self._line_prefix + (line.removeprefix("| ") if is_single_cell else line))
        self._line_prefix = ""


def extract_text(html: str) -> str:
    """Return the visible text of `html`, one line per block."""
    return extract_text_and_links(html, "")[0]


def extract_text_and_links(html: str, base_url: str) -> tuple[str, list[Link]]:
    parser = _TextParser(base_url)
    parser.parse(html)
    return normalize_whitespace("".join(parser.parts)), parser.links


def convert_to_markdown(html: str, base_url: str = "", *, move_navigation: bool = False) -> str:
    """Return the visible content of `html` with its links, lists, headings, tables and preformatted text.

    Args:
        base_url: The URL that relative links are resolved against. They stay relative if it is empty.
        move_navigation: Whether navigation and footers are moved behind the content, under `NAVIGATION_HEADING`.
    """
    parser = _MarkdownParser(base_url, move_navigation)
    parser.parse(html)
    navigation = ["", NAVIGATION_HEADING, *parser.navigation_lines] if parser.navigation_lines else []
    return "\n".join(parser.content_lines + navigation).strip("\n")


def merge_alternatives(texts: Iterable[str]) -> str:
    """Return the most complete of several versions of one content, and each other version that adds to it.

    Senders often put a placeholder or a teaser into one version, and which one varies.
    """
    versions = sorted(filter(None, texts), key=lambda text: len(_find_words(text)), reverse=True)
    merged = versions[0] if versions else ""
    for text in versions[1:]:
        words = _find_words(text)
        has_new_words = len(words - _find_words(merged)) > MIN_UNIQUE_WORD_RATIO * len(words)
        if has_new_words or any(url not in merged for url in _LINK_TARGET.findall(text)):
            merged += f"\n\n[Alternative version]\n{text}"
    return merged


def resolve_link(base_url: str, link: str) -> str:
    with suppress(ValueError):
        return urljoin(base_url, link)
    return link


def normalize_whitespace(text: str) -> str:
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.splitlines())))


def _find_words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
