"""The document tools: conflicts, formats, locks and hints."""

import pytest

from helpers.common import DONE, collect_tool_results, dump_database, submit_and_run_task
from trillian_actors.testing import call

READ = call("doc_read", path="todo.md")
WRITE = call("doc_write", path="todo.md", content="by worker\n")
APPEND = call("doc_append", path="todo.md", content="more\n")
HUMAN_WRITE = object()


@pytest.fixture
def documents(simulation):
    return simulation.client.documents


@pytest.mark.parametrize(
    ("actions", "is_conflict"),
    [
        ([READ, HUMAN_WRITE, WRITE], True),
        ([READ, HUMAN_WRITE, APPEND, WRITE], True),
        ([READ, HUMAN_WRITE, call("doc_read", path="todo.md", offset=3), WRITE], True),
        ([WRITE, HUMAN_WRITE, WRITE], True),
        (
            [
                call("doc_to_file", path="todo.md", file="copy"),
                HUMAN_WRITE,
                call("doc_from_file", file="copy", path="todo.md"),
            ],
            True,
        ),
        ([READ, HUMAN_WRITE, WRITE, READ, WRITE], False),
        ([READ, APPEND, WRITE, call("doc_edit", path="todo.md", oldText="by", newText="x"), WRITE], False),
        ([HUMAN_WRITE, WRITE], False),
    ],
)
def test_write_after_stale_read_conflicts(simulation, trillian, documents, actions, is_conflict):
    documents.write("default", "todo.md", "first\n")
    remaining = iter([*actions, DONE])

    def run_worker(request):
        while (action := next(remaining)) is HUMAN_WRITE:
            documents.write("default", "todo.md", "by human\n")
        return action

    simulation.script.worker = run_worker
    submit_and_run_task(simulation, trillian)
    assert ("someone else changed todo.md" in simulation.script.of("worker")[-1].results[0]) == is_conflict
    assert documents.read("default", "todo.md").startswith("by human" if is_conflict else "by worker")


def test_conflict_is_detected_across_runs_and_pruning(simulation, trillian, documents):
    documents.write("default", "todo.md", "first\n")
    replies = iter([READ, call("trillian_ask", question="Go on?"), WRITE, DONE])
    simulation.script.worker = lambda request: next(replies)
    task = submit_and_run_task(simulation, trillian)
    simulation.store.database.steps.update_many({"result.text": "first\n"}, {"$set": {"result.text": ""}})
    documents.write("default", "todo.md", "by human\n")
    task.answer("Yes")
    simulation.settle()
    assert "someone else changed" in simulation.script.of("worker")[-1].results[0]
    trillian.delete()
    simulation.settle()
    assert "digest" not in dump_database(simulation)


@pytest.mark.parametrize(("encoding", "bom"), [("utf-8", "\ufeff"), ("utf-16-le", "\ufeff"), ("cp1252", "")])
def test_encoding_and_line_endings_are_preserved(simulation, trillian, documents, encoding, bom):
    documents.write("default", "a.csv", f"{bom}Müller\r\n".encode(encoding))
    *_, text = collect_tool_results(
        simulation,
        trillian,
        call("doc_write", path="a.csv", content="Größe\n"),
        call("doc_append", path="a.csv", content="5 €\n"),
        call("doc_edit", path="a.csv", oldText="5", newText="4\n5"),
        call("doc_read", path="a.csv"),
    )
    assert text == "Größe\r\n4\r\n5 €\r\n"
    assert documents.read_bytes("default", "a.csv") == (bom + text).encode(encoding)


@pytest.mark.parametrize("stray_bytes", [b"caf\xe9", b"\0"])
def test_stray_byte_does_not_garble_document(documents, stray_bytes):
    documents.write("default", "a.csv", "Grüße, Müller\n".encode() + stray_bytes)
    assert documents.read("default", "a.csv").startswith("Grüße, Müller\n")


def test_locks_are_shown_and_system_documents_hidden(simulation, trillian, documents):
    for path in ("notes/plan.md", "_vance/agent.md"):
        documents.write("default", path, "word")
    documents.lock("default", "notes/plan.md")
    read, missing, *listings = collect_tool_results(
        simulation,
        trillian,
        call("doc_read", path="notes/plan.md"),
        call("doc_read", path="Plan.md"),
        call("doc_list"),
        call("doc_find", query="word"),
        call("doc_list", pathPrefix="_vance"),
        call("doc_find", query="word", pathPrefix="_vance/"),
    )
    assert "locked" in read
    assert read.endswith("\nword")
    assert missing.endswith("Nearest: notes/plan.md")
    assert listings == [
        "notes/plan.md [locked]",
        "notes/plan.md [locked]: word",
        "_vance/agent.md",
        "_vance/agent.md: word",
    ]
    assert "_vance/agent.md" in documents.list("default")


def test_unsupported_kind_and_mime_type_are_refused(simulation, trillian, documents):
    arguments = [{"kind": "mindmap"}, {"mimeType": "application/pdf"}, {"kind": "text", "mimeType": "application/json"}]
    results = collect_tool_results(
        simulation,
        trillian,
        *(call("doc_write", path="a", content="{}", **extra_arguments) for extra_arguments in arguments),
    )
    assert [result.startswith("Error") for result in results] == [True, True, False]
