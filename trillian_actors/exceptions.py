"""The project's exceptions. Each message is one line that states the cause and, if there is one, the remedy."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class TrillianError(Exception):
    """The base class of every error whose message is meant for a user or a model."""


class InvalidArgumentError(TrillianError, ValueError):
    """An argument or a file is malformed or too large."""


class NotFoundError(TrillianError):
    """A name matches no object, or is ambiguous."""


class Denied(TrillianError):  # noqa: N818 (a released name)
    """The caller lacks the required permission."""


class ConflictError(TrillianError):
    """The object's current state does not allow the operation."""


class ConfigurationError(TrillianError):
    """A recipe, a Nature or a setting is invalid."""


class UnavailableError(TrillianError):
    """The instance or its database cannot be reached."""


class ThrottledError(UnavailableError):
    """A service is rate limiting requests and asks for a retry after `seconds`."""

    def __init__(self, seconds: float, message: str = "") -> None:
        super().__init__(message or f"The service is rate limiting requests. Try again in {seconds:.0f} seconds.")
        self.seconds = seconds


class FencedError(Exception):
    """This run no longer owns its process: it was stopped, closed or taken over."""


def truncate_to_line(text: object, limit: int = 300) -> str:
    """Return `text` with its whitespace collapsed, truncated to at most `limit` characters."""
    line = " ".join(str(text).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def format_validation_error(error: ValidationError) -> str:
    """Return one line that names the first five invalid fields of `error` and their causes."""
    descriptions = []
    for detail in error.errors(include_url=False)[:5]:
        field_path = ".".join(map(str, detail["loc"]))
        cause = "unknown key" if detail["type"] == "extra_forbidden" else detail["msg"].removeprefix("Value error, ")
        descriptions.append(f"{field_path}: {cause}" if field_path else cause)
    return truncate_to_line("; ".join(descriptions), 600)
