"""Paginates texts that exceed the context window: each is stored in full, shown truncated, and read in pages."""

import json
import re
from typing import Annotated

from pydantic import Field, NonNegativeInt

from trillian_actors.exceptions import NotFoundError
from trillian_actors.tools.context import ToolContext
from trillian_actors.tools.definition import tool

_TRUNCATION_NOTE = re.compile(
    r'\[Cut at \d+ of \d+ characters\. Go on with read_more\(ref="\d+\.\w+", offset=\d+\)\.\]'
)
TRUNCATION_NOTE_BYTES = 120
BYTES_PER_TOKEN = 4  # until the provider has reported a count


def get_json_size(value: object) -> int:
    """Return the size of `value` in bytes as JSON. Escapes make non-Latin text larger, as tokenizers do."""
    return len(json.dumps(value))


def truncate_to_json_size(text: str, size: int) -> str:
    """Return the longest prefix of `text`, approximately, whose size as JSON is at most `size`."""
    text = text[:size]
    while text and (excess := (get_json_size(text) - 2) / size) > 1:
        text = text[: int(len(text) / excess)]
    return text


def get_page(text: str, size: int, ref: str, offset: int = 0) -> str:
    """Return the page of `text` at `offset`, with a note on how to continue if it is truncated.

    `ref` is a step number, a dot, and the index of an input or "r" for the step's result.
    """
    page = truncate_to_json_size(text[offset : offset + size], size)
    end = offset + len(page)
    if end >= len(text):
        return page
    return f'{page}\n[Cut at {end} of {len(text)} characters. Go on with read_more(ref="{ref}", offset={end}).]'


def contains_truncation_note(text: str) -> bool:
    """Return whether `text` contains the note that `get_page` appends.

    A model that copies a truncated page into an argument copies this note too. No other signal of that exists.
    """
    return bool(_TRUNCATION_NOTE.search(text))


def slice_text(text: str, offset: int, size: int, closing: str = "") -> str:
    """Return `size` characters from `offset`, followed by the next offset or, at the end, by `closing`."""
    end = offset + size
    suffix = f"\n[{len(text) - end:,} more characters: call again with offset={end}.]" if len(text) > end else closing
    return (text[offset:end] + suffix) or "(empty)"


@tool()
def read_more(
    call: ToolContext, ref: Annotated[str, Field(pattern=r"^[0-9]{1,9}\.([0-9]{1,3}|r)$")], offset: NonNegativeInt
) -> str:
    """Read on in a text that was cut. Use it only when a note at the text's end says so.

    Args:
        ref: The `ref` in that note.
        offset: The `offset` in that note.
    """
    number, text_key = ref.split(".")
    step = call.step if int(number) == call.step.number else call.db.steps.get_by_number(call.process.id, int(number))
    texts = {str(index): event.text for index, event in enumerate(step.inputs)} if step else {}
    if step and step.result:
        texts["r"] = step.result.text
    if text_key not in texts:
        raise NotFoundError(f"Nothing was cut at {ref}. Copy ref from the note that ends the cut text.")
    return get_page(texts[text_key], call.page_bytes - TRUNCATION_NOTE_BYTES, ref, offset) or "(end)"
