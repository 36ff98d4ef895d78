"""Tool names and parameters, without descriptions. See contract_support.py for how to regenerate a snapshot."""

import inspect

from contract_support import (
    describe_fields,
    import_matching_modules,
    is_model_class,
    list_module_globals,
    load_snapshot,
)


def find_tools():
    """Return the module-level `TOOLS` that maps each built-in tool's name to the tool."""
    import_matching_modules(r"^TOOLS\b")
    return next(value for name, value in list_module_globals() if name == "TOOLS" and "trillian_done" in value)


def describe_tool(tool):
    """Describe the pydantic model that validates the arguments of `tool`, which has the hidden parameters too."""
    [model] = {value for _, value in inspect.getmembers(tool, is_model_class)}
    visible_names = model.model_json_schema()["properties"]
    return {
        name: description if name in visible_names else f"{description} (hidden)"
        for name, description in describe_fields(model, by_alias=True).items()
    }


def describe_schema(schema):
    return {
        name: " ".join(
            [
                *(f"{key}={value}" for key, value in sorted(parameter.items()) if key != "description"),
                "required" if name in schema.get("required", []) else "optional",
            ]
        )
        for name, parameter in schema["properties"].items()
    }


def test_tools_accepted_parameters_match_snapshot():
    actual = {name: describe_tool(tool) for name, tool in find_tools().items()}
    assert actual == load_snapshot("tools", actual)


def test_tools_sent_to_model_match_snapshot(simulation):
    simulation.client.create().tell("Save note alpha")
    simulation.settle()
    actual = {}
    for request in simulation.script.requests:
        functions = [tool["function"] for tool in request.body["tools"]]
        actual.setdefault(request.role, {each["name"]: describe_schema(each["parameters"]) for each in functions})
    assert actual == load_snapshot("tools_by_role", actual)
