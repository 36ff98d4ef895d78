"""Trillian: an always-on AI delegate on Ray. Start with `connect()`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trillian_actors.client import Client, CommandResult, Task, TaskStatus, Trillian, TrillianError, connect

__all__ = ["Client", "CommandResult", "Task", "TaskStatus", "Trillian", "TrillianError", "connect"]


def __getattr__(name: str) -> Any:
    # The import is lazy, because every actor and every command imports this package.
    if name in __all__:
        return getattr(import_module("trillian_actors.client"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
