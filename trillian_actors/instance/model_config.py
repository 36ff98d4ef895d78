"""The model settings and API keys of a running instance, which change without a restart.

They come from `trillian.yaml` and from the variables that commands had exported, which are merged into a private file.
The driver reloads both when they change. Each gateway then applies them and publishes the settings to its actors.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trillian_actors.records.model_settings import ModelSettings
from trillian_actors.records.settings import DEFAULT_MODEL_BY_KEY_VARIABLE, VARIABLE_BY_SETTING, Settings

MODEL_FIELDS = frozenset(ModelSettings.model_fields)
SELECTION_VARIABLES = tuple(variable for name, variable in VARIABLE_BY_SETTING.items() if name in MODEL_FIELDS)
_TOKEN_VARIABLES = ("ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "HF_TOKEN")
_REDACTED = "redacted"


@dataclass(frozen=True)
class ModelConfig:
    settings: ModelSettings
    keys: dict[str, str] = field(repr=False)  # by variable name

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.settings.model_dump(), self.keys]).encode()).hexdigest()[:16]


class ExportedVariables:
    """The file of the model variables that an instance has received from commands."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.path = path
        self._settings = settings

    def read(self) -> dict[str, str]:
        try:
            return dict(json.loads(self.path.read_bytes()))
        except FileNotFoundError:
            return {}

    def read_keys(self) -> dict[str, str]:
        return _select_keys(self.read())

    def write(self, variables: dict[str, str]) -> None:
        write_atomically(self.path, json.dumps(variables))

    def merge(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return the stored variables, updated with those of a command's `environment`. No key is removed.

        `SELECTION_VARIABLES` are replaced together, so that a new model is not sent to the previous model's endpoint.
        """
        variables = self.read()
        selection = _select_variables(environment, SELECTION_VARIABLES)
        key_names = [
            *DEFAULT_MODEL_BY_KEY_VARIABLE,
            *_TOKEN_VARIABLES,
            *(name for name in environment if name.endswith("_API_KEY")),
        ]
        key_names += [entry.api_key_env for entry in self._settings.models.values() if entry.api_key_env]
        keys = _select_variables(environment, tuple(key_names))
        if selection:
            variables = _select_keys(variables)
        elif VARIABLE_BY_SETTING["api_base"] in variables:
            # This shell has no such `api_base`, so its key for that provider is meant for another endpoint.
            settings = self.load_config(variables).settings
            provider, slash, _ = (settings.resolve(settings.model) if settings.model else "").partition("/")
            keys.pop(f"{provider.upper() if slash else 'OPENAI'}_API_KEY", None)
        if self._settings.ray_address:  # each node has its own keys; the names still select the default model
            keys = dict.fromkeys(keys, _REDACTED)
        return variables | selection | keys

    def load_config(self, variables: dict[str, str] | None = None) -> ModelConfig:
        """Combine `trillian.yaml` with `variables`, by default the stored ones.

        Raises:
            ConfigurationError: If `trillian.yaml` is invalid.
        """
        variables = self.read() if variables is None else variables
        # The oldest key selects the default model, so that exporting another provider's key does not switch to it.
        newer_keys = [name for name in variables if name in DEFAULT_MODEL_BY_KEY_VARIABLE][1:]
        environment = {name: value for name, value in variables.items() if name not in newer_keys}
        settings = Settings.load(environment | {"TRILLIAN_HOME": str(self._settings.home)})
        return ModelConfig(
            extract_model_settings(settings), {} if self._settings.ray_address else _select_keys(variables)
        )


class PublishedSettings:
    """An actor's view of the file in which its node's gateway publishes the model settings."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.settings = settings
        self.version: tuple[int, int] | None = None  # also changes with the keys, or a restart of the gateway
        self._path = path

    def refresh(self) -> None:
        """Update `version`. `settings` is replaced only if it differs, so that callers can compare by identity."""
        try:
            status = self._path.stat()
            if (version := (status.st_ino, status.st_mtime_ns)) == self.version:
                return
            published = ModelSettings.model_validate_json(self._path.read_bytes())
        except FileNotFoundError:  # the gateway is still starting
            return
        self.version = version
        if published != extract_model_settings(self.settings):
            self.settings = self.settings.model_copy(update=dict(published))


def extract_model_settings(settings: Settings) -> ModelSettings:
    return ModelSettings(**{name: getattr(settings, name) for name in MODEL_FIELDS})


def write_atomically(path: Path, text: str) -> None:
    """Replace `path` with a file that only its owner can read."""
    temporary_path = path.with_suffix(f".{os.getpid()}.tmp")
    temporary_path.touch(0o600)
    temporary_path.write_text(text)
    temporary_path.replace(path)


def _select_keys(variables: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in SELECTION_VARIABLES}


def _select_variables(environment: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
    return {name: value for name in names if (value := environment.get(name, "").strip())}
