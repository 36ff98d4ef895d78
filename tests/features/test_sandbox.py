"""Resource limits, filesystem isolation and network access of sandboxed commands."""

import re
import socket
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import unquote, urlsplit

import pytest

from helpers.common import DONE, collect_tool_results, find_processes, require_command, submit_and_run_task, wait_until
from helpers.package_index import PackageIndex
from trillian_actors.features import retention
from trillian_actors.features.sandbox import resource_monitor
from trillian_actors.features.sandbox.job_files import IncompleteFiles
from trillian_actors.network import proxies
from trillian_actors.records.sandbox import Sandbox
from trillian_actors.testing import call, in_order

pytestmark = pytest.mark.usefixtures("sandbox")


def run_commands(simulation, trillian, *commands):
    return collect_tool_results(
        simulation, trillian, *(call("exec_run", command=command, waitMs=60_000) for command in commands)
    )


def test_command_over_resource_limit_is_killed(simulation, trillian):
    simulation.settings.sandbox = Sandbox(memory_mb=64, processes=32, output_mb=2, disk_mb=50)
    allocate_command = "perl -e '$x = q(x); $x x= 25e6; sleep 86402'"
    *killed_results, within_limit_result = run_commands(
        simulation,
        trillian,
        "yes",
        "for n in {1..200}; do setsid sleep 86402 & done; wait",
        f"{allocate_command} & {allocate_command} & {allocate_command} & {allocate_command}; wait",
        "for f in /dev/a /dev/shm/b /c; do head -c 30M /dev/zero >$f; done; sleep 86402",
        "echo '*' >.gitignore; for n in {1..5}; do head -c 20M /dev/zero >$n; done; sleep 86402",
        "rm ?; for n in {1..5}; do head -c 20M /dev/zero >/tmp/$n; done; sleep 86402",
        "perl -e '$x = q(x); $x x= 25e6; fork; fork; select undef, undef, undef, 0.2'",
    )
    limits = ["2 MB of output", "32 processes and threads", *["64 MB of memory"] * 2, *["50 MB of disk"] * 2]
    assert [result.partition("\n")[0].partition("killed at the limit of ")[2] for result in killed_results] == limits
    assert "exit code 0" in within_limit_result
    assert not find_processes("86402")


def test_memory_limit_ignores_forks_exiting_during_measurement(simulation, trillian, monkeypatch):
    def read_after_exit(file, read=resource_monitor._read_proc_file):
        [workspace] = simulation.settings.home.glob("workspaces/*/*")
        if file.name == "smaps_rollup":
            (workspace / "end").touch()
            wait_until(lambda: not find_processes("86403"))
        elif (workspace / "end").exists():
            (workspace / "measured").touch()
        return read(file)

    simulation.settings.sandbox = Sandbox(memory_mb=64)
    monkeypatch.setattr(resource_monitor, "_read_proc_file", read_after_exit)
    wait = "select undef, undef, undef, 0.01 until -e q(end)"
    forks = f"perl -e '$x = q(x); $x x= 25e6; fork; fork; {wait}' 86403"
    assert "exit code 0" in run_commands(simulation, trillian, f"{forks}; until [ -e measured ]; do sleep .01; done")[0]


def test_command_cannot_see_database_or_home(simulation, trillian, mongo_uri):
    database = unquote(urlsplit(mongo_uri).netloc)
    assert Path(database).is_socket()
    assert run_commands(simulation, trillian, f"ls {database} {simulation.settings.home}")[0].count("No such file") == 2


def test_extra_programs_are_read_only_and_exclude_home(simulation, trillian, tmp_path_factory):
    (tool := (tools := tmp_path_factory.mktemp("tools")) / "bin/greet").parent.mkdir()
    tool.write_text("#!/bin/sh\necho hello")
    tool.chmod(0o755)
    simulation.settings.sandbox = Sandbox(programs=[tools])
    [result] = run_commands(simulation, trillian, f"greet; rm {tool}")
    assert "hello" in result
    assert "Read-only" in result
    simulation.settings.sandbox = Sandbox(programs=[simulation.settings.home.parent])
    assert "holds Trillian's home" in run_commands(simulation, trillian, "true")[0]


