"""Measures a sandbox's resource usage from outside.

Rlimits apply per process and exempt root, and cgroups need privileges that few users have.
"""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from trillian_actors.records.sandbox import Sandbox

_RESIDENT_FIELDS = "RssAnon|RssShmem|VmSwap"


class ResourceMonitor:
    def __init__(self, init_pid: int, directories: list[Path], limits: Sandbox, is_tmp_on_disk: bool) -> None:
        """`directories` are the writable host directories of the sandbox whose process 1 is `init_pid`."""
        self._sandbox_root = Path(f"/proc/{init_pid}/root")
        self._directories = directories
        self._limits = limits
        self._tmpfs_paths = (".", "dev") if is_tmp_on_disk else (".", "dev", "tmp")
        self._free_bytes = shutil.disk_usage(directories[0]).free
        self._du_process: subprocess.Popen[bytes] | None = None

    def find_exceeded_limit(self) -> str | None:
        """Return a description of the exceeded limit, or None. Raise OSError if the sandbox does not exist."""
        limits = self._limits
        proc = self._sandbox_root / "proc"
        if proc.stat().st_dev == Path("/proc").stat().st_dev:
            raise FileNotFoundError
        processes = [path for path in proc.iterdir() if path.name.isdigit()]
        statuses = {path: _read_proc_file(path / "status") for path in processes[: limits.processes]}
        if max(len(processes), sum(_sum_fields(status, "Threads") for status in statuses.values())) > limits.processes:
            return f"{limits.processes:,} processes and threads"
        tmpfs_kb = sum(shutil.disk_usage(self._sandbox_root / path).used for path in self._tmpfs_paths) // 1024
        available_kb = limits.memory_mb * 1024 - tmpfs_kb
        resident_kb = sum(_sum_fields(status, _RESIDENT_FIELDS) for status in statuses.values())
        # The proportional set size is slow to read, but counts pages that forked processes share only once.
        if resident_kb > available_kb and sum(map(_read_proportional_memory, statuses)) > available_kb:
            return f"{limits.memory_mb:,} MB of memory"
        return f"{limits.disk_mb:,} MB of disk" if self._exceeds_disk_limit() else None

    def close(self) -> None:
        if self._du_process:
            self._du_process.kill()
            self._du_process.communicate()

    def _exceeds_disk_limit(self) -> bool:
        """Measure the writable directories with `du` whenever free space has dropped by an eighth of the limit."""
        free_bytes = shutil.disk_usage(self._directories[0]).free
        limit_mb = self._limits.disk_mb
        self._free_bytes = max(self._free_bytes, free_bytes)
        if not self._du_process and self._free_bytes - free_bytes > limit_mb * 2**20 // 8:
            command = ["du", "-smc", *map(str, self._directories)]
            self._du_process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            self._free_bytes = free_bytes
        if not self._du_process or self._du_process.poll() is None:
            return False
        output_fields = self._du_process.communicate()[0].split()
        self._du_process = None
        return len(output_fields) > 1 and int(output_fields[-2]) > limit_mb


def _read_proportional_memory(process: Path) -> int:
    """Return the proportional set size in kB. Fall back to the resident size if it is hidden, or 0 after exit."""
    proportional_kb = _sum_fields(_read_proc_file(process / "smaps_rollup"), "Pss_Anon|Pss_Shmem|SwapPss")
    return proportional_kb or _sum_fields(_read_proc_file(process / "status"), _RESIDENT_FIELDS)


def _read_proc_file(file: Path) -> str:
    with suppress(OSError):  # the process has exited
        return os.fsdecode(file.read_bytes())
    return ""


def _sum_fields(text: str, fields: str) -> int:
    return sum(map(int, re.findall(rf"^(?:{fields}):\s+(\d+)", text, re.MULTILINE)))
