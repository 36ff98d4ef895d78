"""Reads and walks the files of a workspace, for the file tools. It follows no symbolic link."""

import codecs
import io
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO

from trillian_actors.exceptions import InvalidArgumentError, NotFoundError
from trillian_actors.features.sandbox.workspace import Workspace
from trillian_actors.utils.decoding import detect_encoding, is_binary
from trillian_actors.utils.editing import BYTE_ORDER_MARK
from trillian_actors.utils.similarity import MAX_CANDIDATE_PATHS, suggest_paths

BLOCK_BYTES = 2**17
MAX_LINE_CHARACTERS = 20_000_000
MAX_RESULT_CHARACTERS = 50_000
SKIPPED_DIRECTORIES = {
    *(".git", ".hg", ".svn"),
    *("node_modules", "bower_components", "vendor", ".venv", "venv", "site-packages", ".tox", ".nox"),
    *("__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"),
}
_MOUNTED_DIRECTORIES = {".venv", "venv", "node_modules"}
_MARKUP_SUFFIXES = (".html", ".htm", ".xhtml", ".xml")


class BinaryFileError(InvalidArgumentError):
    """A file is not text."""


@contextmanager
def suggest_paths_if_missing(workspace: Workspace, path: Path) -> Iterator[None]:
    """Turn the error for a `path` that does not exist into one that names the nearest paths."""
    try:
        yield
    except FileNotFoundError:
        if mounted := _MOUNTED_DIRECTORIES.intersection(path.parts):
            raise NotFoundError(
                f"No such file or directory: {path}. If {min(mounted)} is part of the project's mounted environment, "
                "only commands can see it: use exec_run."
            ) from None
        entries = walk_directory(workspace, Path(), lambda name: name not in SKIPPED_DIRECTORIES)
        candidates = (entry_path for entry_path, _ in islice(entries, MAX_CANDIDATE_PATHS))
        hint = suggest_paths(str(path), candidates) or " Find it with file_glob."
        raise NotFoundError(f"No such file or directory: {path}.{hint}") from None


def walk_directory(
    workspace: Workspace, directory: Path, should_enter: Callable[[str], bool]
) -> Iterator[tuple[str, int]]:
    """Yield the path of each entry below `directory`, and a descriptor of its parent that is valid until the next.

    A directory's path ends with a slash. `should_enter` gets the name of each subdirectory.
    """
    pending = [directory]
    while pending:
        current = pending.pop()
        workspace.cancellation.raise_if_cancelled()
        with ExitStack() as stack:
            try:
                descriptor = stack.enter_context(workspace.open_directory(current))
                names = list_directory(descriptor)
            except OSError:  # a running job removed it, or made it unreadable
                if current == directory:
                    raise
                continue
            prefix = f"{current}/" if current.parts else ""
            yield from ((prefix + name, descriptor) for name in names)
        pending += [current / name for name in reversed(names) if name.endswith("/") and should_enter(name[:-1])]


def list_directory(descriptor: int) -> list[str]:
    """Return the sorted names of the entries. A directory's name ends with a slash."""
    with os.scandir(descriptor) as entries:
        return sorted(f"{entry.name}/" if entry.is_dir(follow_symlinks=False) else entry.name for entry in entries)


def detect_file_encoding(path: str, data: bytes) -> str:
    return detect_encoding(data, is_markup=path.lower().endswith(_MARKUP_SUFFIXES))


def read_blocks(workspace: Workspace, file: IO[bytes], path: str) -> Iterator[str]:
    """Yield the text of `file` in blocks of whole lines, so that a file of any size takes little memory.

    Raises:
        BinaryFileError: If the file is not text.
        InvalidArgumentError: If a line is longer than MAX_LINE_CHARACTERS.
    """
    data = _read_block(file)
    if is_binary(data):
        raise BinaryFileError(f"{path} is binary; inspect it with a command, or store it with doc_from_file.")
    encoding = detect_file_encoding(path, data)
    is_undecided = encoding == "utf-8" and data.isascii()
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    text = decoder.decode(data).removeprefix(BYTE_ORDER_MARK)
    while data := _read_block(file):
        workspace.cancellation.raise_if_cancelled()
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1  # a final CR may be half of a CRLF
        yield text[:end]
        if len(text) - end > MAX_LINE_CHARACTERS:
            raise InvalidArgumentError(
                f"{path} has a line of over {MAX_LINE_CHARACTERS:,} characters; inspect it with a command."
            )
        if is_undecided and not data.isascii():
            decoder = codecs.getincrementaldecoder(detect_encoding(data))("replace")
            is_undecided = False
        text = text[end:] + decoder.decode(data)
    yield text + decoder.decode(b"", final=True)


def split_lines(text: str) -> list[str]:
    """Split after LF, CRLF and CR. `str.splitlines` would also split at form feeds and other separators."""
    return io.StringIO(text, newline="").readlines()


def _read_block(file: IO[bytes]) -> bytes:
    return file.read(BLOCK_BYTES) + file.readline(8 * BLOCK_BYTES)
