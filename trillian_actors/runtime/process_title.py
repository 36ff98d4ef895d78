"""Shows an actor's state in its process title, which Ray's dashboard and `ps` display."""

import ctypes
import json
import sys
import threading
import time
from pathlib import Path

from trillian_actors.exceptions import truncate_to_line
from trillian_actors.records.processes import Process
from trillian_actors.records.steps import Step
from trillian_actors.records.tool_names import extract_tool_calls

WRITE_DELAY_SECONDS = 0.05


class ProcessTitle:
    def __init__(self, name: str) -> None:
        self._name = name
        self._state = "idle"
        self._changed = threading.Event()
        if sys.platform == "linux":
            threading.Thread(target=self._write_titles, daemon=True).start()
        self.restore()

    def show(self, state: str) -> None:
        self._state = state
        self.restore()

    def restore(self) -> None:
        """Schedule a rewrite of the title, which Ray overwrites when each call begins and ends."""
        self._changed.set()

    def _write_titles(self) -> None:
        # Ray has no public call for this, and has moved what the setproctitle library looks for.
        # The title is the memory from arg_start to arg_end, which are fields 48 and 49 in proc_pid_stat(5).
        start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[45:47])
        while self._changed.wait():
            time.sleep(WRITE_DELAY_SECONDS)
            self._changed.clear()
            title = f"ray::{self._name}: {truncate_to_line(self._state, 150)}".encode()
            ctypes.memmove(start, title[: end - start - 1].ljust(end - start, b"\0"), end - start)


def describe_process_state(process: Process, step: Step | None) -> str:
    """Return the state of `process` in one line.

    It contains no user text, because every operator can read the actor's log.
    """
    tasks = step.tasks if step else [process.task] if process.task else []
    parts = [f"task {', '.join(tasks[:3])}" if tasks else "", f"step {process.steps}"]
    if not step:
        return ", ".join(filter(None, [*parts, "thinking"]))
    calls = [name for name, _ in extract_tool_calls(json.loads(step.reply or "{}"))]
    parts += [
        f"took {', '.join(event.kind for event in step.inputs[:3])}" if step.inputs else "",
        f"{step.spend.input}+{step.spend.output} tokens" if step.spend else "",
        f"called {', '.join(calls[:3])}" if calls else "",
        "running an outside call" if step.started is not None else "",
        "which failed" if step.result and step.result.failed else "",
        "compacted" if step.summary else "",
        f"turn ended ({step.ending})" if step.ending else "",
    ]
    return ", ".join(filter(None, parts))
