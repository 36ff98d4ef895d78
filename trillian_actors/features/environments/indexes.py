"""The package indexes that the node's user has configured for pip, uv and npm."""

import configparser
import os
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from trillian_actors.features.environments.mounts import Environment, Mount, is_system_path
from trillian_actors.records.settings import USER_HOME_VARIABLE

_PIP_OPTIONS = ("index-url", "extra-index-url", "find-links", "no-index", "trusted-host", "cert")
_UV_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_NATIVE_TLS")
_NPM_OPTION = re.compile(r"(@[^:]+:)?registry|//.+:(_authToken|_auth|_password|username)|cafile|strict-ssl")
_NPM_CREDENTIALS = (":_authToken", ":_auth", ":_password")


@dataclass
class IndexConfiguration:
    environment: Environment = field(default_factory=Environment)
    hosts: list[str] = field(default_factory=list)  # as HOST:PORT; reachable even if they are private
    credentials: list[str] = field(default_factory=list)
    npmrc: str = ""

    def redact(self, text: str) -> str:
        for credential in sorted(self.credentials, key=len, reverse=True):
            text = text.replace(credential, "****")
        return text

    def add_location(self, location: str) -> None:
        """Make the index URL, wheel directory or certificate file `location` reachable."""
        with suppress(ValueError):
            url = urlsplit(location)
            if url.scheme in ("http", "https") and url.hostname:
                host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
                self.hosts.append(f"{host}:{url.port or (443 if url.scheme == 'https' else 80)}")
                if credential := url.password or url.username:
                    self.credentials += [credential, unquote(credential)]
            elif (path := Path(unquote(url.path))).is_absolute() and not is_system_path(path):
                # The pages of a mirror in DIRECTORY/simple link to one of its siblings.
                siblings = [path.with_name("files"), path.with_name("packages")] if path.name == "simple" else []
                for mounted_path in (path, *siblings):
                    self.environment.add_mount(mounted_path, Mount("read_only", mounted_path))


def read_pip_configuration(venv: Path | None) -> IndexConfiguration:
    """Read the index options in pip's order of precedence. Without an index of its own, pip gets that of uv."""
    options: dict[str, str] = {}
    home = _get_user_home()
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    files = [Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf"), home / ".pip/pip.conf", config_home / "pip/pip.conf"]
    if venv:
        files.append(venv / "pip.conf")
    if explicit_file := os.environ.get("PIP_CONFIG_FILE"):
        files = [] if explicit_file == os.devnull else [*files, Path(explicit_file)]
    for file in files:
        parser = configparser.RawConfigParser(strict=False)
        with suppress(configparser.Error, UnicodeError):
            parser.read(file, encoding="utf-8-sig")
        for section in filter(parser.has_section, ("global", "install")):
            options |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    configuration = IndexConfiguration()
    variables = configuration.environment.variables
    for option in _PIP_OPTIONS:
        name = f"PIP_{option.upper().replace('-', '_')}"
        if value := os.environ.get(name) or options.get(option):
            variables[name] = " ".join(value.split())
    variables |= {name: os.environ[name] for name in _UV_VARIABLES if os.environ.get(name)}
    if uv_index := variables.get("UV_DEFAULT_INDEX") or variables.get("UV_INDEX_URL") or _read_uv_index(config_home):
        variables.setdefault("PIP_INDEX_URL", uv_index)
        variables.setdefault("UV_DEFAULT_INDEX", uv_index)
    for value in variables.values():
        for location in value.split():
            configuration.add_location(re.sub(r"^[\w-]+=", "", location))  # uv's indexes may be NAME=URL
    return configuration


def read_npm_configuration(project_directory: Path | None) -> IndexConfiguration:
    """Read the registry options of the user's and the project's .npmrc.

    The project's file may come from a cloned repository. So it gets no variables, files or private hosts.
    """
    variables = {name.lower(): value for name, value in os.environ.items()}
    user_options = _read_npmrc(Path(variables.get("npm_config_userconfig") or _get_user_home() / ".npmrc"))
    user_options = {
        key: re.sub(r"\$\{(\w+)\??\}", lambda match: os.environ.get(match[1], ""), value)
        for key, value in user_options.items()
    }
    overrides = {key: value for key in ("registry", "cafile") if (value := variables.get(f"npm_config_{key}"))}
    configuration = IndexConfiguration()
    for key, value in (user_options | overrides).items():
        if key.endswith(("registry", "cafile")):
            configuration.add_location(value)
    project_options = _read_npmrc(project_directory / ".npmrc") if project_directory else {}
    project_options = {key: value for key, value in project_options.items() if key != "cafile" and "${" not in value}
    options = user_options | project_options | overrides
    configuration.credentials += [value for key, value in options.items() if value and key.endswith(_NPM_CREDENTIALS)]
    configuration.npmrc = "".join(f"{key}={value}\n" for key, value in options.items())
    return configuration


def _read_npmrc(path: Path) -> dict[str, str]:
    with suppress(OSError):
        pairs = (line.partition("=") for line in path.read_text("utf-8-sig", "replace").splitlines())
        return {
            key.strip(): value.strip().strip("\"'") for key, _, value in pairs if _NPM_OPTION.fullmatch(key.strip())
        }
    return {}


def _read_uv_index(config_home: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, AttributeError):
        settings = tomllib.loads((config_home / "uv/uv.toml").read_text())
        defaults = [index["url"] for index in settings.get("index", []) if index.get("default")]
        return str(defaults[0] if defaults else settings["index-url"])
    return None


def _get_user_home() -> Path:
    return Path(os.environ.get(USER_HOME_VARIABLE) or Path.home())
