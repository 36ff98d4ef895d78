"""Accesses files below a root without following symbolic links, even one that is created concurrently."""

import os
import stat
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import IO

from trillian_actors.exceptions import InvalidArgumentError

MAX_DEPTH = 100

type PathFilter = Callable[[str, bool], bool]  # (path, is_directory) -> whether to include the path
type ScannedFile = tuple[str, int, os.stat_result]  # path, descriptor of its parent, status


@contextmanager
def open_directory(root: Path, parts: Sequence[str], create: bool = False) -> Iterator[int]:
    """Yield a descriptor of the directory `parts` below `root`."""
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in parts:
            if create and not os.access(part, os.F_OK, dir_fd=descriptor, follow_symlinks=False):
                os.mkdir(part, dir_fd=descriptor)
            parent = descriptor
            descriptor = os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
            os.close(parent)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def open_file(parent: int, path: str) -> Iterator[IO[bytes]]:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # a pipe would block forever
    descriptor = os.open(get_basename(path), flags, dir_fd=parent)
    try:
        require_file(path, os.fstat(descriptor).st_mode)
        with os.fdopen(descriptor, "rb", closefd=False) as file:
            yield file
    finally:
        os.close(descriptor)


def create_file(parent: int, name: str, mode: int = 0o666) -> IO[bytes]:
    return os.fdopen(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent), "wb")


def require_file(path: object, mode: int) -> None:
    if not stat.S_ISREG(mode):
        raise InvalidArgumentError(f"{path} is not a file.")


def get_file_version(status: os.stat_result) -> tuple[int, int]:
    """Return the inode and ctime, which differ once the file has been modified or replaced."""
    return status.st_ino, status.st_ctime_ns


def remove_tree(directory: Path) -> None:
    """Delete `directory` recursively, even if it is read-only or nested too deeply for `shutil.rmtree`."""
    if directory.exists():
        for command in (("chmod", "-R", "u+rwX"), ("rm", "-rf")):
            subprocess.run([*command, directory.absolute()], stderr=subprocess.DEVNULL, check=False)


def get_basename(path: str) -> str:
    return path.rpartition("/")[2]


def list_parents(path: str) -> list[str]:
    return [path[:end] for end, character in enumerate(path) if character == "/"]


def walk_files(
    parent: int, get_filter: Callable[[str, int], PathFilter], prefix: str = "", errors: dict[str, str] | None = None
) -> Iterator[ScannedFile]:
    """Yield files and links sorted by name. `get_filter` is called with each directory's path prefix and descriptor.

    An unreadable path is recorded in `errors` and skipped. Without `errors`, it raises InvalidArgumentError.
    """
    if prefix.count("/") > MAX_DEPTH:
        if errors is None:
            raise InvalidArgumentError(f"Directories are nested more than {MAX_DEPTH} deep.")
        errors[prefix.removesuffix("/")] = f"directories are nested more than {MAX_DEPTH} deep"
        return
    is_included = get_filter(prefix, parent)
    for name in sorted(os.listdir(parent)):
        try:
            status = os.lstat(name, dir_fd=parent)
            is_directory = stat.S_ISDIR(status.st_mode)
            if not is_included(prefix + name, is_directory):
                continue
            child_descriptor = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent) if is_directory else None
        except FileNotFoundError:
            continue
        except OSError as error:
            report_unreadable(prefix + name, error, errors)
            continue
        if child_descriptor is not None:
            try:
                yield from walk_files(child_descriptor, get_filter, f"{prefix}{name}/", errors)
            finally:
                os.close(child_descriptor)
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            yield prefix + name, parent, status


def open_parents(root: Path, statuses: dict[str, os.stat_result]) -> Iterator[ScannedFile]:
    """Yield the paths of `statuses` as `walk` does."""
    for components, paths in groupby(statuses, lambda path: path.split("/")[:-1]):
        with suppress(FileNotFoundError), open_directory(root, components) as parent:
            for path in paths:
                yield path, parent, statuses[path]


def report_unreadable(path: str, error: OSError, errors: dict[str, str] | None) -> None:
    """Record `error` in `errors`, or raise InvalidArgumentError if `errors` is None."""
    if errors is None:
        raise InvalidArgumentError(
            f"{path!r} cannot be read ({error.strerror}); make it readable, or list it in .gitignore."
        )
    errors[path] = f"it was unreadable in the workspace ({error.strerror})"
