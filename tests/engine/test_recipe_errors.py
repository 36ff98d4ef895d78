"""Tests for a recipe that becomes invalid while it is in use."""

from helpers.common import (
    submit_and_run_task,
)


def test_recipe_syntax_error_does_not_remove_budget_limit(simulation):
    path = "_vance/recipes/thrifty.yaml"
    recipe = "description: x\nengine: trillian-control\nparams:\n  dailyTokenBudget: "
    simulation.client.documents.write("default", path, f"{recipe}10")
    trillian = simulation.client.create("thrifty")
    simulation.client.documents.write("default", path, f"{recipe}20\n oops")
    task = submit_and_run_task(simulation, trillian)
    assert not simulation.script.requests
    assert "thrifty" in task.waiting
    simulation.client.documents.write("default", path, f"{recipe}1000000")
    simulation.advance(61)
    assert task.refresh().status == "done"
