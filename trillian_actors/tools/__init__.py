"""The built-in tools. Every module of this package is searched for functions that are decorated with `@tool`.

To add a tool, define it in a module here and add its name to the table in `records/tool_names.py`.
"""

from importlib import import_module
from pkgutil import iter_modules

from trillian_actors.tools.definition import Tool


def _discover_tools() -> dict[str, Tool]:
    modules = [import_module(f"{__name__}.{module_info.name}") for module_info in iter_modules(__path__)]
    return {value.name: value for module in modules for value in vars(module).values() if isinstance(value, Tool)}


TOOLS = _discover_tools()
