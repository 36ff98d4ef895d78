"""Changes a text and preserves its encoding, byte order mark and line endings. Models write LF and plain Unicode."""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import accumulate

from trillian_actors.exceptions import InvalidArgumentError
from trillian_actors.utils.similarity import find_nearest_text

BYTE_ORDER_MARK = "\ufeff"

_MAX_RESULT_CHARACTERS = 2**24
_MAX_TOLERANT_CHARACTERS = 20_000  # of old_text and new_text together, because their diff is quadratic
_LOOKAHEAD_CHARACTERS = 1000
_LINE_ENDING = re.compile(r"(\r\n|\n|\r)")
# What a model types for characters that it cannot tell apart. An undecodable byte is shown to it as U+FFFD.
_LOOKALIKES = str.maketrans("‘’‚“”„\u00a0\u202f", "'''\"\"\"  ") | dict.fromkeys(range(0xDC80, 0xDD00), 0xFFFD)


def decode_losslessly(data: bytes, encoding: str) -> str:
    """Return a text from which `encode_text` restores `data`, with its byte order mark and its invalid bytes.

    Raises:
        InvalidArgumentError: If `encoding` cannot restore `data`.
    """
    with suppress(UnicodeError):
        text = data.decode(encoding, "surrogateescape")
        if text.encode(encoding, "surrogateescape") == data:
            return text
    raise InvalidArgumentError(
        f"Not changed: re-encoding it as {encoding} would alter other bytes. Change it with a command."
    )


