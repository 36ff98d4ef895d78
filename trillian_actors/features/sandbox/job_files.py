"""What a job leaves on the node besides its changes: its whole output, and the names of half-written files."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import IO

from trillian_actors.features.environments.mounts import OUTPUT_DIRECTORY
from trillian_actors.features.environments.storage import write_atomically
from trillian_actors.features.workspaces import filesystem

EXCERPT_BYTES = 8000  # of the start of a job's output, and as many of its end


class JobOutput:
    """Keeps the start and end of the output in memory. If there is more, the file at `path` gets all of it."""

    def __init__(self, path: Path | None) -> None:
        self.size = 0
        self._path = path
        self._file: IO[bytes] | None = None
        self._start = b""
        self._end = b""

    def append(self, chunk: bytes) -> None:
        if self._path and self.size + len(chunk) > 2 * EXCERPT_BYTES:
            try:
                if not self._file:
                    self._file = self._path.open("wb", buffering=0)
                    self._file.write(self._start + self._end)
                self._file.write(chunk)
            except OSError:  # the pipe must still be drained
                self._path = None
        free_bytes = EXCERPT_BYTES - len(self._start)
        self._start += chunk[:free_bytes]
        self._end = (self._end + chunk[free_bytes:])[-EXCERPT_BYTES:]
        self.size += len(chunk)

    def format_excerpt(self) -> str:
        omitted_bytes = self.size - len(self._start) - len(self._end)
        if omitted_bytes <= 0:
            return (self._start + self._end).decode(errors="replace")
        location = ""
        if self._path:
            line_number = self._start.count(b"\n") + 1
            location = (
                f" from line {line_number}. The whole output is in {OUTPUT_DIRECTORY}/{self._path.name}; "
                "use file_read, or grep it in a command"
            )
        marker = f"\n[{omitted_bytes:,} bytes left out{location}]\n"
        return self._start.decode(errors="replace") + marker + self._end.decode(errors="replace")

    def close(self) -> None:
        if self._file:
            self._file.close()


def prune_output_files(directory: Path, max_bytes: int) -> None:
    """Delete the oldest files of `directory` that exceed `max_bytes` in total."""
    total_bytes = 0
    with suppress(FileNotFoundError):  # another worker of the task is pruning
        for path in sorted(directory.iterdir(), key=lambda path: -path.stat().st_mtime):
            total_bytes += path.stat().st_size
            if total_bytes > max_bytes:
                path.unlink()


class IncompleteFiles:
    """The files whose writer was killed. Such a file is not saved until it changes again.

    Each job has a record on disk, so that this also holds after a pause or a crash of the actor. The record maps
    paths to their inode and ctime after the kill, or to null while the job runs.
    """

    def __init__(self, directory: Path, root: Path) -> None:
        self._directory = directory
        self._root = root

    def record_open_files(self, job_id: str, paths: list[str]) -> None:
        if list(self._read(job_id)) != paths:
            self._write(job_id, dict.fromkeys(paths))

    def record_end(self, job_id: str, interrupted_paths: Collection[str]) -> None:
        self._write(job_id, {path: self._get_version(path) for path in interrupted_paths})

    def list_paths(self, running_job_ids: Collection[str]) -> set[str]:
        """Return the files that jobs other than `running_job_ids` left incomplete, and that are unchanged since."""
        paths: set[str] = set()
        for job_id in {file.stem for file in self._directory.glob("*.json")} - set(running_job_ids):
            record = self._read(job_id)
            versions = {path: self._get_version(path) for path in record}
            unchanged = {
                path: version for path, version in versions.items() if version and record[path] in (None, version)
            }
            if unchanged != record:
                self._write(job_id, dict(unchanged))
            paths.update(unchanged)
        return paths

    def _get_version(self, path: str) -> list[int] | None:
        *parents, name = path.split("/")
        with suppress(OSError), filesystem.open_directory(self._root, parents) as parent:
            return list(filesystem.get_file_version(os.lstat(name, dir_fd=parent)))
        return None

    def _read(self, job_id: str) -> dict[str, list[int] | None]:
        with suppress(FileNotFoundError, ValueError):
            return dict(json.loads((self._directory / f"{job_id}.json").read_bytes()))
        return {}

    def _write(self, job_id: str, record: dict[str, list[int] | None]) -> None:
        file = self._directory / f"{job_id}.json"
        if record:
            self._directory.mkdir(exist_ok=True)
            write_atomically(file, json.dumps(record))
        else:
            file.unlink(missing_ok=True)
