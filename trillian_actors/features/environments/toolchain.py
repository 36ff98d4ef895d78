"""The user's Python interpreters, Node.js and uv, which may be installed outside the system's directories."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from trillian_actors.features.environments.mounts import (
    BIN_DIRECTORY,
    SYSTEM_SEARCH_PATH,
    Environment,
    Mount,
    is_system_path,
)
from trillian_actors.features.environments.secret_files import mask_secret_files

_NODE_PREFIX = PurePosixPath("/sandbox/node")
_NODE_PROGRAMS = ("npm", "npx", "corepack", "pnpm", "yarn")
_MAX_SYMLINKS = 40


@dataclass
class Interpreter:
    executable: Path  # without symbolic links
    standard_library: Path
    symlinks: dict[Path, Path]  # through which it was reached, with their resolved targets

    @property
    def version(self) -> str:
        return self.standard_library.name.removeprefix("python")

    def build_environment(self, cache_directory: Path, with_site_packages: bool = False) -> Environment:
        """Mount the executable and its libraries at their host paths, and nothing else of the prefix."""
        environment = Environment()
        for link, target in self.symlinks.items():
            if not is_system_path(link):
                environment.add_mount(link, Mount("symlink", target))
        if is_system_path(self.executable):
            return environment
        library = self.standard_library.parent
        # A Python of conda reads terminfo and zoneinfo from its own prefix.
        data_directories = [library.parent / name for name in ("include", "share/terminfo", "share/zoneinfo")]
        for path in (self.executable, library, *data_directories):
            environment.add_mount(path, Mount("read_only", path))
        hidden = [] if with_site_packages else [*library.glob("python*/site-packages")]
        hidden += [self.standard_library / "test", library / "node_modules"]
        for path in hidden:
            if path.resolve() == path:
                environment.add_mount(path, Mount("mask", path))
        excluded = [str(path.relative_to(library)) for path in hidden]
        return environment | mask_secret_files(library, PurePosixPath(library), cache_directory, excluded)


def find_interpreter(path: Path) -> Interpreter | None:
    """Return the Python installation whose executable `path` leads to, or None if it leads to anything else."""
    executable = Path(os.path.realpath(path))
    if not (name := re.fullmatch(r"(?:python|pypy)(3\.\d+t?)?[\d.]*", executable.name)) or not executable.is_file():
        return None
    for landmark in sorted(executable.parent.parent.glob(f"lib*/py*{name[1] or '3.*'}/os.py")):
        return Interpreter(executable, landmark.parent.resolve(), dict(_trace_symlinks(path)))
    return None


def find_default_interpreter() -> Interpreter | None:
    """Return the system's python3, else the interpreter that runs Trillian."""
    candidates = (shutil.which("python3", path=SYSTEM_SEARCH_PATH), sys.executable)
    return next(filter(None, (find_interpreter(Path(path)) for path in candidates if path)), None)


def find_user_program(name: str) -> Path | None:
    """Return the first `name` on the node's PATH that is no shim, since shims need the user's home directory."""
    for directory in filter(os.path.isabs, os.get_exec_path()):
        if Path(directory).name != "shims" and (executable := shutil.which(name, path=directory)):
            path = Path(executable).resolve()
            if path.name.startswith(name):
                return path
    return None


def build_toolchain(cache_directory: Path) -> Environment:
    """Return the environment that puts `python`, the user's `node` with its package managers, and `uv` on PATH."""
    environment = Environment()
    if interpreter := find_default_interpreter():
        environment |= interpreter.build_environment(cache_directory)
        has_python3 = shutil.which("python3", path=SYSTEM_SEARCH_PATH)
        for name in ("python",) if has_python3 else ("python", "python3"):
            environment.add_mount(BIN_DIRECTORY / name, Mount("symlink", interpreter.executable))
    if uv := find_user_program("uv"):
        environment.add_mount(BIN_DIRECTORY / "uv", Mount("read_only", uv))
    if node := find_user_program("node"):
        environment |= _build_node_environment(node, cache_directory)
    return environment


def _build_node_environment(node: Path, cache_directory: Path) -> Environment:
    environment = Environment()
    prefix = node.parent.parent
    sandbox_prefix = PurePosixPath(prefix) if is_system_path(node) else _NODE_PREFIX
    environment.add_mount(BIN_DIRECTORY / "node", Mount("symlink", Path(sandbox_prefix, node.relative_to(prefix))))
    sources = {node, prefix / "include/node", *prefix.glob("lib/libnode.so*")}
    for name in _NODE_PROGRAMS:
        script = node.with_name(name).resolve()
        if script.is_file() and script.is_relative_to(modules := prefix / "lib/node_modules"):
            sources.add(modules / script.relative_to(modules).parts[0])
            target = Path(sandbox_prefix, script.relative_to(prefix))
            environment.add_mount(BIN_DIRECTORY / name, Mount("symlink", target))
    if is_system_path(node):
        return environment
    for source in sorted(sources):
        destination = _NODE_PREFIX / source.relative_to(prefix)
        environment.add_mount(destination, Mount("read_only", source))
        if source.parent.name == "node_modules":
            environment |= mask_secret_files(source, destination, cache_directory)
    return environment


def _trace_symlinks(path: Path) -> Iterator[tuple[Path, Path]]:
    """Yield every symbolic link that resolving `path` follows, with its resolved target."""
    current = Path("/")
    remaining = list(path.parts[1:])
    link_count = 0
    while remaining and link_count < _MAX_SYMLINKS:
        current = Path(os.path.normpath(current / remaining.pop(0)))
        with suppress(OSError):  # no link
            target = current.parent / current.readlink()
            yield current, current.resolve()
            link_count += 1
            remaining = [*target.parts[1:], *remaining]
            current = Path("/")