def encode_text(text: str, encoding: str) -> bytes:
    try:
        return text.encode(encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(
            f"Not changed: its encoding is {encoding}, which has no {text[error.start]!r}. "
            "Leave that character out, or first convert the file to UTF-8 with a command."
        ) from None


def match_format(text: str, original: str) -> str:
    """Return `text`, which replaces all of `original`, with the byte order mark and line endings of `original`."""
    if original.startswith(BYTE_ORDER_MARK):
        return BYTE_ORDER_MARK + _match_line_endings(text.removeprefix(BYTE_ORDER_MARK), original[1:])
    return _match_line_endings(text, original)


def append_text(content: str, text: str) -> str:
    return content + _match_line_endings(text, content)


def replace_text(content: str, old_text: str, new_text: str, replace_all: bool) -> tuple[str, int]:
    """Return `content` with `old_text` replaced, and the number of replacements.

    Line endings need not match. Without an exact match, neither need typographic quotes and non-breaking spaces.

    Raises:
        InvalidArgumentError: If `old_text` does not occur, or occurs several times and `replace_all` is false.
    """
    if content.startswith(BYTE_ORDER_MARK):
        old_text, new_text = (text.removeprefix(BYTE_ORDER_MARK) for text in (old_text, new_text))
    normalized, old_text, new_text = map(_normalize_line_endings, (content, old_text, new_text))
    if not old_text:
        raise InvalidArgumentError(
            "oldText is empty. To insert text, give a neighbouring line in both oldText and newText."
        )
    if old_text == new_text:
        raise InvalidArgumentError(
            "oldText and newText are equal, apart from line endings, which an edit never changes."
        )
    if old_text not in normalized and unicodedata.normalize("NFD", old_text) in normalized:  # as macOS writes accents
        old_text, new_text = (unicodedata.normalize("NFD", text) for text in (old_text, new_text))
    starts = _find_all(normalized, old_text)
    unchanged_spans = []
    if not starts and len(old_text) + len(new_text) <= _MAX_TOLERANT_CHARACTERS:
        starts = _find_all(normalized.translate(_LOOKALIKES), old_text.translate(_LOOKALIKES))
        unchanged_spans = _find_unchanged_spans(old_text, new_text) if starts else []
    _check_matches(normalized, old_text, starts, replace_all)
    if len(starts) * len(new_text) > _MAX_RESULT_CHARACTERS:
        raise InvalidArgumentError(
            f"Replacing {len(starts):,} occurrences would add over {_MAX_RESULT_CHARACTERS:,} characters."
        )

    crlf_offsets = [match.start() - index for index, match in enumerate(re.finditer("\r\n", content))]
    default_ending = _get_most_common_ending(content) or "\n"
    parts = []
    position = 0
    for start in starts:
        replacement = new_text
        for old_offset, new_offset, length in unchanged_spans:  # these keep the characters that the content has
            original = normalized[start + old_offset : start + old_offset + length]
            replacement = replacement[:new_offset] + original + replacement[new_offset + length :]
        content_start, content_end = (
            offset + bisect_left(crlf_offsets, offset) for offset in (start, start + len(old_text))
        )
        if "\n" in replacement:
            matched = content[content_start:content_end]
            next_ending = _LINE_ENDING.search(content, content_end, content_end + _LOOKAHEAD_CHARACTERS)
            if not _LINE_ENDING.search(matched):
                matched += next_ending[0] if next_ending else default_ending
            replacement = _match_line_endings(replacement, matched)
        parts += [content[position:content_start], replacement]
        position = content_end
    return "".join([*parts, content[position:]]), len(starts)


def describe_edit(replacement_count: int) -> str:
    return "Edited." if replacement_count == 1 else f"Edited: {replacement_count:,} occurrences replaced."


def _check_matches(content: str, old_text: str, starts: list[int], replace_all: bool) -> None:
    if not starts:
        readable = re.sub("[\udc80-\udcff]", "\ufffd", content.removeprefix(BYTE_ORDER_MARK))
        if nearest := find_nearest_text(readable, old_text):
            raise InvalidArgumentError(
                f"oldText was not found. The nearest match starts at line {nearest[0]}:\n{nearest[1]}"
            )
        raise InvalidArgumentError(
            "oldText was not found, and nothing is similar. Read the text again, and copy it exactly."
        )
    if len(starts) > 1 and not replace_all:
        line_numbers = dict.fromkeys(str(content.count("\n", 0, start) + 1) for start in starts[:10])
        raise InvalidArgumentError(
            f"oldText occurs {len(starts)} times, first at lines {', '.join(line_numbers)}. "
            "Include more of the surrounding text, or set replaceAll."
        )


def _find_all(content: str, text: str) -> list[int]:
    starts = []
    position = 0
    while (start := content.find(text, position)) >= 0:
        starts.append(start)
        position = start + len(text)
    return starts


def _find_unchanged_spans(old_text: str, new_text: str) -> list[tuple[int, int, int]]:
    """Return the offset in `old_text`, the offset in `new_text` and the length of each span that they share."""
    old_tokens, new_tokens = (re.findall(r"\w+|\W", text) for text in (old_text, new_text))
    old_offsets, new_offsets = ([0, *accumulate(map(len, tokens))] for tokens in (old_tokens, new_tokens))
    return [
        (old_offsets[old_index], new_offsets[new_index], old_offsets[old_index + size] - old_offsets[old_index])
        for old_index, new_index, size in SequenceMatcher(None, old_tokens, new_tokens).get_matching_blocks()
    ]


def _match_line_endings(text: str, original: str) -> str:
    """Give each line of `text` the ending that it has in `original`, or else the most common ending there."""
    default_ending = _get_most_common_ending(original)
    if not default_ending:
        return text
    parts = _LINE_ENDING.split(original)
    endings: dict[str, list[str]] = {}  # by line: those of its occurrences, the first one last
    for line, ending in zip(parts[-3::-2], parts[-2::-2], strict=True):
        endings.setdefault(line, []).append(ending)
    *lines, last_line = _normalize_line_endings(text).split("\n")
    return "".join(line + (endings[line].pop() if endings.get(line) else default_ending) for line in lines) + last_line


def _get_most_common_ending(text: str) -> str | None:
    counts = Counter(_LINE_ENDING.findall(text))
    return counts.most_common(1)[0][0] if counts else None


def _normalize_line_endings(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
