"""Decides which files are excluded from an upload and from a worker's changes."""

import os
import re
import shutil
import unicodedata
from collections.abc import Callable, Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path

from trillian_actors.exceptions import InvalidArgumentError, truncate_to_line
from trillian_actors.features.workspaces import filesystem
from trillian_actors.features.workspaces.git import Git, GitError

MAX_RULES_BYTES = 100_000

_SECRET = re.compile(
    r"(?!.*\.(example|sample|template|dist|pub)$)#?("
    r".*\.env|\.env(rc)?([._ -].*)?|\.dev\.vars|.*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|tfvars(\.json)?|tfstate)"
    r"|id_(rsa|dsa|ecdsa|ed25519).*|\.(ssh|aws|azure|gnupg|kube|docker|netrc|npmrc|pypirc|pgpass|htpasswd)"
    r"|\.git-credentials|\.vault-token|\.?(credentials|secrets?)\.(json|ya?ml|toml)"
    r"|(client_secret|service[-_]?account).*\.json)"
    r"([~#]|\.(bak|backup|old|orig|save|swp|local))*",  # and copies of them
    re.IGNORECASE | re.DOTALL,
)
CACHE_NAMES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".venv", "node_modules", ".DS_Store"}
_ARCHIVE = re.compile(r".*\.(tar|tgz|tbz2?|txz|zip|7z|rar|gz|bz2|xz|zst|lz4|br|gpg|age|enc)", re.IGNORECASE | re.DOTALL)
_COMPILER_SUFFIXES = {"", ".o", ".obj", ".d", ".pyc", ".class", ".log"}  # an executable has none
_CHARACTER_RANGES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "digit": "0-9",
    "lower": "a-z",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
_CHARACTER_CLASS = re.compile(rf"\[:({'|'.join(_CHARACTER_RANGES)}):\]")  # pathspec lacks them
# Every spelling of .git: HFS+ ignores some characters, and NTFS has short names and streams.
_IGNORABLE_CHARACTERS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_GIT = re.compile(r"(\.git|git~1)[. ]*([:\\].*)?", re.IGNORECASE | re.DOTALL)

# Returns whether a path is ignored, or None if no pattern matches. A directory's path ends with a slash.
type Rules = Callable[[str], bool | None]


def is_git_name(name: str) -> bool:
    return bool(_GIT.fullmatch(name if name.isascii() else _IGNORABLE_CHARACTERS.sub("", name)))


def is_secret_name(name: str) -> bool:
    return bool(_SECRET.fullmatch(name))


def normalize_path(path: str) -> str:
    return unicodedata.normalize("NFC", path)


class DerivationIndex:
    """Finds, by name, the deleted files of which a new file may be an archive, a backup or a conversion."""

    def __init__(self, deleted_paths: Collection[str]) -> None:
        self._deleted_paths = deleted_paths
        self._paths_by_stem: dict[str, list[str]] = {}
        for path in deleted_paths:
            for stem in {path, _remove_suffix(path)}:
                self._paths_by_stem.setdefault(stem, []).append(path)

    def find_sources(self, path: str) -> Collection[str]:
        stem = path[:-1] if path.endswith("~") else _remove_suffix(path)
        if path.removeprefix(stem) in _COMPILER_SUFFIXES:
            return ()
        return self._paths_by_stem.get(stem) or (self._deleted_paths if _ARCHIVE.fullmatch(path) else ())


def _remove_suffix(path: str) -> str:
    return path.rpartition(".")[0] if "." in filesystem.get_basename(path)[1:] else path


def create_cache_filter(*_: object) -> filesystem.PathFilter:
    """Return a filter that excludes only .git and cache directories."""
    return lambda path, _: not is_git_name(name := filesystem.get_basename(path)) and name not in CACHE_NAMES


