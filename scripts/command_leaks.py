"""Runs many commands in one workspace, and prints the processes, descriptors, threads and memory in use.

Usage: python scripts/command_leaks.py [COMMAND_COUNT]
"""

import ctypes
import sys
import tempfile
from functools import wraps
from pathlib import Path

import psutil

from trillian_actors.features.sandbox.workspace import Workspace
from trillian_actors.instance import mongod
from trillian_actors.instance.daemon import PR_SET_CHILD_SUBREAPER
from trillian_actors.testing import Simulation, call, in_order
from trillian_actors.tools import jobs


def print_usage(command_count: int) -> None:
    process = psutil.Process()
    children = [child for child in process.children(recursive=True) if child.name() != "mongod"]
    print(
        f"{command_count:>6} commands: {len(children)} processes, {process.num_fds()} descriptors, "
        f"{process.num_threads()} threads, {process.memory_info().rss / 2**20:.1f} MB",
        flush=True,
    )


def run_commands(workspace: Workspace, command_count: int) -> str:
    """Of every 50 commands, one has a network, one times out, one leaves a process and one has long output."""
    offline_policy = workspace.policy
    online_policy = offline_policy.model_copy(update={"network": True})
    for index in range(1, command_count + 1):
        command = {1: "sleep 60", 2: "sleep 60 &", 3: "seq 10000"}.get(index % 50, f"echo {index}")
        workspace.policy = online_policy if index % 50 == 4 else offline_policy
        report = jobs.exec_run.function(workspace, command, deadline_seconds=0.05 if index % 50 == 1 else 600)
        assert "exit code 0" in report or "deadline" in report, report
        workspace.save()
        if index % max(command_count // 10, 1) == 0:
            print_usage(index)
    return "Measured."


def main() -> None:
    command_count = int(sys.argv[1]) if len(sys.argv) > 1 else 5000
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # as the instance daemon does, so that zombies would be counted

    # One tool call runs all commands, so that the growing transcript is not measured.
    @wraps(jobs.exec_kill.function)
    def measure_commands(workspace: Workspace, id: str) -> str:
        return run_commands(workspace, command_count)

    jobs.exec_kill.function = measure_commands
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as name,
        mongod.run_server(mongod.ensure_executable(print), Path(name), Path(name)) as uri,
    ):
        simulation = Simulation(uri, Path(name, "home"))
        simulation.store.prepare()
        simulation.script.worker = in_order(call("exec_kill", id="0"), call("trillian_done", summary="Measured."))
        simulation.client.create().submit("Measure")
        simulation.settle()
        print(simulation.script.of("worker")[1].results[0])
        simulation.close()


if __name__ == "__main__":
    main()