def test_command_is_unavailable_outside_linux(simulation, trillian, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "only on Linux" in run_commands(simulation, trillian, "true")[0]


def test_network_requires_policy_and_allowed_host(simulation, trillian, tmp_path, capsys):
    require_command("socat", "-V")
    require_command("curl", "-V")
    (tmp_path / "page").write_text("a page")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as web_server,
        socket.create_server(("127.0.0.1", 0)) as service,
    ):
        threading.Thread(target=web_server.serve_forever, args=[0.01], daemon=True).start()
        port = web_server.server_port
        blocked_port = service.getsockname()[1]
        simulation.settings.private_hosts = [f"127.0.0.1:{port}", "127.0.0.1"]
        format_curl_command = "curl -sS --noproxy '' http://127.0.0.1:{}/page".format
        [offline] = run_commands(simulation, trillian, format_curl_command(port))
        simulation.client.documents.write("default", "_vance/policy.yaml", "network: true\ntools: {exec_run: allow}")
        direct = f"curl -sS --noproxy '*' http://127.0.0.1:{blocked_port}"
        plain, tunnelled, *refused = run_commands(
            simulation,
            trillian,
            format_curl_command(port),
            f"{format_curl_command(port)} -p",
            format_curl_command(blocked_port),
            f"{format_curl_command(blocked_port)} -p",
            direct,
        )
        run_commands(simulation, trillian, format_curl_command(port).replace("/page", "//page?a=1"))
        assert '"GET //page?a=1 HTTP' in capsys.readouterr().err  # the server's log
        web_server.shutdown()
        service.setblocking(False)
        with pytest.raises(BlockingIOError):
            service.accept()
    assert "exit code 7" in offline
    assert plain.endswith("\na page")
    assert tunnelled.endswith("\na page")
    assert "Refused: port" in refused[0]
    assert "403" in refused[1]
    assert "exit code 7" in refused[2]


def test_loopback_mirror_and_command_server_are_both_reachable(simulation, trillian):
    require_command("socat", "-V")
    require_command("curl", "-V")
    simulation.client.documents.write("default", "_vance/policy.yaml", "network: true")
    with PackageIndex() as mirror:
        mirror.responses["/page"] = ("text/plain", b"mirror\n")
        simulation.settings.private_hosts = [f"localhost:{mirror.server_port}"]
        own_server = "socat TCP4-LISTEN:8000 SYSTEM:'read x; echo HTTP/1.0 200; echo; echo own; cat >/dev/null' &"
        own_client = "until curl -sm 0.5 localhost:8000 | grep own; do sleep .01; done; wait"
        [result] = run_commands(simulation, trillian, f"curl -sS {mirror.url}/page; {own_server} {own_client}")
        mirror.shutdown()
    assert result.endswith("exit code 0\nmirror\nown\n")


def test_home_and_tmp_persist_per_task_until_cleanup(simulation, trillian):
    read = call("exec_run", command="cat ~/a /tmp/b")
    write = call("exec_run", command="echo home >~/a; echo tmp >/tmp/b")
    simulation.script.worker = in_order(write, call("trillian_ask", question="Go on?"), read, DONE)
    task = submit_and_run_task(simulation, trillian)
    simulation.advance(30 * 86_400)
    retention.prune_workspaces(simulation.store.db, simulation.settings.home, 90)
    simulation.restart()
    task.answer("Yes")
    simulation.settle()
    assert simulation.script.of("worker")[-1].results[0].endswith("\nhome\ntmp\n")
    assert not task.files.changed()
    assert collect_tool_results(simulation, trillian, read)[0].count("No such file") == 2
    simulation.advance(8 * 86_400)
    retention.prune_workspaces(simulation.store.db, simulation.settings.home, 90)
    assert not list(simulation.settings.home.glob("sandboxes/*/*"))


def test_long_output_is_saved_outside_workspace(simulation, trillian):
    def reply_as_worker(request):
        if not request.replies:
            return call("exec_run", command="seq 50000")
        path = re.search(r"/sandbox/output/\w+\.log", request.results[0]) if request.replies == 1 else None
        if not path:
            return DONE
        read = call("file_read", path=path[0], startLine=25_000, maxLines=1)
        compare = call("exec_run", command=f"seq 50000 | cmp - {path[0]}")
        return call("file_write", path=path[0], content="x") + read + compare

    simulation.script.worker = reply_as_worker
    task = submit_and_run_task(simulation, trillian)
    [excerpt], (write, read, comparison) = (request.results for request in simulation.script.of("worker")[1:])
    assert "exit code 0\n1\n2\n" in excerpt
    assert excerpt.endswith("49999\n50000\n")
    assert "25000" not in excerpt
    assert "read-only" in write
    assert "25000\n" in read
    assert comparison.endswith("exit code 0\n")
    assert not task.files.changed()


def test_killed_background_process_is_reported(simulation, trillian):
    background = "sleep 86404 >out & until grep -qs ^sleep /proc/$!/cmdline; do :; done; exit 3"
    killed, plain = run_commands(simulation, trillian, background, "sleep 0 & wait")
    assert "exit code 3" in killed
    assert "Killed when the command exited: sleep 86404." in killed
    assert "while it was writing out." in killed
    assert plain.endswith("exit code 0\n")
    assert not find_processes("86404")


