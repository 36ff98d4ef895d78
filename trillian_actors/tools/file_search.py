"""The tools that search a workspace: by path, and by content."""

import glob
import math
import re
import time
import unicodedata
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from trillian_actors.exceptions import InvalidArgumentError
from trillian_actors.features.environments.mounts import MOUNT_POINT
from trillian_actors.features.sandbox.workspace import Workspace
from trillian_actors.features.workspaces import filesystem
from trillian_actors.tools.definition import HiddenParameter, tool
from trillian_actors.tools.file_access import (
    MAX_RESULT_CHARACTERS,
    SKIPPED_DIRECTORIES,
    BinaryFileError,
    read_blocks,
    split_lines,
    suggest_paths_if_missing,
    walk_directory,
)

if TYPE_CHECKING:
    import regex  # unlike `re` it has a timeout; imported on use, because few actors need it

SEARCH_TIMEOUT_SECONDS = 20
MAX_UNROLLED_CHARACTERS = 500_000  # of a pattern, with its repeats written out
MAX_SHOWN_CHARACTERS = 300  # of one line
MAX_GLOB_ALTERNATIVES = 100
# A pattern without these matches a block of lines whenever it matches one of them, and never scans past a line.
_LINE_DEPENDENT_SYNTAX = re.compile(r"[$^\n]|\\[^\Wwdb]|\(\?[^:]|[*+?}]\+|\(\*|\[:")

Pattern = Annotated[str, Field(max_length=1000)]
Limit = Annotated[int, Field(ge=1, le=1000)]


@tool(runs_outside_transaction=True, is_idempotent=True)
def file_glob(
    workspace: Workspace, pattern: Pattern, path: str = ".", limit: Limit = 200, dir_name: HiddenParameter[str] = ""
) -> str:
    """Find workspace files by a glob pattern. It skips .git and dependency directories, such as node_modules and
    .venv, unless pattern or path names them.

    Args:
        pattern: Such as `src/**/*.{ts,tsx}`. Without a slash, as in `test_*.py`, it matches file names at any depth.
        path: The directory to search. Default: the workspace root.
        limit: The most paths to return, up to 1000. Default: 200.
    """
    search = _Search(workspace, workspace.resolve_path(path, dir_name), limit)
    with suggest_paths_if_missing(workspace, search.start):
        try:
            for file_path, _ in search.find_files(pattern):
                search.add_match(file_path)
        except _LimitReachedError, TimeoutError:
            return search.format_result(is_complete=False)
    return search.format_result(is_complete=True)


@tool(runs_outside_transaction=True, is_idempotent=True)
def file_grep(
    workspace: Workspace,
    pattern: Pattern,
    path: str = ".",
    path_glob: Pattern = "*",
    case_insensitive: bool = False,
    context_lines: Annotated[int, Field(ge=0, le=100)] = 0,
    limit: Limit = 200,
    dir_name: HiddenParameter[str] = "",
) -> str:
    """Search the lines of workspace files by a regular expression. A match is shown as `path:line: text`. It skips
    binary files, and also .git and dependency directories, such as node_modules and .venv, unless path or pathGlob
    names them.

    Args:
        pattern: A Python regular expression, matched against one line at a time.
        path: The file or directory to search. Default: the workspace root.
        path_glob: Search only the files that match this glob, such as `*.py` or `src/**/*.{ts,tsx}`.
        case_insensitive: Ignore letter case. Default: false.
        context_lines: How many lines to show before and after each match, up to 100. Default: 0.
        limit: The most matching lines to return, up to 1000. Default: 200.
    """
    search = _Search(workspace, workspace.resolve_path(path, dir_name), limit)
    grep = _Grep(search, _compile_pattern(pattern, case_insensitive), context_lines)
    with suggest_paths_if_missing(workspace, search.start):
        try:
            if (workspace.root / search.start).is_dir():
                grep.search_directory(path_glob)
            else:
                with workspace.open(search.start) as file:
                    grep.search_file(str(search.start), read_blocks(workspace, file, str(search.start)))
        except _LimitReachedError, TimeoutError:
            return search.format_result(is_complete=False)
    return search.format_result(is_complete=True)


