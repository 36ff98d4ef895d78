"""Limits the disk space that the logs of a long-running instance use."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import psutil

MAX_BYTES = 20 * 2**20
ACTOR_LOG_RETENTION_SECONDS = 3 * 86_400


def rotate_logs(directory: Path) -> None:
    """Rotate each oversized log by copying and truncating it, because its writer keeps it open for appending."""
    for file in directory.glob("*.log"):
        with suppress(OSError):
            if file.stat().st_size > MAX_BYTES:
                shutil.copy(file, f"{file}.1")
                os.truncate(file, 0)


def delete_old_actor_logs(directory: Path) -> None:
    """Delete the old logs of exited actors. Ray leaves three files for each, named after its pid."""
    for file in directory.rglob("*worker-*"):
        with suppress(OSError, ValueError):
            pid = int(file.name.partition(".")[0].replace("_", "-").rpartition("-")[2])
            if time.time() - file.stat().st_mtime > ACTOR_LOG_RETENTION_SECONDS and not psutil.pid_exists(pid):
                file.unlink()
