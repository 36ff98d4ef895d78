"""Recipe lookup and validation, prompt templates, and params."""

import json

import pytest

from helpers.common import collect_tool_results, count_chat_occurrences, submit_and_run_task
from trillian_actors import TrillianError
from trillian_actors.testing import call

WORKER_RECIPE_PATH = "_vance/recipes/trillian-worker-void.yaml"
CONTROL_RECIPE = "description: Mine\nengine: trillian-control\n"


def build_worker_recipe(extra_yaml):
    return f"description: Mine\nengine: trillian-worker\n{extra_yaml}\n"


def test_recipe_most_specific_layer_wins_without_merging(simulation, trillian):
    write = simulation.client.documents.write
    submit_and_run_task(simulation, trillian)
    write(
        "_tenant", WORKER_RECIPE_PATH, build_worker_recipe("promptPrefix: From the tenant.\nparams: {temperature: 0.5}")
    )
    submit_and_run_task(simulation, trillian)
    write("default", WORKER_RECIPE_PATH, build_worker_recipe("promptPrefix: From the project.\npromptMode: OVERWRITE"))
    submit_and_run_task(simulation, trillian)
    bundled, tenant, project = simulation.script.of("worker")[::2]
    assert "trillian_done" in bundled.system
    assert "From" not in bundled.system
    assert "trillian_done" in tenant.system
    assert "From the tenant." in tenant.system
    assert tenant.body["temperature"] == 0.5
    assert project.system.startswith("From the project.")
    assert "temperature" not in project.body


def test_prompts_cascade_and_agent_document_reaches_all_roles(simulation, trillian):
    simulation.client.documents.write("_tenant", "_vance/prompts/trillian-user-prompt.md", "Be brief, {{ account }}.")
    simulation.client.documents.write("default", "_vance/agent.md", "We write {{ British }} English.")
    submit_and_run_task(simulation, trillian)
    assert simulation.script.of("loop")[0].system.startswith(f"Be brief, {trillian.account}.")
    assert all("We write {{ British }} English." in request.system for request in simulation.script.requests)


def test_template_params_are_not_evaluated(simulation):
    prefix = "promptPrefix: \"[{{ params.tone | default('plain') }}|{{ params.x.y }}|{{ recipe }}]\""
    simulation.client.documents.write("default", WORKER_RECIPE_PATH, build_worker_recipe(prefix))
    submit_and_run_task(simulation, simulation.client.create(params={"tone": "{{ 7 * 7 }}"}))
    assert "[{{ 7 * 7 }}||trillian-worker-void]" in simulation.script.of("worker")[0].system


def test_template_unsafe_access_is_rejected(simulation, trillian):
    simulation.client.documents.write(
        "default", WORKER_RECIPE_PATH, build_worker_recipe("promptPrefix: \"{{ ''.__class__.mro() }}\"")
    )
    assert "unsafe" in submit_and_run_task(simulation, trillian).waiting


def test_params_override_all_unlocked_recipes(simulation):
    simulation.client.documents.write(
        "default", WORKER_RECIPE_PATH, build_worker_recipe("locked: true\nparams: {seed: 1}")
    )
    submit_and_run_task(simulation, simulation.client.create(params={"seed": 2}))
    assert {(request.role, request.body["seed"]) for request in simulation.script.requests} == {
        ("control", 2),
        ("loop", 2),
        ("worker", 1),
    }