class GitignoreFilter:
    """Filters by .gitignore files alone. Git would load the repository's configuration, which a worker can write."""

    def __init__(self, tracked_paths: Collection[str] = (), outer_rules: str = "") -> None:
        """`tracked_paths` are never ignored. `outer_rules` has lower precedence than any .gitignore."""
        self._outer_rules = [("", _compile_lazily(outer_rules))] if outer_rules else []
        self._tracked_paths = {
            *tracked_paths,
            *(parent for path in tracked_paths for parent in filesystem.list_parents(path)),
        }
        self._rules: dict[str, list[tuple[str, Rules]]] = {}

    def enter_directory(self, prefix: str, descriptor: int) -> filesystem.PathFilter:
        parent_prefix = prefix.removesuffix(filesystem.get_basename(prefix[:-1]) + "/")
        parent_rules = self._rules[parent_prefix] if prefix else self._outer_rules
        self._rules[prefix] = self._load_rules(prefix, descriptor, parent_rules)
        return partial(self._is_included, self._rules[prefix])

    def _load_rules(
        self, prefix: str, descriptor: int, parent_rules: list[tuple[str, Rules]]
    ) -> list[tuple[str, Rules]]:
        with suppress(OSError, InvalidArgumentError), filesystem.open_file(descriptor, ".gitignore") as file:
            text = file.read(MAX_RULES_BYTES).decode("utf-8-sig", "replace")
            return [(prefix, _compile_lazily(text)), *parent_rules]
        return parent_rules

    def _is_included(self, rules: list[tuple[str, Rules]], path: str, is_directory: bool) -> bool:
        if path in self._tracked_paths:
            return True
        name = filesystem.get_basename(path)
        suffix = "/" if is_directory else ""
        matches = (rule(path.removeprefix(prefix) + suffix) for prefix, rule in rules)
        return not (
            is_git_name(name)
            or next((is_ignored for is_ignored in matches if is_ignored is not None), name in CACHE_NAMES)
        )


class UploadFilter(GitignoreFilter):
    """Filters the user's own directory. In a repository it asks git, which knows the tracked files and all rules."""

    def __init__(self, root: Path, home: Path) -> None:
        super().__init__()
        self._root = root
        self._home = str(home.relative_to(root)) if home.is_relative_to(root) else None
        self._repositories: set[str] = set()
        self.secret_paths: list[str] = []

    @property
    def is_in_repository(self) -> bool:
        """Whether a repository's rules apply to the root. Valid after the walk."""
        return "" in self._repositories

    def _load_rules(
        self, prefix: str, descriptor: int, parent_rules: list[tuple[str, Rules]]
    ) -> list[tuple[str, Rules]]:
        is_top = os.access(".git", os.F_OK, dir_fd=descriptor)
        if (is_top or not prefix) and (ignored := list_ignored_paths(self._root / prefix, is_top)) is not None:
            self._repositories.add(prefix)
            return [(prefix, lambda path: normalize_path(path) in ignored)]
        if parent_rules and parent_rules[0][0] in self._repositories:
            return parent_rules
        return super()._load_rules(prefix, descriptor, parent_rules)

    def _is_included(self, rules: list[tuple[str, Rules]], path: str, is_directory: bool) -> bool:
        if not super()._is_included(rules, path, is_directory):
            return False
        is_secret = path == self._home or is_secret_name(filesystem.get_basename(path))
        if is_secret:
            self.secret_paths.append(path)
        return not is_secret


def _compile_lazily(text: str) -> Rules:
    get_rules = cache(lambda: _compile_rules(text))
    return lambda path: get_rules()(path)


def _expand_character_classes(pattern: str) -> str:
    return _CHARACTER_CLASS.sub(lambda match: _CHARACTER_RANGES[match[1]], pattern)