class _LimitReachedError(Exception):
    """The result has reached its match or character limit."""


@dataclass
class _Search:
    """The scope, the limits and the result of one call."""

    workspace: Workspace
    start: Path
    limit: int
    deadline: float = field(default_factory=lambda: time.monotonic() + SEARCH_TIMEOUT_SECONDS)
    lines: list[str] = field(default_factory=list)
    match_count: int = 0
    character_count: int = 0
    current_path: str = ""
    skipped_directories: set[str] = field(default_factory=set)
    unreadable_paths: list[str] = field(default_factory=list)

    def find_files(self, pattern: str) -> Iterator[tuple[str, int]]:
        """Yield what `walk_directory` does for the files that match `pattern`, relative to `start` or to the root."""
        pattern = pattern.removeprefix(f"{MOUNT_POINT}/").removeprefix("./")
        compiled = _compile_glob(pattern)
        explicit_names = {*re.split(r"[/{},]", pattern), *self.start.parts}
        if explicit_names & {".venv", "venv", ".tox", ".nox"}:
            explicit_names.add("site-packages")
        prefix = f"{self.start}/"

        def should_enter(name: str) -> bool:
            if name in SKIPPED_DIRECTORIES and name not in explicit_names:
                self.skipped_directories.add(name)
                return False
            return True

        for path, parent in walk_directory(self.workspace, self.start, should_enter):
            self.current_path = path
            timeout = self.get_timeout()
            if not path.endswith("/") and (
                compiled.match(path.removeprefix(prefix), timeout=timeout) or compiled.match(path, timeout=timeout)
            ):
                yield path, parent

    def get_timeout(self) -> float:
        if (timeout := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return timeout

    def add_match(self, *lines: str) -> None:
        if self.match_count == self.limit:
            raise _LimitReachedError
        self.match_count += 1
        self.add_lines(*lines)

    def add_lines(self, *lines: str) -> None:
        for line in lines:
            self.character_count += len(line) + 1
            if self.character_count > MAX_RESULT_CHARACTERS:
                raise _LimitReachedError
            self.lines.append(line)

    def format_result(self, is_complete: bool) -> str:
        notes = []
        if is_complete and not self.lines:
            notes.append("Nothing matches.")
            if skipped := sorted(name for name in self.skipped_directories if name != ".git" and "cache" not in name):
                notes.append(f"[Not searched: {', '.join(skipped)}. Give one as path to search it.]")
        elif not is_complete and (self.match_count == self.limit or self.character_count > MAX_RESULT_CHARACTERS):
            notes.append("[More match: narrow the search, or raise limit.]")
        elif not is_complete:
            notes.append(
                f"[Timed out after {SEARCH_TIMEOUT_SECONDS} s, at {self.current_path or self.start}: "
                "narrow the path or simplify the pattern.]"
            )
        if self.unreadable_paths:
            notes.append(f"[{len(self.unreadable_paths):,} unreadable files, such as {self.unreadable_paths[0]}.]")
        return "\n".join(self.lines + notes)


@dataclass
class _Grep:
    search: _Search
    pattern: regex.Pattern[str]
    context_lines: int

    def __post_init__(self) -> None:
        self._can_skip_blocks = not _LINE_DEPENDENT_SYNTAX.search(self.pattern.pattern)

    def search_directory(self, path_glob: str) -> None:
        workspace = self.search.workspace
        for path, parent in self.search.find_files(path_glob):
            workspace.cancellation.raise_if_cancelled()
            try:
                with filesystem.open_file(parent, path) as file:
                    self.search_file(path, read_blocks(workspace, file, path))
            except BinaryFileError:
                continue
            except TimeoutError:  # a subclass of OSError
                raise
            except OSError, InvalidArgumentError:
                absolute_path = workspace.root / path
                if not absolute_path.is_symlink() and absolute_path.is_file():
                    self.search.unreadable_paths.append(path)

    def search_file(self, path: str, blocks: Iterator[str]) -> None:
        search = self.search
        preceding = deque[str](maxlen=self.context_lines)  # the latest lines that are not in the result
        number = 0
        context_end = 0  # the number of the last line of the latest match's context
        for block in blocks:
            if not self.pattern.pattern.isascii():  # an accent can be a character of its own, as macOS writes it
                block = unicodedata.normalize("NFC", block)
            lines = split_lines(block)
            if (
                self._can_skip_blocks
                and number >= context_end
                and not self.pattern.search(block, timeout=search.get_timeout())
            ):
                number += len(lines)
                preceding.extend(lines[-self.context_lines :] if self.context_lines else ())
                continue
            for line in lines:
                number += 1
                if match := self.pattern.search(line.rstrip("\r\n"), timeout=search.get_timeout()):
                    first_number = number - len(preceding)
                    is_new_group = not context_end or first_number > context_end + 1
                    separator = ["--"] if self.context_lines and search.lines and is_new_group else []
                    context = [f"{path}-{n}- {_shorten_line(text)}" for n, text in enumerate(preceding, first_number)]
                    search.add_match(*separator, *context, f"{path}:{number}: {_shorten_line(line, match.start())}")
                    preceding.clear()
                    context_end = number + self.context_lines
                elif number <= context_end:
                    search.add_lines(f"{path}-{number}- {_shorten_line(line)}")
                else:
                    preceding.append(line)


def _shorten_line(line: str, match_offset: int = 0) -> str:
    """Return `line` without its ending, or if it is long, the part around `match_offset`."""
    line = line.rstrip("\r\n")
    if len(line) <= MAX_SHOWN_CHARACTERS:
        return line
    start = max(match_offset - MAX_SHOWN_CHARACTERS // 3, 0)
    end = start + MAX_SHOWN_CHARACTERS
    return f"{'…' if start else ''}{line[start:end]}{'…' if end < len(line) else ''}"


def _compile_glob(pattern: str) -> regex.Pattern[str]:
    import regex

    pending = [pattern]
    expressions = []
    while pending:
        current = pending.pop()
        if braces := re.search(r"\{([^{}]*,[^{}]*)\}", current):
            pending += [current[: braces.start()] + option + current[braces.end() :] for option in braces[1].split(",")]
        else:
            anchored = current if "/" in current else f"**/{current}"
            expressions.append(glob.translate(re.sub("/$", "/**", anchored), recursive=True, include_hidden=True))
        if len(expressions) > MAX_GLOB_ALTERNATIVES:
            raise InvalidArgumentError(
                f"The braces of the glob expand to over {MAX_GLOB_ALTERNATIVES} alternatives; use fewer."
            )
    return regex.compile("|".join(expressions))


def _compile_pattern(pattern: str, case_insensitive: bool) -> regex.Pattern[str]:
    """Compiling writes repeats out and has no timeout. The size estimate takes all repeated groups to be nested."""
    import regex

    if re.search(r"\(\?\w*x", pattern):  # it could hide a count from the estimate
        raise InvalidArgumentError("The verbose flag is not supported; write the pattern without it.")
    group_counts = [int(count or 1) + 1 for count in re.findall(r"\)(?:\+|\{(\d+))", pattern)]
    atom_counts = [int(count) + 1 for count in re.findall(r"(?<!\))\{(\d+)", pattern)]
    if len(pattern) * math.prod(group_counts) * max(atom_counts, default=1) > MAX_UNROLLED_CHARACTERS:
        raise InvalidArgumentError("The pattern repeats too much; use smaller counts, or * instead.")
    try:
        return regex.compile(unicodedata.normalize("NFC", pattern), regex.IGNORECASE if case_insensitive else 0)
    except regex.error as error:
        raise InvalidArgumentError(
            f"The pattern is not a valid regular expression: {error}. Escape a literal character with \\."
        ) from None