def test_recipe_adds_and_removes_tools(simulation, trillian):
    simulation.client.documents.write(
        "default",
        WORKER_RECIPE_PATH,
        build_worker_recipe("allowedToolsAdd: project_list\nallowedToolsRemove: [exec_run]"),
    )
    added, removed = collect_tool_results(simulation, trillian, call("project_list"), call("exec_run", command="true"))
    assert added == "default: ADMIN"
    assert "no tool exec_run" in removed


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CONTROL_RECIPE,
        CONTROL_RECIPE.replace("\n", "\r\n"),
        f"\n\n---\n{CONTROL_RECIPE}\nparams:\n",
        "Description: Mine\nENGINE: Trillian-Control",
    ],
)
def test_recipe_accepts_bom_crlf_and_any_case(simulation, text):
    simulation.client.documents.write("default", "_vance/recipes/mine.yaml", text)
    assert submit_and_run_task(simulation, simulation.client.create("Mine")).status == "done"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("description: [a\nengine: x", "line 2"),
        ("- a", "holds no keys"),
        ("engine: trillian-control", "description: Field required"),
        (CONTROL_RECIPE + "promptPrefx: x", "promptPrefx: unknown key"),
        (CONTROL_RECIPE + "promptPrefix: '{% if %}'", "promptPrefix, line 1"),
        (CONTROL_RECIPE + "params: {maxSteps: many}", "maxSteps"),
        (CONTROL_RECIPE + "params: &a {x: *a}", "Correct"),
        ("description: x\nengine: trillian-worker", "control recipe is needed"),
    ],
)
def test_invalid_recipe_gives_one_line_error_and_no_trillian(simulation, text, cause):
    simulation.client.documents.write("default", "_vance/recipes/mine.yaml", text)
    with pytest.raises(TrillianError, match=cause) as error_info:
        simulation.client.create("mine")
    assert "\n" not in str(error_info.value)
    assert "mine" in str(error_info.value)
    assert simulation.client.list() == []


@pytest.mark.parametrize("recipe", ["trillian-void", "trillian-user-void"])
def test_recipe_invalidated_later_loses_no_task(simulation, trillian, recipe):
    path = f"_vance/recipes/{recipe}.yaml"
    simulation.client.documents.write("default", path, "engine: [")
    trillian.tell("Save note alpha")
    simulation.advance(100)
    simulation.advance(100)
    assert count_chat_occurrences(trillian, path) == 1
    simulation.client.documents.delete("default", path)
    simulation.advance(100)
    assert count_chat_occurrences(trillian, "Saved note alpha") == 1


@pytest.mark.parametrize(
    "params", [{"maxSteps": 10**20}, {"x": [2**70]}, {"x": {"a\0": 1}}, {"contextTokens": 1e308}, {"maxStep": 1}]
)
def test_invalid_params_are_rejected(simulation, params):
    with pytest.raises(TrillianError):
        simulation.client.create(params=params)


def test_name_with_invalid_unicode_is_rejected(simulation):
    for operation in (simulation.client.create, simulation.client.requests.approve):
        with pytest.raises(TrillianError, match="Unicode"):
            operation("\udcff")


@pytest.mark.parametrize("names", ["doc_write, exec_run", "[Doc_Write, EXEC_RUN]"])
def test_recipe_tool_names_accept_commas_and_any_case(simulation, trillian, names):
    simulation.client.documents.write(
        "default", WORKER_RECIPE_PATH, build_worker_recipe(f"allowedToolsRemove: {names}")
    )
    collect_tool_results(simulation, trillian)
    assert not {"doc_write", "exec_run"} & set(simulation.script.of("worker")[0].tools)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{CONTROL_RECIPE}allowedToolsRemove: [user_stop user_clear]", "do not exist"),
        (f"{CONTROL_RECIPE}tags: a\ntags: b", "line 4: tags is given twice"),
        (f"{CONTROL_RECIPE}promptPrefix: a\nprompt_prefix: b", "given twice"),
        (f"{CONTROL_RECIPE}guard: [script: check.py]", "below _vance/"),
        ("description: x", "Add that key"),
    ],
)
def test_recipe_with_ineffective_keys_is_rejected(simulation, text, cause):
    simulation.client.documents.write("default", "_vance/recipes/mine.yaml", text)
    with pytest.raises(TrillianError, match=cause):
        simulation.client.create("mine")


@pytest.mark.parametrize("name", ["MyBot.yaml", "mybot.yml"])
def test_recipe_with_noncanonical_filename_is_rejected(simulation, name):
    with pytest.raises(TrillianError, match=r"recipes/mybot\.yaml"):
        simulation.client.documents.write("default", f"_vance/recipes/{name}", CONTROL_RECIPE)


def test_deeply_nested_params_are_rejected(simulation):
    with pytest.raises(TrillianError, match="20 levels"):
        simulation.client.create(params={"own": json.loads("[" * 300 + "]" * 300)})
