"""A worker executes one task. The loop receives a report however the worker's turn ends."""

from trillian_actors.engine.exchange import Exchange
from trillian_actors.engine.roles.base import Engine, TurnEndContext
from trillian_actors.features.processes import service as process_service
from trillian_actors.records.events import EventKind
from trillian_actors.records.processes import ProcessRole
from trillian_actors.records.steps import TurnEndReason


class WorkerEngine(Engine):
    name = "trillian-worker"
    role = ProcessRole.WORKER
    max_steps = 500
    addendum_hook = "worker_prompt_addendum"
    is_worker = True

    def end_turn(self, turn: TurnEndContext) -> None:
        last_step = turn.steps[-1]
        for table, record in ((turn.db.processes, turn.process), (turn.db.trillians, turn.trillian)):
            if one_shot_skills := [skill for skill in record.steering.skills if skill.once]:
                steering = (table.get(record.id) or record).steering
                steering.skills = [skill for skill in steering.skills if skill not in one_shot_skills]
                table.update_fields(record.id, steering=steering)
        if last_step.ending is TurnEndReason.STOP:
            process_service.report_to_loop(
                turn.db, turn.trillian, turn.process, EventKind.WORKER_REPLY, Exchange(last_step).text
            )
        elif last_step.ending not in (TurnEndReason.DONE, TurnEndReason.ASK):
            _report_halt(turn, last_step.cause)


def _report_halt(turn: TurnEndContext, cause: str | None) -> None:
    halts = turn.process.halts + 1
    if halts >= turn.nature.halts_before_stop:
        turn.db.processes.update_fields(turn.process.id, halts=halts, closed="stopped")
        kind = EventKind.STOPPED
        text = f"The worker was halted {halts} times, and is stopped for good. {cause}"
    else:
        turn.db.processes.update_fields(turn.process.id, halts=halts)
        kind = EventKind.BLOCKED
        text = f"The worker was halted. {cause}"
    process_service.report_to_loop(turn.db, turn.trillian, turn.process, kind, text)
