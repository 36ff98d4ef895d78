"""Imports modules from scripts/, which is not a package."""

import importlib
from types import ModuleType

import pytest

from helpers.paths import SCRIPTS


def import_script(name: str) -> ModuleType:
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(SCRIPTS)
        return importlib.import_module(name)
