"""The benchmark's `growth` section: time and memory of each feature at a typical size and at ten times that size.

For each key of `SIZES`, the method `prepare_<key>` returns an operation of the given size. Only that is measured.
"""

import json
import random
import statistics
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import psutil

from script_support.benchmark_triggers import WebhookSender
from script_support.measurement import UNIQUE_NAMES, BenchmarkInstance, RequestCounter, measure_seconds, run_chat_task
from trillian_actors import Trillian
from trillian_actors.testing import Reply, Script, call, in_order

RUN_COUNT = 3
SETTINGS = "private_hosts: [127.0.0.1]"
DONE = call("trillian_done", summary="Done")

type Operation = Callable[[], object]


def measure_growth(bench: BenchmarkInstance) -> None:
    with tempfile.TemporaryDirectory() as directory:
        cases = GrowthCases(bench, Path(directory))
        for name, (base_size, unit) in SIZES.items():
            prepare = getattr(cases, f"prepare_{name}")
            small_seconds, small_mb = _measure_case(bench, partial(prepare, base_size))
            large_seconds, large_mb = _measure_case(bench, partial(prepare, 10 * base_size))
            print(
                f"{name:16} {f'{base_size:,} {unit}':20} {small_seconds:7.3f} s {small_mb:5.0f} MB; ten times:"
                f" {large_seconds:7.3f} s {large_mb:5.0f} MB; {large_seconds / small_seconds:4.1f} times as long",
                flush=True,
            )


def _measure_case(bench: BenchmarkInstance, prepare: Callable[[], Operation]) -> tuple[float, float]:
    """Return the median seconds, and the largest peak RSS increase in MB of any process except mongod."""
    durations = []
    growth_kb = [0]
    for _ in range(RUN_COUNT):
        bench.model.script = Script(requests=RequestCounter())
        run_operation = prepare()
        initial_peaks = {}
        for process in {psutil.Process(), *bench.list_processes()} - {bench.mongod}:
            with suppress(OSError):
                Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # resets the peak RSS
                initial_peaks[process] = _read_peak_rss_kb(process)
        durations.append(measure_seconds(run_operation))
        for process, peak in initial_peaks.items():
            with suppress(OSError):
                growth_kb.append(_read_peak_rss_kb(process) - peak)
    return statistics.median(durations), max(growth_kb) / 1000


def _read_peak_rss_kb(process: psutil.Process) -> int:
    return int((Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2] or "0").split()[0])


def _generate_text(kilobytes: int) -> str:
    return random.randbytes(kilobytes * 3000 // 7).hex(" ", 3)


class _SilentHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments: object) -> None: ...


SIZES = {
    "chat_line": (100, "kB"),
    "task_and_result": (100, "kB"),
    "webhook": (90, "kB"),
    "tasks_at_once": (20, "tasks"),
    "worker_steps": (100, "steps"),
    "calls_in_reply": (20, "calls"),
    "trace": (30, "steps"),
    "cli_tasks": (200, "tasks"),
    "delete_trillian": (200, "tasks"),
    "store_file": (10, "MB"),
    "read_file": (10, "MB"),
    "search": (500, "texts of 5 kB"),
    "threads": (100, "threads"),
    "send_folder": (2000, "files of 4 kB"),
    "accept_changes": (500, "files"),
    "command_output": (5, "MB"),
    "web_page": (100, "kB"),
    "feed": (100, "entries"),
    "api_items": (500, "items"),
}


