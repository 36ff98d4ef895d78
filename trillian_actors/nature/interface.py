"""The hooks that a Nature can override."""

import math
from collections.abc import Mapping
from typing import ClassVar

from trillian_actors.nature.agenda import Agenda, Finding, Worker
from trillian_actors.nature.context import Context


class Nature:
    """The behaviour that distinguishes one kind of Trillian.

    Every hook is optional. An exception in a hook is logged and ignored.

    Attributes:
        id: The value of the `nature` param that selects this Nature.
        title: The display name.
        modes: Additional modes for `mode.set`, each mapped to the model that it uses.
        halts_before_stop: The number of halts by safety limits after which a worker is stopped.
    """

    id: ClassVar[str]
    title: ClassVar[str] = ""
    modes: ClassVar[Mapping[str, str]] = {}
    halts_before_stop: ClassVar[float] = math.inf

    # Hooks that run at creation.

    def initial_attributes(self, trillian: Context) -> dict[str, str]:
        """Return the attributes of a new Trillian."""
        return {}

    def call_name(self, attributes: Mapping[str, str]) -> str:
        """Return the name by which users address a Trillian that has `attributes`."""
        return "Trillian"

    # Hooks that run on the lane, in each turn. They must be fast.

    def control_prompt_addendum(self, trillian: Context) -> str:
        """Return the text to add to Control's prompt."""
        return ""

    def user_prompt_addendum(self, trillian: Context) -> str:
        """Return the text to add to the loop's prompt."""
        return ""

    def worker_prompt_addendum(self, trillian: Context) -> str:
        """Return the text to add to a worker's prompt."""
        return ""

    def before_control_turn(self, trillian: Context) -> None:
        """Run before each turn of Control."""

    def after_control_turn(self, trillian: Context) -> None:
        """Run after each turn of Control."""

    def before_user_turn(self, trillian: Context) -> None:
        """Run before each turn of the loop."""

    def after_user_turn(self, trillian: Context) -> None:
        """Run after each turn of the loop."""

    def user_loop_may_terminate(self) -> bool:
        """Return whether the loop ends its episode whenever no task is open.

        If so, it starts the next task with an empty transcript.
        """
        return False

    # Hooks that run in a transaction, which may be retried. They must be fast and have effects only via the context.

    def attribute_problem(self, attributes: Mapping[str, str]) -> str:
        """Validate `attributes`.

        Returns:
            An error message that includes the remedy, or "" if they are valid.
        """
        return ""

    def store_attributes(self, trillian: Context, before: Mapping[str, str]) -> None:
        """Persist `trillian.attributes`, at creation and after each change.

        Args:
            trillian: The context, with the new attributes.
            before: The attributes before the change.
        """

    def edited_attributes(self, trillian: Context, suffix: str) -> Mapping[str, str]:
        """Return the attributes that apply after a human has written or deleted one of `trillian.files`.

        Args:
            trillian: The context, with the previous attributes.
            suffix: The suffix of the changed file.
        """
        return trillian.attributes

    def next_self_check(self, trillian: Context, agenda: Agenda) -> float:
        """Schedule the next self-check.

        Returns:
            Its time, in seconds since the Unix epoch. Infinity schedules none; this hook is then called again after the
            loop's next turn, or for a new thread or promise.
        """
        return math.inf

    def self_check(self, trillian: Context, agenda: Agenda) -> list[Finding]:
        """Return the findings about `agenda`. The loop is woken only if there is at least one."""
        return []

    def follows_up(self, worker: Worker) -> bool:
        """Return whether a later self-check will report `worker`, so that its task is not left unattended."""
        return False

    # Hooks that run off the lane, after their event is committed. After a crash or an error, a hook is called again, up
    # to three times in total.

    def attributes_changed(self, trillian: Context) -> None:
        """Handle a committed change of the attributes."""

    def task_concluded(self, trillian: Context, task_id: str, outcome: str, summary: str) -> None:
        """Handle the conclusion of a task.

        Args:
            trillian: The context.
            task_id: The task's id.
            outcome: "done" or "failed".
            summary: The task's result, or the reason for its failure.
        """

    def account_discarded(self, trillian: Context) -> None:
        """Clean up after the Trillian's account has been deleted."""
