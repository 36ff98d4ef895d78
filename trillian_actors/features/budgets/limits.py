"""Resolves the limits of a call. In rising precedence: defaults, tenant and project settings, params, `//budget`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from trillian_actors.exceptions import ConfigurationError, TrillianError
from trillian_actors.features.recipes import loader as recipe_loader
from trillian_actors.records.budgets import NANODOLLARS_PER_DOLLAR, NEVER, UNLIMITED, Amount, BudgetLimit
from trillian_actors.records.limits import SETTINGS_DOCUMENT, Limits, ProjectLimits, TenantLimits
from trillian_actors.records.processes import TrillianRecord
from trillian_actors.records.recipes import Recipe
from trillian_actors.store import Db
from trillian_actors.utils.validation import TENANT_PROJECT
from trillian_actors.utils.yaml_loader import parse_yaml, validate_record

_EMPTY_RECIPE = {"description": "", "engine": "trillian-control"}


def list_source_paths(trillian: TrillianRecord) -> list[str]:
    """Return the paths of the documents that can set limits for `trillian`."""
    return [SETTINGS_DOCUMENT, recipe_loader.get_recipe_path(trillian.recipe)]


@lru_cache(maxsize=64)
def parse_settings(project: str, text: str) -> dict[str, Any]:
    """Return the keys that the settings document `text` of `project` sets."""
    source = f"{SETTINGS_DOCUMENT} in project {project}"
    record = TenantLimits if project == TENANT_PROJECT else ProjectLimits
    return validate_record(record, parse_yaml(text, source), source).model_dump(by_alias=True, exclude_unset=True)


class EffectiveLimits:
    """The merged limits for one Trillian's calls in one project."""

    def __init__(self, cascade: recipe_loader.ConfigCascade, trillian: TrillianRecord, project: str) -> None:
        def merge_settings(*projects: str) -> dict[str, Any]:
            merged: dict[str, Any] = {}
            for scope in reversed(recipe_loader.get_lookup_order(*projects)):
                merged |= parse_settings(scope, cascade.get_project_text(scope, SETTINGS_DOCUMENT) or "")
            return merged

        self.trillian = trillian
        self._project = project
        params, self._error_message = _read_limit_params(cascade, trillian)
        self.trillian_limits = TenantLimits.model_validate(merge_settings(trillian.project) | params | trillian.budget)
        self._project_limits = TenantLimits.model_validate(merge_settings(project))
        self._tenant_limits = TenantLimits.model_validate(merge_settings())

    @classmethod
    def load(cls, db: Db, trillian: TrillianRecord) -> EffectiveLimits:
        cascade = recipe_loader.ConfigCascade(db, trillian.tenant, [trillian.project], list_source_paths(trillian))
        return cls(cascade, trillian, trillian.project)

    def list_budget_limits(self, now: float, tasks: Sequence[str] = ()) -> list[BudgetLimit]:
        """Return the budget limits at `now`. Only a scope with a limit is metered, so by default there is one."""
        if self._error_message:
            raise ConfigurationError(self._error_message)
        tenant = self.trillian.tenant
        project = self._project
        task_limits = {
            task: _create_budget_limit("task", f"budget of task {task}", task, self.trillian_limits, now)
            for task in tasks
        }
        budget_limits = [
            *(
                replace(budget_limit, task=task, divisor=len(task_limits))
                for task, budget_limit in task_limits.items()
                if budget_limit
            ),
            _create_budget_limit("daily", "daily budget", self.trillian.id, self.trillian_limits, now),
            _create_budget_limit(
                "project", f"daily budget of project {project}", f"{tenant}/{project}", self._project_limits, now
            ),
            _create_budget_limit("tenant", f"daily budget of tenant {tenant}", tenant, self._tenant_limits, now),
        ]
        return list(filter(None, budget_limits))


def _read_limit_params(cascade: recipe_loader.ConfigCascade, trillian: TrillianRecord) -> tuple[dict[str, Any], str]:
    """Return the limits in Control's params, and an error message if they are unknown.

    An invalid recipe is ignored, unless a budget could be lost with it.
    """
    text = cascade.resolve_text(trillian.project, recipe_loader.get_recipe_path(trillian.recipe))
    error_message = ""
    try:
        recipe = recipe_loader.parse_recipe(trillian.recipe, text)
    except TrillianError as error:
        recipe = Recipe.model_validate(_EMPTY_RECIPE)
        # The recipe cannot be parsed, so only its raw text can show whether it was meant to set a budget.
        if "budget" in (text or "").lower():
            error_message = str(error)
    return recipe_loader.merge_params(recipe, trillian.params).get_explicit_limits(), error_message


def _create_budget_limit(scope: str, title: str, key: str, limits: Limits, now: float) -> BudgetLimit | None:
    tokens = getattr(limits, f"{scope}_token_budget")
    dollars = getattr(limits, f"{scope}_cost_budget")
    if tokens is None and dollars is None:
        return None
    limit = Amount(
        tokens=UNLIMITED if tokens is None else int(tokens),
        nanodollars=UNLIMITED if dollars is None else round(dollars * NANODOLLARS_PER_DOLLAR),
    )
    if scope == "task":
        day = ""
        day_ends = NEVER
    else:
        day, day_ends = limits.get_budget_day(now)
    return BudgetLimit(scope, title, f"{scope}/{key}", limit, limits.soft_budget_share, day, day_ends)
