"""Terminal output. Control characters are replaced, so that untrusted text cannot emit escape sequences."""

import json
import re
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from trillian_actors.exceptions import truncate_to_line

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def replace_control_characters(text: str) -> str:
    return _CONTROL_CHARACTERS.sub("\ufffd", text.replace("\r\n", "\n"))


def show(text: str, end: str = "\n") -> None:
    """Print `text`. It is written unmodified to a file or pipe."""
    print(replace_control_characters(text) if sys.stdout.isatty() else text, end=end, flush=True)


def warn(text: str) -> None:
    print(replace_control_characters(text), file=sys.stderr, flush=True)


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=float))


def show_result(value: object, as_json: bool, text: str, end: str = "\n") -> None:
    """Print `value` as JSON if `as_json` is true, else `text`."""
    if as_json:
        show_json(value)
    else:
        show(text, end)


def show_rows(rows: Sequence[Mapping[str, Any]], as_json: bool, columns: str, empty_message: str) -> None:
    """Print `rows` as JSON, or as a table of the space-separated `columns`. The last gets the remaining width."""
    if as_json:
        return show_json(rows)
    if not rows:
        return warn(empty_message)
    names = columns.split()
    table = [
        [name.upper() for name in names],
        *(
            [replace_control_characters(truncate_to_line(_get_cell_value(row[name]), 500)) for name in names]
            for row in rows
        ),
    ]
    widths = [max(len(row[column]) for row in table) for column in range(len(names) - 1)]
    remaining_width = max(shutil.get_terminal_size((200, 0)).columns - sum(widths) - 2 * len(widths), 30)
    for *cells, last_cell in table:
        print(
            "  ".join(
                [*map(str.ljust, cells, widths, strict=False), truncate_to_line(last_cell, remaining_width)]
            ).rstrip()
        )


def format_local_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))


def _get_cell_value(value: object) -> object:
    return "" if value is None else value