def test_command_leaves_no_zombie_for_subreaper(tmp_path):
    script = (
        "import ctypes, pathlib, psutil\n"
        "from trillian_actors.records.settings import Settings\n"
        "from trillian_actors.features.sandbox.job import Job\n"
        "ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER\n"
        "root, settings = pathlib.Path.cwd(), Settings(home='/nonexistent')\n"
        "for command, timeout in [('true', 60), ('sleep 60 &', 60), ('sleep 60', 0.1)]:\n"
        "    Job(command, root, pathlib.Path(), timeout, settings).ended.result()\n"
        "Job('sleep 60', root, pathlib.Path(), 60, settings).kill()\n"
        "print(psutil.Process().children(recursive=True))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "[]\n"


@pytest.mark.parametrize("interruption", ["pause", "kill", "crash"])
def test_file_of_killed_writer_is_not_saved(simulation, trillian, tmp_path_factory, monkeypatch, interruption):
    (directory := tmp_path_factory.mktemp("project")).joinpath("data.csv").write_text("1\n2\n")

    def reply_as_worker(request):
        if not request.replies:
            return call("exec_run", command="echo done >other; exec sleep 86405 >data.csv", waitMs=0)
        if request.replies == 1:
            wait_until(lambda: list(simulation.settings.home.glob("sandboxes/*/*/incomplete-*/*.json")))
            if interruption == "kill":
                return call("exec_kill", id=re.search(r"Job (\w+)", request.results[0])[1])
            if interruption == "crash":  # the record is not updated when the job ends
                monkeypatch.setattr(IncompleteFiles, "record_end", lambda *_: None)
        question = call("trillian_ask", question="Go on?")
        return {2: call("exec_run", command="true"), 4: call("exec_run", command="echo 3 >data.csv"), 5: DONE}.get(
            request.replies, question
        )

    simulation.script.worker = reply_as_worker
    task = trillian.submit("Work", dir=directory)
    simulation.settle()
    if interruption != "kill":
        task.answer("Yes")
        simulation.settle()
    assert list(task.files.changed()) == ["other"]
    assert str(simulation.script.of("worker")[-1].messages).count("while it was writing data.csv") == 1
    task.answer("Yes")
    simulation.settle()
    assert sorted(task.files.changed()) == ["data.csv", "other"]


class UpstreamProxyHandler(StreamRequestHandler):
    """Mock proxy that records each request head and responds without forwarding."""

    def handle(self):
        head = self.read_head()
        self.server.heads.append(head)
        if head.startswith("CONNECT blocked."):
            self.wfile.write(b"HTTP/1.1 403 Blocked\r\n\r\n")
            return
        if head.startswith("CONNECT"):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self.read_head()
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nproxied\n")

    def read_head(self):
        return b"".join(takewhile(bytes.strip, self.rfile)).decode()


def test_commands_use_the_upstream_proxy_except_for_loopback(simulation, trillian, monkeypatch):
    require_command("socat", "-V")
    require_command("curl", "-V")
    simulation.client.documents.write("default", "_vance/policy.yaml", "network: true")
    monkeypatch.setattr(proxies, "_resolve_host", lambda host: [])  # only the upstream proxy resolves names
    with ThreadingTCPServer(("127.0.0.1", 0), UpstreamProxyHandler) as upstream, PackageIndex() as mirror:
        upstream.heads = []
        threading.Thread(target=upstream.serve_forever, args=[0.01], daemon=True).start()
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://ada:hunter2@127.0.0.1:{upstream.server_address[1]}")
        mirror.responses["/page"] = ("text/plain", b"mirror\n")
        simulation.settings.private_hosts = [f"127.0.0.1:{mirror.server_port}"]
        requests = ["http://pypi.test/a?b", "-p http://pypi.test", f"{mirror.url}/page", "-p http://blocked.test"]
        requests += ["http://db.internal", "-H $'A: b\\n\\nGET' http://pypi.test"]
        [result] = run_commands(
            simulation, trillian, "".join(f"curl -sS {arguments}; " for arguments in requests) + "env"
        )
        upstream.shutdown()
        mirror.shutdown()
    assert "\nproxied\nproxied\nmirror\n" in result
    assert "502" in result
    assert "hunter2" not in result
    assert "internal host name" in result
    assert "HTTP request is malformed" in result
    targets = [head.split()[1] for head in upstream.heads]
    assert targets == ["http://pypi.test:80/a?b", "pypi.test:80", "blocked.test:80"]
    assert all("Proxy-Authorization: Basic YWRhOmh1bnRlcjI=" in head for head in upstream.heads)
