"""Packages that were installed for a project. Each installation creates a new generation, so none is half done."""

import json
import os
import re
import shlex
import shutil
import sysconfig
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trillian_actors.exceptions import ConflictError, InvalidArgumentError, truncate_to_line
from trillian_actors.features.environments.indexes import IndexConfiguration
from trillian_actors.features.environments.installer import run_installer
from trillian_actors.features.environments.mounts import MOUNT_POINT, Environment, Mount, is_system_path
from trillian_actors.features.environments.storage import RunCommand, lock_directory, write_atomically
from trillian_actors.features.environments.toolchain import Interpreter
from trillian_actors.features.workspaces import filesystem
from trillian_actors.records.base import generate_id

type Manager = Literal["pip", "npm"]

MAX_JOB_SECONDS = 86_400  # for which a replaced generation may still be mounted
_SYSTEM_WHEELS = Path("/usr/share/python-wheels")
_PYTHON_USER_BASE = "/sandbox/packages"
_SPECIFIERS: dict[Manager, tuple[str, str]] = {
    "pip": (r"[A-Za-z0-9][\w.-]*(\[[\w., -]+\])?( *(==|~=|!=|[<>]=?) *[\w.*+!]+ *,?)*", "pandas or pandas>=2.2"),
    "npm": (r"(@\w[\w.-]*/)?[A-Za-z0-9][\w.-]*(@[\w^~<>=*][\w.^~<>=*|+ -]*)?", "lodash or lodash@^4"),
}
# With -s, no .pth file of an installed package runs beside the index credentials. pip still sees those packages.
_RUN_PIP = (
    "import runpy, site, sys; site.ENABLE_USER_SITE = True; "
    "index = min((i for i, path in enumerate(sys.path) if path.endswith('-packages')), default=len(sys.path)); "
    "sys.path.insert(index, site.getusersitepackages()); sys.path[0] = '/sandbox/pip.whl'; "
    "runpy.run_module('pip', run_name='__main__')"
)
# Console scripts must run on the virtual environment's interpreter, which the installation does not see.
_REWRITE_SHEBANGS = "find bin -type f -exec sed -i '1s|^#!/.*python[0-9.t]*$|#!/usr/bin/env python3|' {} +"


def validate_specifiers(manager: Manager, specifiers: Sequence[str]) -> None:
    """Refuse options, paths and URLs, so that an approval shows all that will be installed from the index."""
    pattern, example = _SPECIFIERS[manager]
    for specifier in specifiers:
        if not re.fullmatch(pattern, specifier, re.ASCII):
            raise InvalidArgumentError(
                f"{truncate_to_line(specifier, 80)!r} is not a valid {manager} package specifier such as {example}."
            )


