"""Tests that each command's help has an example that the command can parse."""

import re
import shlex

import pytest
import typer

from trillian_actors.cli import app


def iter_command_params(command, path=()):
    if not hasattr(command, "commands"):
        yield pytest.param(" ".join(path), command, id=" ".join(path))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_command_params(subcommand, (*path, name))


@pytest.mark.parametrize(("name", "command"), list(iter_command_params(typer.main.get_command(app))))
def test_help_example_parses_as_its_command(name, command):
    examples = re.findall(r"Example: (.*)", command.help)
    assert examples
    assert all(name in example for example in examples)
    for arguments in re.findall(rf"trillian {name}\b([^<>|\n]*)", "\n".join(examples)):
        parsed_options, extra, _ = command.make_parser(command.context_class(command)).parse_args(
            shlex.split(arguments)
        )
        assert not extra
        assert all(parsed_options.get(parameter.name) for parameter in command.params if parameter.required)
