"""Runs git outside the sandbox. Never pass a repository that a worker can write: git executes its configuration."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from trillian_actors.exceptions import InvalidArgumentError, truncate_to_line

POLL_SECONDS = 0.1

_REPOSITORY_VARIABLES = {
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
}
# A partial clone would otherwise fetch missing objects from its remote.
_OFFLINE_VARIABLES = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
# `accept` can write files that form a bare repository.
_SAFE_OPTIONS = ("-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}", "-c", "safe.bareRepository=explicit")


class GitError(InvalidArgumentError):
    """Git is missing or has exited with an error."""


@dataclass(frozen=True)
class Git:
    """The git program in `directory`. `check_cancelled` is polled while it runs, and raises to kill it."""

    directory: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    check_cancelled: Callable[[], object] = lambda: None

    def start(self, *arguments: str, stdin: int = subprocess.PIPE) -> subprocess.Popen[bytes]:
        environment = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
        try:
            return subprocess.Popen(
                ["git", *_SAFE_OPTIONS, *arguments],
                cwd=self.directory,
                env={**environment, **_OFFLINE_VARIABLES, **self.variables},
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except OSError as error:
            raise GitError(f"git cannot be started in {self.directory}: {error.strerror}") from None

    def run(self, *arguments: str, stdin: bytes = b"", exit_codes: tuple[int, ...] = (0,)) -> bytes:
        """Return the standard output, or raise GitError if the exit code is not one of `exit_codes`."""
        with tempfile.TemporaryFile() as input_file:
            input_file.write(stdin)
            input_file.seek(0)
            with self.start(*arguments, stdin=input_file.fileno()) as process:
                output, error_output = self._wait_for_output(process)
        if process.returncode not in exit_codes:
            raise GitError(truncate_to_line(os.fsdecode(error_output), 200))
        return output

    def read_value(self, *arguments: str) -> str | None:
        """Return the output without its final newline, or None if git fails."""
        with suppress(GitError):
            return os.fsdecode(self.run(*arguments)).removesuffix("\n")
        return None

    def _wait_for_output(self, process: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
        try:
            while True:
                self.check_cancelled()
                with suppress(subprocess.TimeoutExpired):
                    return process.communicate(timeout=POLL_SECONDS)
        finally:
            process.kill()
