"""Reservations, reply limits, and replies that are billed but discarded."""

from dataclasses import replace

import pytest

from helpers.common import DONE, submit_and_run_task
from trillian_actors.features.budgets.enforcer import BudgetEnforcer
from trillian_actors.features.budgets.estimates import PromptSize
from trillian_actors.features.budgets.limits import EffectiveLimits
from trillian_actors.records.budgets import BudgetExceededError
from trillian_actors.records.llm import ModelError, ModelRequest
from trillian_actors.records.steps import CallUsage
from trillian_actors.testing import call

SYSTEM_MESSAGE = {"role": "system", "content": "Answer."}


def get_spent(trillian):
    return trillian.command("//budget").value[0]["spent"]


def create_request(byte_count, models=("scripted",), **fields):
    return ModelRequest(list(models), [SYSTEM_MESSAGE, {"role": "user", "content": "x" * byte_count}], **fields)


def send_request(simulation, trillian, request):
    limits = EffectiveLimits.load(simulation.store.db, simulation.store.db.trillians.require(trillian.session_id))
    return BudgetEnforcer(simulation.store, simulation.settings).complete(simulation, request, limits, 100_000)


@pytest.mark.parametrize(("thinking_models", "expected"), [(set(), 2500), ({"scripted"}, 8192)])
def test_reply_limit_has_a_floor_for_a_model_that_thinks_by_default(simulation, thinking_models, expected):
    simulation.prices["scripted"] = (2, 10)
    simulation.thinking_models = thinking_models
    submit_and_run_task(simulation, simulation.client.create(params={"taskCostBudget": 0.25}))
    assert simulation.script.of("worker")[0].body["max_tokens"] == expected


@pytest.mark.parametrize("input_tokens", [1000, 6000, 7500])
def test_reply_limit_fits_a_small_window_beside_the_input(simulation, trillian, input_tokens):
    simulation.thinking_models = {"scripted"}
    simulation.windows["scripted"] = 8192
    send_request(simulation, trillian, create_request(input_tokens * 4))
    assert 400 < simulation.script.requests[-1].body["max_tokens"] <= 8192 - input_tokens


def test_provider_count_bounds_only_unchanged_prefix():
    request = create_request(40_000)
    count = PromptSize(request).create_count(CallUsage(model="scripted", input=10_000, output=50))
    extended = PromptSize(replace(request, messages=[*request.messages, {"role": "user", "content": "y" * 1000}]))
    changed = PromptSize(replace(request, tools=[{"name": "read"}]))
    extended.use_count(count)
    changed.use_count(count)
    assert 11_050 < extended.get_max_tokens("scripted") < 12_000
    assert extended.get_max_tokens("other") > 41_000
    assert changed.get_max_tokens("scripted") > 40_000
    assert PromptSize(request).create_count(CallUsage(model="scripted", input=10, output=50)) is None


def test_long_conversation_uses_most_of_default_budget(simulation):
    simulation.prices = {"scripted": (3, 15), "fallback": (5, 25)}
    trillian = simulation.client.create(params={"contextTokens": 400_000, "fallbackModels": ["fallback"]})
    simulation.script.worker = lambda request: call(
        "doc_write", path="n.md", content=f"{request.replies} " + "x" * 30_000
    )
    task = submit_and_run_task(simulation, trillian, "Work")
    assert "daily budget is reached" in task.waiting
    assert 4.3 < get_spent(trillian)["dollars"] <= 5

    simulation.restart()  # the count is read from the last step
    simulation.script.worker = lambda request: DONE
    trillian.command("//budget 5.7 dollars")
    simulation.settle()
    assert task.refresh().status == "done"


def test_fallback_is_reserved_separately_when_both_do_not_fit(simulation, monkeypatch):
    simulation.prices = {"primary": (5, 25), "fallback": (5, 25)}
    trillian = simulation.client.create(params={"dailyCostBudget": 1})
    complete = simulation.complete

    def fail_primary(request):
        if request.models == ["primary"]:
            raise ModelError("outage", "Down.")
        return complete(request)

    monkeypatch.setattr(simulation, "complete", fail_primary)
    completion = send_request(simulation, trillian, create_request(120_000, simulation.prices))
    assert (completion.spend.model, list(completion.failures)) == ("fallback", ["primary"])
    with pytest.raises(BudgetExceededError):
        send_request(simulation, trillian, create_request(200_000, simulation.prices))


def test_discarded_reply_counts_beside_the_fallback_reply(simulation, trillian, monkeypatch):
    complete = simulation.complete
    discarded = CallUsage(model="primary", input=700, output=300)
    monkeypatch.setattr(simulation, "complete", lambda request: replace(complete(request), discarded=[discarded]))
    usage = send_request(simulation, trillian, create_request(3000, ["scripted", "primary"])).spend
    assert get_spent(trillian)["tokens"] == usage.input + usage.output + 1000
    assert trillian.usage()["primary"].tokens == 1000


def test_discarded_replies_of_failed_calls_stop_at_the_cap(simulation, monkeypatch):
    trillian = simulation.client.create(params={"dailyTokenBudget": 50_000})

    def interrupt_stream(request):
        raise ModelError("outage", "Broken off.", discarded=[CallUsage(model="scripted", input=3000, output=4000)])

    monkeypatch.setattr(simulation, "complete", interrupt_stream)
    task = submit_and_run_task(simulation, trillian)
    for _ in range(10):
        simulation.advance(61)
    assert "daily budget is reached" in task.refresh().waiting
    assert 7000 <= trillian.usage()["scripted"].tokens == get_spent(trillian)["tokens"] <= 50_000
