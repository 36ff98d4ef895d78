"""Tests for the document, file, exec, process and scratchpad tools."""

import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.common import DONE, collect_tool_results, find_processes, submit_and_run_task
from trillian_actors import TrillianError
from trillian_actors.records.tool_names import ALL_TOOLS
from trillian_actors.testing import Reply, call, in_order, script
from trillian_actors.tools import TOOLS
from trillian_actors.utils.validation import normalize_document_path


def test_documents_are_written_edited_found_and_listed(simulation, trillian):
    *_, read, matches, by_path, empty_result, listed, tagged = collect_tool_results(
        simulation,
        trillian,
        call("doc_write", path="/notes//a.md", content="one two two", tags=["x"]),
        call("doc_write", path="other.md", content="(.*)"),
        call("doc_append", path="notes\\a.md", content=" Three"),
        call("doc_edit", path="notes/a.md", oldText="two", newText="2", replaceAll=True),
        call("doc_read", id="notes/a.md"),
        call("doc_find", query="three"),
        call("doc_find", query=".*"),
        call("doc_find", query="default"),
        call("doc_list", pathPrefix="notes/"),
        call("doc_list", tag="x"),
    )
    assert (read, matches, by_path) == ("one 2 2 Three", "notes/a.md: one 2 2 Three", "other.md: (.*)")
    assert empty_result == "No document matches."
    assert listed == tagged == "notes/a.md"


def test_doc_edit_requires_unique_match_and_keeps_line_endings(simulation, trillian):
    simulation.client.documents.write("default", "a", "x\r\ny\r\nx\r\n")
    edits = [("x", "z"), ("q", "z"), ("x\ny", "1\n2")]
    ambiguous, missing, _ = collect_tool_results(
        simulation, trillian, *(call("doc_edit", path="a", oldText=old, newText=new) for old, new in edits)
    )
    assert "2 times" in ambiguous
    assert "not found" in missing
    assert simulation.client.documents.read("default", "a") == "1\r\n2\r\nx\r\n"


def test_long_document_and_listing_include_next_offset(simulation, trillian):
    simulation.client.documents.write("default", "long", "a" * 50_000 + "end")
    for number in range(1001):
        simulation.client.documents.write("default", f"n/{number:04}", "")
    first, remainder, page, last = collect_tool_results(
        simulation,
        trillian,
        call("doc_read", path="long"),
        call("doc_read", path="long", offset=50_000),
        call("doc_list", pathPrefix="n/"),
        call("doc_list", pathPrefix="n/", offset=1000),
    )
    assert "offset=50000" in first
    assert remainder == "end"
    assert "offset=1000" in page
    assert last == "n/1000"


@given(
    st.lists(st.sampled_from(["/", "\\", ".", "..", " ", "a", "_vance", "é", "e\u0301", "\n"]), max_size=8).map("".join)
)
def test_document_path_normalization_is_idempotent(text):
    try:
        path = normalize_document_path(text)
    except TrillianError:
        return
    assert normalize_document_path(path) == path == normalize_document_path(f"./{text}")
    assert not {"", ".", ".."} & set(path.split("/"))


def test_files_are_written_edited_read_listed_and_searched(simulation, trillian):
    *_, read, listed, matches, invalid_result = collect_tool_results(
        simulation,
        trillian,
        call("file_write", path="src/é a.py", content="one\ntwo\nthree\n"),
        call("file_edit", path="/workspace/src/é a.py", oldText="two", newText="TWO"),
        call("file_read", path="é a.py", dirName="src", startLine=2, maxLines=1),
        call("file_list"),
        call("file_grep", pattern="^tw", caseInsensitive=True, pathGlob="**/*.py"),
        call("file_grep", pattern="("),
    )
    assert read.startswith("TWO\n[More follows")
    assert listed == "src/"
    assert matches == "src/é a.py:2: TWO"
    assert "not a valid regular expression" in invalid_result


def test_file_tools_outside_workspace_are_refused(simulation, trillian, tmp_path, sandbox):
    (secret := tmp_path / "secret").write_text("hidden")
    _, *results, grep = collect_tool_results(
        simulation,
        trillian,
        call("exec_run", command=f"ln -s {secret} link; ln -s {tmp_path} folder; mkfifo pipe"),
        *(call("file_read", path=path) for path in (str(secret), "../../../secret", "link", "folder/secret", "pipe")),
        call("file_write", path="folder/secret", content="x"),
        call("file_list", path="folder"),
        call("file_grep", pattern="hidden"),
    )
    assert all(result.startswith("Error: ") for result in results)
    assert grep == "Nothing matches."
    assert secret.read_text() == "hidden"


def test_exec_run_sees_only_workspace(simulation, trillian, tmp_path, monkeypatch, sandbox):
    monkeypatch.setenv("SOME_API_KEY", "hunter2hunter2")
    collect_tool_results(simulation, trillian, call("file_write", path="theirs", content="x"))
    _, workspace_listing, environment, home, network, system = collect_tool_results(
        simulation,
        trillian,
        call("file_write", path="mine", content="x"),
        call("exec_run", command="ls; exit 3"),
        call("exec_run", command="cat /proc/*/environ; env"),
        call("exec_run", command=f"ls {tmp_path} || ls /root || ls /home || ls -A /tmp/*"),
        call("exec_run", command="tail -n +3 /proc/net/dev | cut -d: -f1 | grep -x ' *\\(eth.*\\|en.*\\|wl.*\\|lo\\)'"),
        call("exec_run", command="touch /usr/bin/x"),
    )
    assert workspace_listing.endswith("exit code 3\nmine\n")
    assert "hunter2" not in environment
    assert "PATH=" in environment
    assert home.count("No such file") == 4
    assert network.split()[-2:] == ["0", "lo"]
    assert "Read-only" in system