class GrowthCases:
    def __init__(self, bench: BenchmarkInstance, directory: Path) -> None:
        self._bench = bench
        self._client = bench.client
        self._directory = directory
        self._webhook_sender = WebhookSender(bench)
        server = HTTPServer(("127.0.0.1", 0), partial(_SilentHandler, directory=directory))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self._base_url = f"http://127.0.0.1:{server.server_port}"

    def prepare_chat_line(self, size: int) -> Operation:
        return partial(run_chat_task, self._create_trillian(), f"Save note {next(UNIQUE_NAMES)} {_generate_text(size)}")

    def prepare_task_and_result(self, size: int) -> Operation:
        return self._prepare_task(call("trillian_done", summary=_generate_text(size)), description=_generate_text(size))

    def prepare_webhook(self, size: int) -> Operation:
        return partial(
            self._webhook_sender.measure_delivery, json.dumps(_generate_text(size * 7 // 10).split()).encode()
        )

    def prepare_tasks_at_once(self, size: int) -> Operation:
        trillian = self._create_trillian()
        return lambda: [
            task.wait(600) for task in [trillian.submit(f"Save note {next(UNIQUE_NAMES)}") for _ in range(size)]
        ]

    def prepare_worker_steps(self, size: int) -> Operation:
        return partial(run_chat_task, self._create_trillian(), f"Save note {next(UNIQUE_NAMES)} steps={size}")

    def prepare_calls_in_reply(self, size: int) -> Operation:
        return self._prepare_task(
            sum((call("doc_write", path=next(UNIQUE_NAMES), content="x") for _ in range(size)), Reply()), DONE
        )

    def prepare_trace(self, size: int) -> Operation:
        return self._create_trillian().submit(f"Save note {next(UNIQUE_NAMES)} steps={size}").wait(600).trace

    def prepare_cli_tasks(self, size: int) -> Operation:
        return partial(self._bench.run_cli, "tasks", "--as", self._create_with_cancelled_tasks(size).account)

    def prepare_delete_trillian(self, size: int) -> Operation:
        return self._create_with_cancelled_tasks(size).delete

    def prepare_store_file(self, size: int) -> Operation:
        return partial(self._client.documents.write, "default", "file", random.randbytes(size * 2**20))

    def prepare_read_file(self, size: int) -> Operation:
        self.prepare_store_file(size)()
        return partial(self._client.documents.read_bytes, "default", "file")

    def prepare_search(self, size: int) -> Operation:
        project = self._client.projects.create(f"p{size}").name
        for number in range(len(self._client.documents.list(project)), size):
            self._client.documents.write(project, f"{number}.md", _generate_text(5))
        return partial(self._client.documents.search, project, "abc missing")

    def prepare_threads(self, size: int) -> Operation:
        self._client.users.add("colleague")
        for _ in range(len(self._client.threads.list()), size):
            self._client.threads.start("colleague", next(UNIQUE_NAMES), _generate_text(1))
        return self._client.threads.list

    def prepare_send_folder(self, size: int) -> Operation:
        return self._prepare_task(call("file_list"), DONE, source_directory=self._create_repository(size))

    def prepare_accept_changes(self, size: int) -> Operation:
        edit = call("exec_run", command="find src -type f | xargs sed -i 1d")
        files = self._prepare_task(edit, DONE, source_directory=self._create_repository(size))().files
        return lambda: (list(files.diff()), files.accept())

    def prepare_command_output(self, size: int) -> Operation:
        return self._prepare_task(call("exec_run", command=f"yes a line of output | head -c {size}M"), DONE)

    def prepare_web_page(self, size: int) -> Operation:
        url = self._serve_file("html", "<html><body>" + "".join(f"<p>{_generate_text(1)}</p>" for _ in range(size)))
        return self._prepare_task(call("web_fetch", url=url), DONE, description=f"Read {url}")

    def prepare_feed(self, size: int) -> Operation:
        items = "".join(
            f"<item><guid>{index}</guid><description>{_generate_text(1)}</description></item>" for index in range(size)
        )
        return self._prepare_poll(feed=self._serve_file("xml", f'<rss version="2.0"><channel>{items}</channel></rss>'))

    def prepare_api_items(self, size: int) -> Operation:
        return self._prepare_poll(
            http=self._serve_file(
                "json", json.dumps([{"id": index, "text": _generate_text(1)} for index in range(size)])
            )
        )

    def _create_trillian(self) -> Trillian:
        return self._bench.create_warm_trillian(maxSteps=5000, dailyTokenBudget=10**9, idleSeconds=5)

    def _prepare_task(
        self, *replies: Reply, description: str = "Work", source_directory: Path | None = None
    ) -> Operation:
        def run_operation() -> object:
            task = trillian.submit(description, dir=source_directory).wait(600)
            assert task.status == "done", task.result
            return task

        trillian = self._create_trillian()
        self._bench.model.script.worker = in_order(*replies)
        return run_operation

    def _create_with_cancelled_tasks(self, count: int) -> Trillian:
        trillian = self._client.create()
        trillian.command("//trillian stop")
        for _ in range(count):
            trillian.submit(f"Save note {next(UNIQUE_NAMES)}")
        trillian.archive()
        return trillian

    def _create_repository(self, count: int) -> Path:
        directory = self._directory / next(UNIQUE_NAMES)
        for number in range(count):
            file = directory / f"src/{number // 25}/{number}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(random.randbytes(2000).hex("\n", 40))
        subprocess.run(["git", "init", "-q", directory], check=True)
        return directory

    def _serve_file(self, suffix: str, text: str) -> str:
        file = self._directory / f"{next(UNIQUE_NAMES)}.{suffix}"
        file.write_text(text)
        return f"{self._base_url}/{file.name}"

    def _prepare_poll(self, **source: str) -> Operation:
        triggers = self._client.create().triggers
        triggers.apply(json.dumps({"name": "t", "cron": "0 0 1 1 *", "sources": [source], "task": "Save note x"}))
        return partial(triggers.run, "t")
