"""Text extraction, versioning, and transfer of documents between projects."""

import random

import pytest

from helpers.common import collect_tool_results, dump_database
from helpers.paths import DATA
from trillian_actors import TrillianError
from trillian_actors.features import retention
from trillian_actors.features.documents import uploads
from trillian_actors.store import backup
from trillian_actors.testing import call
from trillian_actors.testing.fixtures import clear_database

PDF = (DATA / "greeting.pdf").read_bytes()
DAY = 86_400


@pytest.fixture
def documents(simulation):
    return simulation.client.documents


def test_text_is_extracted_from_common_formats(simulation, trillian, documents):
    files = {file.name.upper(): file.read_bytes() for file in DATA.glob("greeting.*")} | {
        "page.html": "<meta charset=iso-8859-1><script>unseen()</script><p>Grüße from a page".encode("latin-1"),
        "excel.csv": "Grüße from;1\r\n".encode("cp1252"),
        "excel utf-8.csv": "Grüße from;1\r\n".encode("utf-8-sig"),
        "mac.txt": "Gru\u0308ße from a Mac".encode(),
        "notepad.txt": "Grüße from Notepad".encode("utf-16"),
        "long.txt": b"x " * 2**20 + "Grüße\nfrom the end".encode(),
    }
    for name, data in files.items():
        documents.write("default", name, data)
        assert documents.read_bytes("default", name) == data
    assert [path for path, _ in documents.search("default", '"GRÜßE from"')] == sorted(files)
    assert len(files) == 10
    assert not documents.search("default", "unseen")
    assert not documents.search("default", '"from Grüße"')
    search_result, read_result, edit_result = collect_tool_results(
        simulation,
        trillian,
        call("doc_find", query="word grüße"),
        call("doc_read", path="GREETING.PDF"),
        call("doc_append", path="GREETING.PDF", content="x"),
    )
    assert (search_result, read_result) == ("GREETING.DOCX: Grüße from Word", "Grüße from a PDF")
    assert "not a text to edit" in edit_result


def test_file_without_text_is_stored_and_reported(simulation, trillian, documents, monkeypatch):
    files = {"broken.pdf": PDF[:200], "large.bin": random.Random(1).randbytes(17 * 2**20)}
    for name, data in files.items():
        documents.write("default", name, data)
        assert documents.read_bytes("default", name) == data
    broken_result, large_result = collect_tool_results(
        simulation, trillian, *(call("doc_read", path=name) for name in files)
    )
    assert "could not be read" in broken_result
    assert "No text can be read" in large_result
    monkeypatch.setattr(uploads, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(TrillianError, match="limit of 1 MB"):
        documents.write("default", "more.bin", files["large.bin"])
    with pytest.raises(TrillianError, match="UTF-8 text"):
        documents.write("default", "_vance/agent.md", b"\0")


def test_doc_copy_and_move_enforce_grants(simulation, trillian, documents):
    simulation.client.projects.create("sales")
    documents.write("default", "in/a.pdf", PDF)
    documents.write("sales", "b", "b")
    move = call("doc_move", path="in/a.pdf", toPath="offers/", toProjectId="sales")
    transfer_calls = [call(tool, path="b", projectId="sales") for tool in ("doc_move", "doc_copy")]
    assert all(
        "Permission denied" in result for result in collect_tool_results(simulation, trillian, move, *transfer_calls)
    )
    simulation.client.grants.add(trillian.account, "sales", "READER")
    assert ["denied" in result for result in collect_tool_results(simulation, trillian, move, *transfer_calls)] == [
        True,
        True,
        False,
    ]
    simulation.client.grants.add(trillian.account, "sales", "WRITER")
    documents.lock("default", "in/a.pdf")
    locked_error, exists_error, system_path_error = collect_tool_results(
        simulation, trillian, move, transfer_calls[0], call("doc_copy", path="b", toPath="_vance/agent.md")
    )
    assert "document_locked" in locked_error
    assert "already has" in exists_error
    assert "only humans" in system_path_error
    assert documents.list("sales") == ["b"]
    documents.unlock("default", "in/a.pdf")
    documents.write("sales", "_vance/policy.yaml", "tools: {doc_*: deny}")
    assert "policy of sales" in collect_tool_results(simulation, trillian, move)[0]
    documents.delete("sales", "_vance/policy.yaml")
    assert collect_tool_results(simulation, trillian, move) == ["It is now at offers/a.pdf in project sales."]
    assert documents.read_bytes("sales", "offers/a.pdf") == PDF
    assert documents.list("default") == ["b"]


def test_document_round_trips_through_workspace(simulation, trillian, documents):
    documents.write("default", "a.pdf", PDF)
    documents.lock("default", "a.pdf")
    import_calls = [call("doc_from_file", file="x", path=path) for path in ("b.pdf", "a.pdf")]
    assert (
        "document_locked"
        in collect_tool_results(simulation, trillian, call("doc_to_file", path="a.pdf", file="x"), *import_calls)[2]
    )
    assert documents.read_bytes("default", "b.pdf") == PDF
    assert documents.read("default", "b.pdf") == "Grüße from a PDF"


def test_restore_recovers_overwritten_and_deleted_versions(simulation, trillian, documents):
    documents.write("default", "a", b"\0mine")
    append = call("doc_append", path="a", content="+")
    collect_tool_results(simulation, trillian, call("doc_write", path="a", content="theirs"), append + append)
    documents.restore("default", "a")
    assert documents.read_bytes("default", "a") == b"\0mine"
    assert [(version.number, version.author) for version in documents.list_versions("default", "a")] == [
        (1, "admin"),
        (2, trillian.account),
    ]
    documents.delete("default", "a")
    documents.restore("default", "a", 2)
    assert documents.read("default", "a") == "theirs++"
    with pytest.raises(TrillianError, match="needs READER"):
        simulation.connect("bob").documents.list_versions("default", "a")
    trillian.delete()
    assert trillian.account not in dump_database(simulation)
    documents.delete("default", "a", versions=True)
    assert not documents.list_versions("default", "a")


def test_chunks_are_backed_up_and_kept_while_referenced(simulation, documents, mongo_uri, tmp_path):
    def count_chunks_after(days):
        simulation.advance(days * DAY)
        retention.prune_files(simulation.store.db, 90)
        return simulation.store.database.chunks.count_documents({})

    documents.write("default", "a", b"\0one")
    documents.write("default", "a", b"\0two")
    uploads.prepare_body(simulation.store.db, "default", "never committed", b"\0three")
    assert (count_chunks_after(0), count_chunks_after(2)) == (3, 2)
    backup.write_backup(simulation.store, file := tmp_path / "backup.zip")
    clear_database(mongo_uri)
    backup.restore_backup(simulation.store, file, backup.verify_backup(file))
    assert documents.read_bytes("default", "a", 1) == b"\0one"
    assert count_chunks_after(89) == 1
    assert documents.read_bytes("default", "a") == b"\0two"
