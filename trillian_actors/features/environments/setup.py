"""Runs the policy's setup command once for each state of the lock files.

It runs on the files as the human sent them. On a worker's copy, the worker could use the command's network and write
to the environment of later tasks.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trillian_actors.exceptions import ConfigurationError, truncate_to_line
from trillian_actors.features.environments.indexes import read_npm_configuration, read_pip_configuration
from trillian_actors.features.environments.installer import InstallerFailure, run_installer
from trillian_actors.features.environments.mounts import Environment, Mount
from trillian_actors.features.environments.project import ProjectEnvironment, discover_environment
from trillian_actors.features.environments.storage import RunCommand, lock_directory, write_atomically
from trillian_actors.features.workspaces import filesystem
from trillian_actors.features.workspaces.chunking import ChunkStore, Files
from trillian_actors.records.policy import POLICY_DOCUMENT

RETRY_SECONDS = 300  # before a failed command runs again on the same lock files
INTERPRETER_DIRECTORY = "/sandbox/interpreters"  # where uv installs the Python versions that it downloads
_LOCK_FILE = re.compile(
    r"(.*/)?(.*\.lock|pylock.*\.toml|pyproject\.toml|setup\.(py|cfg)|Pipfile|\.python-version|\.nvmrc|package\.json"
    r"|package-lock\.json|npm-shrinkwrap\.json|pnpm-(lock|workspace)\.yaml|.*(requirements|constraints).*\.(txt|in))"
)


@dataclass
class Setup:
    command: str
    directory: Path  # of this command and these lock files

    @classmethod
    def from_inputs(cls, cache_root: Path, command: str, files: Files, toolchain: Environment) -> Setup:
        """The cache key covers `command`, the files that it names, the lock files and the programs on PATH."""
        named_paths = {word.removeprefix("./") for word in re.findall(r"[\w./-]+", command)}
        digests = {path: files[path].digest for path in files if path in named_paths or _LOCK_FILE.fullmatch(path)}
        programs = sorted(str(mount.source) for mount in toolchain.mounts.values() if mount.kind != "mask")
        key = json.dumps([command, digests, programs], sort_keys=True)
        return cls(command, cache_root / hashlib.sha256(key.encode()).hexdigest()[:16])

    def build_environment(self) -> Environment:
        environment = Environment(variables={"UV_PYTHON_INSTALL_DIR": INTERPRETER_DIRECTORY})
        environment.add_mount(INTERPRETER_DIRECTORY, Mount("read_only", self.directory / "interpreters"))
        return environment

    def run_once(
        self,
        chunk_store: ChunkStore,
        files: Files,
        toolchain: Environment,
        run_command: RunCommand,
        sleep: Callable[[float], None],
        get_time: Callable[[], float],
    ) -> ProjectEnvironment:
        """Return what the command has installed, and run it first unless that is cached.

        Raises:
            ConfigurationError: If the command fails or creates no environment, now or in the last RETRY_SECONDS.
        """
        self.directory.mkdir(exist_ok=True)
        os.utime(self.directory)  # retention deletes it by this time
        project_directory = self.directory / "project"
        success_file = self.directory / "succeeded"
        failure_file = self.directory / "failure.json"
        with lock_directory(self.directory, sleep):
            if success_file.exists():
                return discover_environment(project_directory, follow_venv_links=False)
            with suppress(FileNotFoundError):
                failure_time, message = json.loads(failure_file.read_bytes())
                if 0 <= get_time() - failure_time < RETRY_SECONDS:
                    raise ConfigurationError(message)
            _unpack_files(chunk_store, files, project_directory)
            (self.directory / "interpreters").mkdir(exist_ok=True)
            environment = toolchain | self.build_environment()
            environment.add_mount(INTERPRETER_DIRECTORY, Mount("writable", self.directory / "interpreters"))
            configurations = [read_pip_configuration(None), read_npm_configuration(None)]
            failure = run_installer(
                run_command, f"set -e\n{self.command}", project_directory, environment, configurations
            )
            if not failure and (project := discover_environment(project_directory, follow_venv_links=False)):
                success_file.touch()
                return project
            filesystem.remove_tree(project_directory)
            message = self._describe_failure(failure)
            write_atomically(failure_file, json.dumps([get_time(), message]))
            raise ConfigurationError(message)

    def _describe_failure(self, failure: InstallerFailure | None) -> str:
        subject = f"The setup command `{truncate_to_line(self.command, 80)}`"
        remedy = f"Correct `setup` in {POLICY_DOCUMENT}"
        if not failure:
            return f"{subject} created neither .venv nor node_modules. {remedy}."
        log_file = self.directory / "output.log"
        log_file.write_text(failure.output)
        lines = [
            line for line in failure.output.splitlines() if line.strip() and "complete log of this run" not in line
        ]
        cause = truncate_to_line(" ".join(lines[-3:])[-300:]).rstrip(".") or "no output"
        return f"{subject} failed ({failure.state}): {cause}. {remedy}; its output is in {log_file}."


def _unpack_files(chunk_store: ChunkStore, files: Files, directory: Path) -> None:
    filesystem.remove_tree(directory)
    directory.mkdir()
    for path, entry in files.items():
        *parents, name = path.split("/")
        with filesystem.open_directory(directory, parents, create=True) as parent:
            chunk_store.extract_file(entry, parent, name)
