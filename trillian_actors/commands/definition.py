"""The types of the command channel, the `verb` decorator and helpers that parse arguments."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from trillian_actors.exceptions import InvalidArgumentError
from trillian_actors.nature import Nature
from trillian_actors.records.processes import Process, ProcessRole, RecipeOverrides, TrillianRecord
from trillian_actors.store import Db
from trillian_actors.utils.validation import validate_text

_LINE = re.compile(r'(?:@(?:"(?P<quoted>[^"]+)"|(?P<target>\S+))\s+)?(?P<name>\S*)\s*(?P<text>.*)', re.DOTALL)


class Command(NamedTuple):
    """A parsed command line."""

    name: str
    text: str = ""  # the rest of the line, as typed
    target: str | None = None  # control (the default), loop, or a worker's name

    @classmethod
    def parse(cls, line: str) -> Command:
        """Parse `//[@TARGET] VERB [TEXT]`. The slashes are optional."""
        line = validate_text(line).removeprefix("\ufeff").replace("\r\n", "\n").strip().removeprefix("//").strip()
        match = _LINE.fullmatch(line)
        assert match, "every part is optional"
        return cls(match["name"].lower(), match["text"], match["quoted"] or match["target"])


class Outcome(StrEnum):
    ACK = "ack"
    ERROR = "error"
    NO_HANDLER = "no_handler"


class CommandResult(NamedTuple):
    """The result of one command.

    Attributes:
        outcome: `ack`, `error` or `no_handler`.
        message: The text for a human.
        value: The machine-readable result, if the verb has one.
    """

    outcome: Outcome
    message: str
    value: Any = None


class Answer(NamedTuple):
    """What a handler returns to give a machine-readable `value` in addition to its `message`."""

    message: str
    value: Any = None


@dataclass
class Context:
    """The state that a handler works on. The records were read in the command's transaction."""

    db: Db
    trillian: TrillianRecord
    process: Process  # the addressed process
    nature: Nature
    target: str | None  # as written in the command
    run_command: Callable[[str], CommandResult]  # runs a nested command in the same lane unit
    has_verb: Callable[[str], bool]
    by_model: bool = False  # if true, `process` is issuing this command from a tool call

    @property
    def steering(self) -> RecipeOverrides:
        """The runtime guard and skills of the addressed worker. For Control or the loop, those of all workers."""
        return self.process.steering if self.process.role is ProcessRole.WORKER else self.trillian.steering

    def update_steering(self, **changes: Any) -> None:
        """Store `changes` to the fields of `steering`."""
        steering = self.steering.model_copy(update=changes)
        if self.process.role is ProcessRole.WORKER:
            self.process.steering = steering
            self.db.processes.update_fields(self.process.id, steering=steering)
        else:
            self.trillian.steering = steering
            self.db.trillians.update_fields(self.trillian.id, steering=steering)


type Handler = Callable[[Context, str], str | Answer]


@dataclass
class Verb:
    """A command's handler and its dispatch policy."""

    handler: Handler
    name: str
    usage: str = ""  # the arguments; shown when the handler raises Invalid
    on_lane: bool = True  # waits for the addressed process's turn to end
    urgent: Callable[[str], bool] = lambda text: False  # true for arguments that override `on_lane`
    for_models: Callable[[str], bool] = lambda text: False  # true only for arguments that relax no limit
    words: tuple[str, ...] = ()  # the completions of the first argument

    @property
    def help(self) -> str:
        return " ".join((self.handler.__doc__ or "").split())

    @property
    def synopsis(self) -> str:
        return f"//{self.name} {self.usage}".rstrip()


def verb(name: str, usage: str = "", **policy: Any) -> Callable[[Handler], Verb]:
    """Return a decorator that turns `handler(context, text)` into a verb. The handler's docstring is its help.

    Args:
        name: The verb, without the slashes.
        usage: The syntax of its arguments.
        **policy: Further fields of `Verb`.
    """
    return lambda handler: Verb(handler, name, usage, **policy)


def split_first_word(text: str, lower: bool = True) -> tuple[str, str]:
    """Return the first word of `text`, in lower case if `lower` is true, and the remainder. Either may be empty."""
    word, remainder = [*text.split(None, 1), "", ""][:2]
    return word.lower() if lower else word, remainder.strip()


def create_usage_error(command_name: str, text: str) -> InvalidArgumentError:
    """Return the error for arguments that match no form of a verb. The dispatcher appends the verb's usage."""
    return InvalidArgumentError(f"Invalid arguments for //{command_name}: {text[:40]!r}.")


def require_no_arguments(text: str) -> None:
    if text:
        raise InvalidArgumentError(f"{text[:40]!r} is not expected here.")
