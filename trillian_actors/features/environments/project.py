"""The virtual environments and node_modules directories in a project directory, and their mounts.

They are discovered in the directory that the human named or in the result of the setup command, never in the copy, so
a worker cannot choose what is mounted.
"""

import hashlib
import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from trillian_actors.features.environments.mounts import MOUNT_POINT, Environment, Mount, is_system_path
from trillian_actors.features.environments.node_modules import mount_node_modules
from trillian_actors.features.environments.secret_files import mask_secret_files
from trillian_actors.features.environments.storage import write_atomically
from trillian_actors.features.environments.toolchain import Interpreter, find_interpreter

MAX_DEPTH = 3  # of a subproject, such as packages/group/name
MAX_SEARCHED_DIRECTORIES = 2000
MAX_SUBPROJECT_MOUNTS = 64
_VENV_NAMES = (".venv", "venv")
_BUILD_OUTPUT = re.compile(r"_*version_*\.py|.+\.so")


@dataclass
class ProjectEnvironment:
    directory: Path
    venvs: list[PurePosixPath] = field(default_factory=list)  # relative to `directory`, the shallowest first
    node_modules: list[PurePosixPath] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.venvs or self.node_modules)

    @property
    def main_venv(self) -> Path | None:
        """The virtual environment that is on PATH."""
        return self.directory / self.venvs[0] if self.venvs else None


def discover_environment(directory: Path, follow_venv_links: bool) -> ProjectEnvironment:
    """Search `directory` breadth-first. `follow_venv_links` admits a .venv that links to one stored elsewhere."""
    project = ProjectEnvironment(directory)
    pending = deque([PurePosixPath()])
    for _ in range(MAX_SEARCHED_DIRECTORIES):
        if not pending or len(project.venvs) + len(project.node_modules) >= MAX_SUBPROJECT_MOUNTS:
            break
        parent = pending.popleft()
        for entry in _list_directories(directory / parent):
            path = Path(entry)
            if entry.name in _VENV_NAMES and (path / "pyvenv.cfg").is_file():
                is_external = follow_venv_links and not _is_overlapping(path.resolve(), directory)
                if is_external or not entry.is_symlink():
                    project.venvs.append(parent / entry.name)
            elif entry.is_symlink() or entry.name.startswith("."):
                continue
            elif entry.name == "node_modules":
                if not parent.parts or path.with_name("package.json").is_file():
                    project.node_modules.append(parent / entry.name)
            elif len(parent.parts) < MAX_DEPTH:
                pending.append(parent / entry.name)
    return project


def can_redirect(directory: Path) -> bool:
    """Return whether the path `directory` can lead to the copy in a sandbox, as editable installs require."""
    is_in_workspace = directory.is_relative_to(MOUNT_POINT) and directory != Path(MOUNT_POINT)
    return not (is_in_workspace or is_system_path(directory) or directory in (Path("/"), Path("/tmp")))


def find_venv_interpreter(venv: Path) -> Interpreter | None:
    """Return the base interpreter of `venv`, which is only named in pyvenv.cfg if it was created with --copies."""
    configuration = _read_venv_configuration(venv)
    version = ".".join((configuration.get("version") or configuration.get("version_info", "")).split(".")[:2])
    candidates = [venv / "bin/python", Path(configuration.get("home", "/"), f"python{version}")]
    interpreters = [
        interpreter for path in candidates if path.is_absolute() and (interpreter := find_interpreter(path))
    ]
    if not interpreters:
        return None
    symlinks = {link: target for candidate in interpreters for link, target in candidate.symlinks.items()}
    external_symlinks = {link: target for link, target in symlinks.items() if not link.is_relative_to(venv.resolve())}
    external_symlinks.pop(venv, None)
    return Interpreter(interpreters[0].executable, interpreters[0].standard_library, external_symlinks)


def mount_interpreters(project: ProjectEnvironment, cache_directory: Path) -> Environment:
    """Return the base interpreters of the user's virtual environments, and the link from their sources to the copy.

    Editable installs and console scripts name the user's directory by its absolute path. That link redirects every
    kind of them without rewriting a file.
    """
    environment = Environment()
    for path in project.venvs:
        venv = project.directory / path
        if interpreter := find_venv_interpreter(venv):
            uses_base_packages = _read_venv_configuration(venv).get("include-system-site-packages") == "true"
            environment |= interpreter.build_environment(cache_directory, uses_base_packages)
    if project.directory != Path(MOUNT_POINT):
        environment.add_mount(project.directory, Mount("symlink", Path(MOUNT_POINT)))
    return environment


