"""Compiles the Jinja expressions in a trigger's `key` and `filter`.

Error messages never quote an item, because they are shown in the chat.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Any

from jinja2 import ChainableUndefined, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from trillian_actors.exceptions import InvalidArgumentError, truncate_to_line

VARIABLES = {"item", "event"}


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Prefer a dictionary key such as `items` or `values` over the method of that name."""
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)


def _require_defined(value: object) -> object:
    if value is None or isinstance(value, Undefined) or callable(value):
        raise LookupError
    return value


def _make_eager(function: Callable[..., Any]) -> Callable[..., Any]:
    """Convert a filter's iterator result to a list. An iterator is true even if empty, and prints as its address."""

    @wraps(function)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        value = function(*arguments, **options)
        return list(value) if isinstance(value, Iterator) else value

    return wrapper


_JINJA = _Environment(undefined=ChainableUndefined, finalize=_require_defined)
_JINJA.globals.clear()
_JINJA.filters = {name: _make_eager(function) for name, function in _JINJA.filters.items()}


@lru_cache(maxsize=2048)
def compile_key(text: str) -> Callable[..., str]:
    """Return a function that renders the key template or expression `text`."""
    template = text if "{{" in text else f"{{{{ {text} }}}}"
    with _validate_template(template):
        return _wrap_errors(_JINJA.from_string(template).render, "key")


@lru_cache(maxsize=2048)
def compile_filter(text: str) -> Callable[..., bool]:
    """Return a function that evaluates the filter expression `text`."""
    expression = text[2:-2] if text.startswith("{{") and text.endswith("}}") else text
    with _validate_template(f"{{{{ {expression} }}}}"):
        evaluate = _JINJA.compile_expression(expression)
    return _wrap_errors(lambda **variables: bool(evaluate(**variables)), "filter")


def get_field(value: Any, path: str) -> Any:
    """Return the value at a dotted `path` such as user.login, or None if it is missing."""
    for name in path.removeprefix("item.").split("."):
        value = [get_field(element, name) for element in value] if isinstance(value, list) else _get_member(value, name)
    return value


def _get_member(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


@contextmanager
def _validate_template(template: str) -> Iterator[None]:
    """Reject an unsafe `template`, and translate syntax errors, also those raised in the block."""
    try:
        tree = _JINJA.parse(template)
        statements = [node for node in tree.find_all(nodes.Stmt) if not isinstance(node, nodes.Output)]
        if statements or tree.find(nodes.Pow) or tree.find(nodes.Mul):  # their time and memory are unbounded
            raise InvalidArgumentError("{% %}, * and ** are not allowed; write a plain expression")
        if not (names := meta.find_undeclared_variables(tree)) or names - VARIABLES:
            raise InvalidArgumentError("it must be about `item`, like item.number, with texts in quotes")
        yield
    except (TemplateSyntaxError, RecursionError, SyntaxError) as error:
        raise InvalidArgumentError(f"{truncate_to_line(error, 120).rstrip('.')}; correct the expression") from None


def _wrap_errors(evaluate: Callable[..., Any], option_name: str) -> Callable[..., Any]:
    def wrapper(**variables: object) -> Any:
        try:
            return evaluate(**variables)
        except Exception as error:  # an expression can raise whatever its operators raise
            cause = "lacks a field" if isinstance(error, LookupError) else f"causes a {type(error).__name__}"
            raise InvalidArgumentError(
                f"An item {cause} in `{option_name}`. Correct it, or give the field a `| default(...)`."
            ) from None

    return wrapper