@dataclass
class PackageStore:
    """The packages of one project for one manager and, in the case of pip, one Python version."""

    manager: Manager
    directory: Path

    def list_specifiers(self, before: float = float("inf")) -> list[str]:
        """Return the specifiers that were installed before the timestamp `before`."""
        return [specifier for specifier, installed in self._read_manifest()[1].items() if installed < before]

    def build_environment(self) -> Environment:
        """Return mounts from which the packages are found after the project's own."""
        environment = Environment()
        if not (generation := self._read_manifest()[0]):
            return environment
        if self.manager == "pip":
            environment.add_mount(_PYTHON_USER_BASE, Mount("read_only", generation))
            environment.variables["PYTHONUSERBASE"] = _PYTHON_USER_BASE
            environment.search_path.append(f"{_PYTHON_USER_BASE}/bin")
        elif not (modules := generation / "node_modules").is_symlink():
            environment.add_mount("/node_modules", Mount("read_only", modules))
            environment.search_path.append("/node_modules/.bin")
        return environment

    def install(
        self,
        specifiers: Sequence[str],
        command: str,
        environment: Environment,
        configuration: IndexConfiguration,
        run_command: RunCommand,
        sleep: Callable[[float], None],
        timestamp: float,
    ) -> None:
        """Run `command` in a hard-linked clone of the current generation, and publish the clone if it succeeds.

        Raises:
            ConflictError: If `command` fails. The message has the end of its output.
        """
        with lock_directory(self.directory, sleep):
            current, installed = self._read_manifest()
            staging = self.directory / "staging"
            filesystem.remove_tree(staging)
            if current:
                shutil.copytree(current, staging, symlinks=True, copy_function=_clone_file)
            staging.mkdir(exist_ok=True)
            if failure := run_installer(run_command, command, staging, environment, [configuration]):
                filesystem.remove_tree(staging)
                raise ConflictError(
                    f"Nothing was installed: {self.manager} failed ({failure.state}).\n{failure.output[-3000:]}"
                )
            generation = staging.rename(self.directory / f"generation-{generate_id()}")
            installed = dict.fromkeys(specifiers, timestamp) | installed
            write_atomically(self.directory / "manifest.json", json.dumps([generation.name, installed]))
            for path in filter(None, (current, generation)):
                os.utime(path)
            for path in self.directory.glob("generation-*"):
                if path.stat().st_mtime < time.time() - MAX_JOB_SECONDS:
                    filesystem.remove_tree(path)

    def _read_manifest(self) -> tuple[Path | None, dict[str, float]]:
        with suppress(FileNotFoundError):
            name, installed = json.loads((self.directory / "manifest.json").read_bytes())
            return self.directory / name, installed
        return None, {}


def build_pip_command(specifiers: Sequence[str], python: str, venv: Path | None, has_credentials: bool) -> str:
    """Return the command for pip. Dependencies that `venv` also has are constrained to its versions."""
    constraints = " ".join(map(shlex.quote, _list_pinned_versions(venv))) if venv else ""
    # Building a source distribution runs its code, which could read the credentials.
    binaries = "--only-binary=:all:" if has_credentials else "--prefer-binary"
    options = [binaries, "--user", "--no-input", "--no-warn-script-location", "--progress-bar=off", "-c", "/tmp/pins"]
    return (
        f"printf '%s\\n' {constraints} >/tmp/pins; mkdir -p bin; "
        f"PYTHONUSERBASE={MOUNT_POINT} PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore "
        f"{shlex.join([python, '-s', '-c', _RUN_PIP, 'install', *options, *specifiers])} && {_REWRITE_SHEBANGS}"
    )


def build_npm_command(specifiers: Sequence[str], has_credentials: bool) -> str:
    options = ["--ignore-scripts"] if has_credentials else []
    return shlex.join(["npm", "install", "--prefix", MOUNT_POINT, *options, *specifiers])


def find_pip_wheel(interpreter: Interpreter | None) -> Path:
    """Return a bundled pip, since virtual environments of uv and the system Python of Debian have none."""
    directories = [Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled"), _SYSTEM_WHEELS]
    if interpreter:  # its own pip supports its version
        system_wheels = [_SYSTEM_WHEELS] if is_system_path(interpreter.executable) else []
        directories = [interpreter.standard_library / "ensurepip/_bundled", *system_wheels, *directories]
    for directory in directories:
        for wheel in directory.glob("pip-*.whl"):
            return wheel
    raise ConflictError("Nothing was installed: this machine has no pip wheel. The operator can install python3-venv.")


def _list_pinned_versions(venv: Path) -> list[str]:
    """Omit editable, URL and local versions, which no index has."""
    return [
        f"{match[1]}=={match[2]}"
        for path in venv.glob("lib/*/site-packages/*.dist-info")
        if (match := re.fullmatch(r"([\w.]+)-([\w.!]+)", path.stem)) and not (path / "direct_url.json").exists()
    ]


def _clone_file(source: str, destination: str) -> None:
    """npm rewrites its JSON files in place, so those are copied. All others are replaced by renaming."""
    if source.endswith(("/package.json", "package-lock.json")):
        shutil.copy2(source, destination)
    else:
        os.link(source, destination)