def _compile_rules(text: str) -> Rules:
    from pathspec import GitIgnoreSpec, PathSpec, RegexPattern

    patterns = []
    for line in text.splitlines():
        line = _expand_character_classes(line)
        if line.endswith("/**/"):  # pathspec would also match the directory before it
            line += "*/"
        with suppress(ValueError, re.error):  # git skips an invalid pattern
            for pattern in GitIgnoreSpec.from_lines([line], backend="simple").patterns:
                if pattern.regex:
                    # Git matches a pattern against the path alone, whereas pathspec also matches its parents.
                    regex = re.sub("/$", "/.", pattern.regex.pattern).replace("(?P<ps_d>/)", "/$")
                    patterns.append(RegexPattern(re.compile(regex), pattern.include))
    try:  # RE2, because a worker could write a pattern that takes exponential time in `re`
        spec = PathSpec(patterns, backend="re2")
    except Exception as error:
        raise InvalidArgumentError(
            f"A .gitignore cannot be used ({truncate_to_line(error, 100)}); simplify it."
        ) from None
    return lambda path: spec.check_file(path.encode(errors="replace").decode()).include


def list_ignored_paths(directory: Path, is_top: bool) -> set[str] | None:
    """Return the paths below the user's `directory` that git ignores. A directory's path ends with a slash.

    Return None if `directory` is in no repository, or is itself ignored: the user has then asked for it by name.
    """
    if not shutil.which("git"):
        return None
    git = Git(directory)
    arguments = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard")
    try:
        if _is_ignored_directory(git):
            return None
        paths = git.run(*arguments, "--directory").split(b"\0")
        if b"./" in paths:  # everything in it is ignored
            paths = git.run(*arguments).split(b"\0")
    except GitError as error:
        if is_top or "safe.directory" in str(error) or "dubious ownership" in str(error):
            raise InvalidArgumentError(f"git cannot say what {directory} ignores: {error}") from None
        return None
    return {normalize_path(os.fsdecode(path)) for path in paths}


def _is_ignored_directory(git: Git) -> bool:
    prefix = git.read_value("rev-parse", "--show-prefix")
    if not prefix:
        return False
    top = git.directory.parents[prefix.count("/") - 1]
    return Git(top).read_value("check-ignore", "--", f"./{prefix[:-1]}") is not None


def read_outer_rules(directory: Path) -> str:
    """Return git's patterns from outside `directory`, relative to it and in ascending precedence.

    They come from `core.excludesFile`, `info/exclude` and the .gitignore files of its parents.
    """
    git = Git(directory)
    prefix = git.read_value("rev-parse", "--show-prefix")
    if prefix is None:
        return ""
    components = prefix.split("/")[:-1]
    configuration_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path("~/.config").expanduser())
    global_path = git.read_value("config", "--path", "core.excludesFile") or configuration_home / "git/ignore"
    exclude_path = git.read_value("rev-parse", "--git-path", "info/exclude") or os.devnull
    sources = [(directory / global_path, components), (directory / exclude_path, components)]
    for depth in reversed(range(len(components))):
        sources.append((directory.parents[depth] / ".gitignore", components[-depth - 1 :]))
    patterns = []
    for path, relative_components in sources:
        with suppress(OSError):
            for line in path.read_bytes()[:MAX_RULES_BYTES].decode("utf-8-sig", "replace").splitlines():
                patterns += _rebase_pattern(line, relative_components)
    return "".join(f"{pattern}\n" for pattern in patterns)


def _rebase_pattern(line: str, components: list[str]) -> list[str]:
    """Return the patterns that are equivalent to `line` within the subdirectory `components`."""
    if not line.strip() or line.startswith("#"):
        return []
    pattern = line.removeprefix("!")
    if "/" not in pattern.rstrip(" ").removesuffix("/"):  # it matches at any depth
        return [line]
    remainders = {pattern.removeprefix("/")}
    for component in components:
        remainders = {rest for remainder in remainders for rest in _consume_component(remainder, component)}
    negation = "!" if line.startswith("!") else ""
    return [f"{negation}/{remainder}" for remainder in sorted(remainders) if remainder.strip()]


def _consume_component(pattern: str, component: str) -> list[str]:
    first_segment, _, remainder = pattern.partition("/")
    if first_segment == "**":
        return [pattern, *_consume_component(remainder, component)]
    glob = re.sub(r"\\(.)", r"[\1]", _expand_character_classes(first_segment).replace("[^", "[!"))
    return [remainder] if remainder and fnmatchcase(component, glob) else []
