"""The command tree and the `//` verbs. See contract_support.py for how to regenerate a snapshot."""

import typer
from contract_support import describe_type, format_default, import_matching_modules, list_module_globals, load_snapshot

from trillian_actors import cli
from trillian_actors.commands import verb


def describe_parameter(parameter):
    """An argument is identified by its position, so its Python name is left out."""
    is_option = parameter.param_type_name == "option"
    parts = [*sorted(parameter.opts), *parameter.secondary_opts] if is_option else ["argument"]
    parts.append(describe_type(parameter.type_descriptor.annotation, []))
    if parameter.envvar:
        parts.append(f"${parameter.envvar}")
    parts.append("required" if parameter.required else f"= {format_default(parameter.default)}")
    return " ".join(parts)


def describe_commands(command, path):
    arguments = [describe_parameter(each) for each in command.params if each.param_type_name == "argument"]
    options = [describe_parameter(each) for each in command.params if each.param_type_name == "option"]
    descriptions = {path: arguments + sorted(options)}
    for name, subcommand in getattr(command, "commands", {}).items():
        descriptions |= describe_commands(subcommand, f"{path} {name}")
    return descriptions


def test_cli_command_tree_matches_snapshot():
    applications = [value for value in vars(cli).values() if isinstance(value, typer.Typer)]
    trees = [describe_commands(typer.main.get_command(application), "trillian") for application in applications]
    actual = max(trees, key=len)
    assert actual == load_snapshot("cli", actual)


def test_verbs_built_in_usage_matches_snapshot():
    import_matching_modules(r"^@verb\(")
    verb_class = type(verb("example")(lambda context, text: text))
    actual = {value.name: value.usage for _, value in list_module_globals() if isinstance(value, verb_class)}
    assert actual == load_snapshot("verbs", actual)