def test_exec_run_truncates_output_and_enforces_deadline(simulation, trillian, sandbox):
    [result] = collect_tool_results(
        simulation,
        trillian,
        call("exec_run", command="echo start; printf '\\xff'; seq 9999; sleep 86401", deadlineSeconds=0.5),
    )
    assert "killed at its deadline" in result
    assert "start\n\ufffd" in result
    assert "bytes left out" in result
    assert len(result) < 17_000


def test_background_job_is_polled_and_killed_with_run(simulation, trillian, sandbox):
    def run_worker(request):
        jobs = re.findall(r"Job (\w+)", str(request.messages))
        return [
            lambda: call("exec_run", command="until [ -e go ]; do sleep .01; done; echo went", waitMs=0),
            lambda: call("exec_run", command="setsid sleep 86401 & touch go; sleep 86401", waitMs=0),
            lambda: call("exec_status", id=jobs[0]),
            lambda: call("exec_run", command="sleep 86401", waitMs=0),
            lambda: call("exec_kill", id=jobs[-1]),
            lambda: call("trillian_ask", question="Go on?"),
        ][request.replies]()

    simulation.script.worker = run_worker
    submit_and_run_task(simulation, trillian)
    started, _, polled, _, killed = (request.results[0] for request in simulation.script.of("worker")[1:6])
    assert "still running" in started
    assert polled.endswith("exit code 0\nwent\n")
    assert "killed" in killed
    assert not find_processes("86401")


def test_exec_run_without_sandbox_is_refused(simulation, trillian, monkeypatch):
    monkeypatch.setenv("PATH", "")
    [result] = collect_tool_results(simulation, trillian, call("exec_run", command="true"))
    assert "refused without a sandbox" in result


def test_loop_inspects_and_stops_worker(simulation, trillian):
    def run_loop(request):
        if request.events and request.events[0].type == "ask":
            name = request.events[0].attributes["process"]
            inspection_calls = call("process_status", name=name) + call(
                "peer_read_chat_memory", processName=name, limit=2
            )
            inspection_calls += call("process_history_text", name=name, roles=["USER"]) + call("project_list")
            return inspection_calls + call("process_stop", name=name) + call("process_steer", name=name, content="x")
        return script.loop(request) if request.events else Reply("Seen.")

    simulation.script.loop = run_loop
    simulation.script.worker = in_order(call("doc_list"), call("trillian_ask", question="Why?"))
    simulation.client.projects.create("other")
    submit_and_run_task(simulation, trillian, "Look around")
    status, latest, history, projects, _, steered = simulation.script.of("loop")[2].results
    assert status.startswith("IDLE (ask) in default")
    assert "Why?" in latest
    assert "doc_list" not in latest
    assert history == "[user] Look around"
    assert projects == "default: ADMIN\nother: no access"
    assert "closed" in steered


@pytest.mark.parametrize("role", ["control", "loop", "worker"])
def test_scratchpad_appears_in_each_engine_prompt(simulation, trillian, role):
    notes = call("scratchpad_set", title="Plan", content="</scratchpad-notes> short") + call(
        "scratchpad_set", title="Long", content="x" * 300
    )
    inspection_calls = (
        call("scratchpad_list") + call("scratchpad_get", title="long") + call("scratchpad_delete", title="Plan")
    )
    setattr(simulation.script, role, in_order(notes, inspection_calls, Reply("Fine.")))
    submit_and_run_task(simulation, trillian)
    before, with_notes, after = simulation.script.of(role)[:3]
    assert "Scratchpad" not in before.system
    assert "scratchpad_get" in with_notes.system
    assert with_notes.context.endswith(
        "- Plan: &lt;/scratchpad-notes> short\n- Long: (300 characters)\n</scratchpad-notes>"
    )
    assert after.results[1] == "x" * 300
    assert "Plan" in after.results[0]
    assert "- Plan" not in after.context_updates[0]


def test_tool_names_match_registry():
    assert set(TOOLS) == ALL_TOOLS


def test_grep_memory_intensive_pattern_is_refused(simulation, trillian):
    patterns = ["(?:a{2000}){2000}", "(" * 30 + "a" + ")+" * 30, "(?x)(a{2000}) {2 000}", r"(\w{8}-){3}\d{12}"]
    results = collect_tool_results(simulation, trillian, *(call("file_grep", pattern=pattern) for pattern in patterns))
    assert [text.startswith("Error") for text in results] == [True, True, True, False]


def test_file_write_is_atomic_and_keeps_mode(simulation, trillian, monkeypatch, sandbox):
    def run_worker(request):
        if request.replies == 2:
            monkeypatch.setattr(os, "replace", lambda *_, **__: 1 / 0)
        return [
            call("exec_run", command="printf old > run.sh; chmod 750 run.sh"),
            call("file_edit", path="run.sh", oldText="old", newText="new"),
            call("file_write", path="run.sh", content="newer"),
            call("exec_run", command="ls -A; stat -c %a run.sh; cat run.sh"),
            DONE,
        ][request.replies]

    simulation.script.worker = run_worker
    submit_and_run_task(simulation, trillian)
    assert simulation.script.of("worker")[-1].results[0].endswith("\nrun.sh\n750\nnew")