def mount_dependencies(
    project: ProjectEnvironment, copy_root: Path, state_directory: Path, cache_directory: Path, use_user_site: bool
) -> Environment:
    """Return the mounts of `project` at the same relative paths in the copy.

    Args:
        use_user_site: Whether the main virtual environment also imports from PYTHONUSERBASE.
    """
    environment = Environment()
    for path in (*project.node_modules, *project.venvs):
        # The copy lacks the parent if git ignores it, and has files at `path` if they are tracked test fixtures.
        if path.parent.parts and (not (copy_root / path.parent).is_dir() or _has_entries(copy_root / path)):
            continue
        source = project.directory / path
        destination = MOUNT_POINT / path
        mount_state_directory = state_directory / hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
        if path.name == "node_modules":
            environment |= mount_node_modules(source, destination, mount_state_directory, cache_directory)
            if not path.parent.parts:
                environment.search_path.append(f"{destination}/.bin")
            continue
        is_main = source == project.main_venv
        real_source = source.resolve()
        for mount_point in [destination, PurePosixPath(real_source)] if source.is_symlink() else [destination]:
            environment |= _mount_venv(
                real_source, mount_point, mount_state_directory, cache_directory, use_user_site and is_main
            )
        if is_main:
            environment.search_path.insert(0, f"{destination}/bin")
            environment.variables |= {"VIRTUAL_ENV": str(destination), "UV_NO_SYNC": "1"}
    return environment


def find_build_outputs(directory: Path, prefix: PurePosixPath, depth: int = 0) -> Iterator[PurePosixPath]:
    """Yield the files that an editable install may have generated in the packages below `directory / prefix`."""
    is_package = (directory / prefix / "__init__.py").is_file()
    if not is_package and (depth > 1 or (depth and prefix.name not in ("src", "lib", "python"))):
        return
    with suppress(OSError):
        for entry in list(os.scandir(directory / prefix)):
            if entry.is_dir(follow_symlinks=False):
                yield from find_build_outputs(directory, prefix / entry.name, depth + 1)
            elif is_package and _BUILD_OUTPUT.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                yield prefix / entry.name


def _mount_venv(
    source: Path, destination: PurePosixPath, state_directory: Path, cache_directory: Path, use_user_site: bool
) -> Environment:
    environment = mask_secret_files(source, destination, cache_directory)
    environment.add_mount(destination, Mount("read_only", source))
    state_directory.mkdir(parents=True, exist_ok=True)
    # Users export their keys in activation scripts. `source .venv/bin/activate` must still succeed.
    activation_script = state_directory / "activate"
    if not activation_script.exists():
        write_atomically(
            activation_script, 'PATH="$(cd "$(dirname "${BASH_SOURCE:-$VIRTUAL_ENV/bin/.}")" && pwd):$PATH"\n'
        )
    for script in source.glob("bin/*activate*"):
        is_hook = script.name.partition(".")[0] in ("activate", "preactivate", "postactivate")
        if is_hook and script.resolve() == script:
            replacement = Mount("read_only", activation_script) if script.name == "activate" else Mount("mask", script)
            environment.add_mount(destination / "bin" / script.name, replacement)
    if use_user_site and not (source / "pyvenv.cfg").is_symlink():
        configuration = _read_venv_configuration(source) | {"include-system-site-packages": "true"}
        replacement_file = state_directory / "pyvenv.cfg"
        text = "".join(f"{key} = {value}\n" for key, value in configuration.items())
        if not replacement_file.exists() or replacement_file.read_text() != text:
            write_atomically(replacement_file, text)
        environment.add_mount(destination / "pyvenv.cfg", Mount("read_only", replacement_file))
    return environment


def _read_venv_configuration(venv: Path) -> dict[str, str]:
    with suppress(OSError):
        lines = (line.partition("=") for line in (venv / "pyvenv.cfg").read_text(errors="replace").splitlines())
        return {key.strip(): value.strip() for key, separator, value in lines if separator}
    return {}


def _list_directories(directory: Path) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(directory) as entries:
        return sorted((entry for entry in entries if entry.is_dir()), key=lambda entry: entry.name)
    return []


def _has_entries(directory: Path) -> bool:
    with suppress(OSError):
        return any(directory.iterdir())
    return False


def _is_overlapping(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)
