"""The directories below the node's home in which environments are kept, and safe writes to them."""

import fcntl
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from trillian_actors.features.environments.mounts import Environment
from trillian_actors.records.base import generate_id

_LOCK_POLL_SECONDS = 0.1


class FinishedJob(Protocol):
    ended: Future[int]

    @property
    def state(self) -> str: ...

    @property
    def output(self) -> str: ...


# Runs (command, host directory for /workspace, environment, allowed private hosts) in a sandbox with a network.
type RunCommand = Callable[[str, Path, Environment, list[str]], FinishedJob]


def create_private_directory(root: Path, *parts: str) -> Path:
    """Create `root` with mode 0700, because a command could leave a setuid program, and `parts` below it."""
    root.mkdir(0o700, parents=True, exist_ok=True)
    directory = root.joinpath(*parts)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def write_atomically(path: Path, text: str) -> None:
    temporary_path = path.with_name(f".{generate_id()}.tmp")
    temporary_path.write_text(text)
    temporary_path.replace(path)


@contextmanager
def lock_directory(directory: Path, sleep: Callable[[float], None]) -> Iterator[None]:
    """Hold an exclusive lock among the node's processes. `sleep` may raise to abandon the wait."""
    with (directory / "lock").open("w") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                sleep(_LOCK_POLL_SECONDS)
        yield
