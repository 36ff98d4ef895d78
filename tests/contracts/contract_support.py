"""Snapshots and discovery for the contract tests, which must not depend on internal names or module paths.

After an intended change of a contract, regenerate the snapshots and review their diff:

    UPDATE_CONTRACTS=1 uv run pytest tests/contracts
"""

import enum
import importlib
import json
import os
import re
import sys
import types
import typing
from pathlib import Path

from pydantic import BaseModel

import trillian_actors.testing  # imports the store, the engine and the records

SNAPSHOT_DIRECTORY = Path(__file__).parent / "snapshots"
PRIMITIVE_TYPES = (bool, int, float, str, bytes, dict, list, Path)


def load_snapshot(name, actual):
    """Return the snapshot `name`. If UPDATE_CONTRACTS is set, overwrite it with `actual` first."""
    path = SNAPSHOT_DIRECTORY / f"{name}.json"
    if os.environ.get("UPDATE_CONTRACTS"):
        path.write_text(json.dumps(actual, indent=2, sort_keys=True) + "\n")
    return json.loads(path.read_text())


def import_matching_modules(pattern):
    """Import the modules whose source matches `pattern`. Importing all would load Ray and LiteLLM, which is slow."""
    package_directory = Path(trillian_actors.__file__).parent
    for path in sorted(package_directory.rglob("*.py")):
        if re.search(pattern, path.read_text(), re.MULTILINE):
            module_name = ".".join(path.relative_to(package_directory.parent).with_suffix("").parts)
            importlib.import_module(module_name.removesuffix(".__init__"))


def list_module_globals():
    """Return the (name, value) pairs of all imported modules of the package."""
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("trillian_actors.")]
    return [item for module in modules for item in vars(module).items()]


def is_model_class(value):
    return isinstance(value, type) and issubclass(value, BaseModel)


def find_record_classes():
    """Return the record class of each collection, from the classes that have a `name` and a `record`."""
    classes = [value for _, value in list_module_globals() if isinstance(value, type)]
    return {table.name: table.record for table in classes if is_model_class(vars(table).get("record"))}


def format_default(value):
    """Return `value` as JSON, without class names."""

    def convert(item):
        if isinstance(item, BaseModel):
            return item.model_dump(exclude_defaults=True)
        if isinstance(item, bytes):
            return item.hex()
        if isinstance(item, set | frozenset):
            return sorted(item)
        if isinstance(item, Path):
            return str(item)
        return "<object>"

    return json.dumps(value, default=convert, sort_keys=True).replace('"', "'")


def describe_type(annotation, nested_models):
    """Return the structure of a type without class names, and append the models in it to `nested_models`."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if isinstance(annotation, typing.TypeAliasType):
        return "any" if annotation.__name__ == "JsonValue" else describe_type(annotation.__value__, nested_models)
    if origin is typing.Annotated:
        return describe_type(arguments[0], nested_models)
    if origin is typing.Literal:
        return f"enum({', '.join(sorted(map(str, arguments)))})"
    if origin is types.UnionType:
        return " | ".join(sorted(describe_type(argument, nested_models) for argument in arguments))
    if origin is not None:
        return f"{origin.__name__}[{', '.join(describe_type(argument, nested_models) for argument in arguments)}]"
    if annotation is types.NoneType:
        return "null"
    if is_model_class(annotation):
        nested_models.append(annotation)
        return "object"
    if isinstance(annotation, enum.EnumType):
        return f"enum({', '.join(sorted(str(member.value) for member in annotation))})"
    return annotation.__name__.lower() if annotation in PRIMITIVE_TYPES else "any"


def describe_fields(model, *, by_alias):
    """Return the type and default of each field of `model`. Nested fields have dotted paths."""
    model.model_rebuild()
    descriptions = {}
    for name, field in model.model_fields.items():
        key = field.alias if by_alias and field.alias else name
        nested_models = []
        descriptions[key] = describe_type(field.annotation, nested_models)
        if not field.is_required():
            descriptions[key] += f" = {format_default(field.get_default(call_default_factory=True))}"
        for nested_model in nested_models:
            for path, description in describe_fields(nested_model, by_alias=by_alias).items():
                descriptions[f"{key}.{path}"] = description
    return descriptions
