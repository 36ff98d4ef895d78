"""Finds the secret files in a directory that is about to be mounted."""

import hashlib
import json
import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from trillian_actors.features.environments.mounts import Environment, Mount
from trillian_actors.features.environments.storage import write_atomically
from trillian_actors.features.workspaces.ignore_rules import is_secret_name

_CREDENTIAL_FILES = {"pip.conf", "pip.ini", "uv.toml", ".yarnrc", ".yarnrc.yml", ".git"}
_CODE_SUFFIXES = (".py", ".pyc", ".pyi", ".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".map", ".h", ".so", ".md")
_TIMESTAMP_RESOLUTION_NS = 10**9

type _Listing = tuple[int, list[str], list[str]]  # of a directory: ctime, subdirectory names, secret names


def mask_secret_files(
    source: Path, destination: PurePosixPath, cache_directory: Path, excluded: Collection[str] = ()
) -> Environment:
    """Return the masks for `source` mounted at `destination`. The relative paths in `excluded` are not scanned."""
    environment = Environment()
    for path in _find_secret_names(source, cache_directory, excluded):
        if not (source / path).is_symlink() and not _is_certificate(source / path):
            environment.add_mount(destination / path, Mount("mask", source / path))
    return environment


def _find_secret_names(root: Path, cache_directory: Path, excluded: Collection[str]) -> list[str]:
    """List only the directories whose ctime differs from the cached one, so a repeated scan costs one stat each."""
    cache_file = cache_directory / f"{hashlib.sha256(bytes(root)).hexdigest()[:16]}.json"
    cached: dict[str, _Listing] = {}
    with suppress(OSError, ValueError):
        cached = json.loads(cache_file.read_bytes())
    listings: dict[str, _Listing] = {}
    secret_paths: list[str] = []
    pending = [""]
    is_modified = False
    while pending:
        prefix = pending.pop()
        directory = f"{root}/{prefix}"
        try:
            ctime = os.lstat(directory).st_ctime_ns
            if not (listing := cached.get(prefix)) or listing[0] != ctime:
                listing = _list_directory(directory, ctime)
                is_modified = True
        except FileNotFoundError, NotADirectoryError:
            continue
        except PermissionError:  # its files may still be readable by name
            secret_paths.append(prefix)
            continue
        listings[prefix] = listing
        pending += [f"{prefix}{name}/" for name in listing[1] if prefix + name not in excluded]
        secret_paths += [prefix + name for name in listing[2]]
    if is_modified:
        write_atomically(cache_file, json.dumps(listings))
    return secret_paths


def _list_directory(directory: str, ctime: int) -> _Listing:
    is_settled = ctime < time.time_ns() - _TIMESTAMP_RESOLUTION_NS  # else a further change may keep this ctime
    subdirectories = []
    secret_names = []
    with os.scandir(directory) as entries:
        for entry in entries:
            name = entry.name
            is_directory = entry.is_dir(follow_symlinks=False)
            may_be_secret = name[0] == "." or not (is_directory or name.endswith(_CODE_SUFFIXES))
            if may_be_secret and (name in _CREDENTIAL_FILES or is_secret_name(name)):
                secret_names.append(name)
            elif is_directory:
                subdirectories.append(name)
    return ctime if is_settled else 0, subdirectories, secret_names


def _is_certificate(path: Path) -> bool:
    """Return whether `path` is a PEM file with certificates and no private key, such as certifi's cacert.pem."""
    with suppress(OSError):
        if path.suffix == ".pem" and path.is_file():
            content = path.read_bytes()
            return b"BEGIN CERTIFICATE" in content and b"PRIVATE KEY" not in content
    return False
