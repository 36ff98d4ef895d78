"""Turns a typed function into a tool: its schema, the validation of its arguments and the role that it needs."""

import inspect
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema

from trillian_actors.exceptions import InvalidArgumentError, format_validation_error
from trillian_actors.records.access import Role
from trillian_actors.utils.validation import ProjectName

T = TypeVar("T")  # pydantic cannot skip an alias that is made with `type`
HiddenParameter = Annotated[T, SkipJsonSchema()]  # required by the specification, but omitted from the schema

_CONFIG = ConfigDict(alias_generator=to_camel, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
_SCHEMA_KEYS = ("type", "enum", "items")  # the subset of JSON Schema that every provider accepts
_DOCUMENTED_PARAMETER = re.compile(r"^    (\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)
_COMMON_PARAMETERS = {
    "project_id": "The project to act in. Default: your own.",
    "end_turn": "Set true on the last call of your reply to end your turn without another model call. "
    "If any call of the reply fails, your turn goes on.",
}


@dataclass
class Arguments:
    values: dict[str, Any]
    project: str | None
    end_turn: bool


@dataclass
class Tool:
    """A function that a model can call, with the conditions under which it runs."""

    function: Callable[..., str]
    required_role: Role | None = Role.READER  # in the project that the call accesses
    accepts_project: bool = False  # takes projectId
    accepts_end_turn: bool = False  # takes endTurn
    requires_prior_success: bool = False  # refused when an earlier call of the reply failed
    ends_turn: bool = False  # runs last in its reply
    requires_user_message: bool = False  # so that a worker's output cannot trigger it
    is_mutating: bool = False  # refused in planning mode
    reloads_config: bool = False  # changes the inputs of the prompt
    runs_outside_transaction: bool = False  # receives a Workspace instead of a ToolContext
    is_idempotent: bool = False  # an interrupted call outside a transaction may run again
    is_external: bool = False  # requires approval by default, and receives an ExternalToolContext
    pins: dict[str, str] = field(default_factory=dict)  # arguments with fixed values

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def parameters(self) -> list[str]:
        return [to_camel(name) for name in self._arguments_model.model_fields]

    def parse(self, raw: str) -> Arguments:
        """Validate the JSON object `raw`. An optional argument that is null or "" counts as omitted."""
        provided_values = {key: value for key, value in json.loads(raw).items() if not self._is_placeholder(key, value)}
        try:
            values = dict(self._arguments_model.model_validate_json(json.dumps(provided_values)))
        except ValidationError as error:
            raise InvalidArgumentError(
                f"Not run, because the arguments are invalid: {format_validation_error(error)}"
            ) from None
        project = values.pop("project_id") if self.accepts_project else None
        return Arguments(values, project, bool(values.pop("end_turn", False)))

    @cached_property
    def schema(self) -> dict[str, Any]:
        """The function schema. Its descriptions come from the docstring and that docstring's `Args:` section."""
        summary, _, arguments = (inspect.getdoc(self.function) or "").partition("\nArgs:\n")
        documented = _COMMON_PARAMETERS | dict(_DOCUMENTED_PARAMETER.findall(arguments))
        descriptions = {to_camel(name): " ".join(text.split()) for name, text in documented.items()}
        full_schema = self._arguments_model.model_json_schema()
        properties = {
            key: _simplify_schema(value, descriptions.get(key)) for key, value in full_schema["properties"].items()
        }
        parameters: dict[str, Any] = {"type": "object", "properties": properties}
        if required := full_schema.get("required"):
            parameters["required"] = required
        function = {"name": self.name, "description": " ".join(summary.split()), "parameters": parameters}
        return {"type": "function", "function": function}

    def get_schema(self, is_lean: bool) -> dict[str, Any]:
        """Return the schema, or for a small window its first sentence and its parameters without descriptions."""
        return self._lean_schema if is_lean else self.schema

    @cached_property
    def signature(self) -> str:
        """The call signature, such as `scratchpad_set(title, content)`. Optional parameters end with `?`."""
        parameters = self.schema["function"]["parameters"]
        required = parameters.get("required", [])
        return f"{self.name}({', '.join(key if key in required else f'{key}?' for key in parameters['properties'])})"

    @cached_property
    def _lean_schema(self) -> dict[str, Any]:
        function = self.schema["function"]
        properties = {key: _simplify_schema(value, None) for key, value in function["parameters"]["properties"].items()}
        lean = {
            "description": function["description"].partition(". ")[0],
            "parameters": function["parameters"] | {"properties": properties},
        }
        return {"type": "function", "function": function | lean}

    def _is_placeholder(self, key: str, value: object) -> bool:
        """Models under a strict schema must send every argument, and fill the unused ones with null or ""."""
        return value in (None, "") and key in self._optional_parameters

    @cached_property
    def _optional_parameters(self) -> set[str]:
        return {to_camel(name) for name, info in self._arguments_model.model_fields.items() if not info.is_required()}

    @cached_property
    def _arguments_model(self) -> type[BaseModel]:
        parameters = list(inspect.signature(self.function).parameters.values())[1:]
        fields: dict[str, Any] = {
            parameter.name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
            for parameter in parameters
        }
        if self.accepts_project:
            fields["project_id"] = (ProjectName | None, None)
        if self.accepts_end_turn:
            fields["end_turn"] = (bool | None, None)
        return create_model(self.name, __config__=_CONFIG, **fields)


def tool(**options: Any) -> Callable[[Callable[..., str]], Tool]:
    """Return a decorator that creates a `Tool`. The keyword arguments are fields of that class."""
    return lambda function: Tool(function, **options)


def _simplify_schema(schema: dict[str, Any], description: str | None) -> dict[str, Any]:
    schema = schema.get("anyOf", [{}])[0] | schema
    simplified = {key: schema[key] for key in _SCHEMA_KEYS if key in schema}
    return simplified | {"description": description} if description else simplified
