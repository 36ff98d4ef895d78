"""The sub-goals of a long task. Each has one worker, and needs a verdict before the next starts or the task ends."""

from trillian_actors.exceptions import ConflictError, InvalidArgumentError
from trillian_actors.records.tasks import SubGoal, TaskRecord
from trillian_actors.store import Db

MAX_SUB_GOALS = 50


def update_plan(db: Db, task: TaskRecord, verdict: str | None, finding: str, remaining: list[str] | None) -> str:
    """Record `verdict` for the current sub-goal, then replace the open ones with `remaining`.

    Checked and dropped sub-goals stay in the plan. Returns the plan as text.
    """
    plan = task.plan
    current = task.sub_goal
    if verdict:
        if not current:
            raise InvalidArgumentError("No sub-goal is open; give `remaining` alone.")
        current.status = verdict
        current.finding = finding
    elif current and current.worker:
        raise ConflictError(f"Check the work of {current.worker} first: give `verdict` and `finding`.")
    elif remaining is None:
        raise InvalidArgumentError("Give `verdict`, `remaining` or both.")
    if remaining is not None:
        dropped = [goal for goal in plan if goal.status == "open" and goal.text not in remaining]
        plan = [goal for goal in plan if goal.status != "open"]
        plan += [SubGoal(text=goal.text, status="dropped") for goal in dropped]
        plan += [SubGoal(text=text) for text in remaining]
    if len(plan) > MAX_SUB_GOALS:
        raise InvalidArgumentError(
            f"A plan holds {MAX_SUB_GOALS} sub-goals, past ones included; conclude the task or plan fewer."
        )
    _save_plan(db, task.id, plan)
    return format_plan(plan)


def assign_worker(db: Db, task: TaskRecord, worker: str) -> None:
    if current := task.sub_goal:
        if current.worker:
            raise ConflictError(f"Check the work of {current.worker} with plan_update first.\n{format_plan(task.plan)}")
        current.worker = worker
        _save_plan(db, task.id, task.plan)


def require_finished(task: TaskRecord) -> None:
    if task.sub_goal:
        raise ConflictError(f"Sub-goals are open; check or drop them with plan_update first.\n{format_plan(task.plan)}")


def format_plan(plan: list[SubGoal]) -> str:
    def format_line(number: int, goal: SubGoal) -> str:
        worker = f" ({goal.worker})" if goal.worker else ""
        finding = f": {goal.finding}" if goal.finding else ""
        return f"{number}. [{goal.status}] {goal.text}{worker}{finding}"

    return "\n".join(format_line(number, goal) for number, goal in enumerate(plan, 1)) or "There is no plan."


def _save_plan(db: Db, task: str, plan: list[SubGoal]) -> None:
    db.tasks.update_fields(task, plan=[goal.model_dump(exclude_defaults=True) for goal in plan])
