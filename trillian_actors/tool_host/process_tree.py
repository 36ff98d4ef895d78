"""Kills a process and its descendants."""

import os
import signal
from contextlib import suppress

import psutil

GRACE_SECONDS = 1


def kill_process_tree(leader_pid: int) -> None:
    """Kill the process group of `leader_pid` and those of its descendants. An MCP server has its own group."""
    groups = []
    children = []
    with suppress(psutil.Error):
        children = psutil.Process(leader_pid).children(recursive=True)
    for child in children:
        with suppress(psutil.Error, OSError):
            groups.append(os.getpgid(child.pid))
            child.terminate()
    psutil.wait_procs(children, GRACE_SECONDS)
    for group in (*(set(groups) - {leader_pid}), leader_pid):
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)
