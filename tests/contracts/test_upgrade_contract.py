"""A database written by commit 7ab7922 (format 1) opens without loss, and its work finishes.

tests/data/format-1-full.zip was written by the `generate.py` inside it, with `git archive 7ab7922` on PYTHONPATH.
That script drives the commit's own Simulation, one project per scenario. It adds the records of `actors`, `nodes` and
`deployments` through the commit's record classes, because only a Ray instance writes them. The archive holds the
documents, the indexes and the time of the dump (`database.json`), and a key made for it (`secret.key`). Never
regenerate it with later code. The tests set the simulation's clock to the time of the dump.
"""

import inspect
import json
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from bson import json_util
from contract_support import find_record_classes
from pymongo import MongoClient
from pymongo.database import Database

from trillian_actors.testing import Simulation, call

pytestmark = pytest.mark.xdist_group("upgrade_contract")  # so that the indexes are built once

ARCHIVE = zipfile.Path(Path(__file__).parents[1] / "data" / "format-1-full.zip")
DUMP = json_util.loads((ARCHIVE / "database.json").read_text())
RECORD_COLLECTIONS = sorted(DUMP["collections"].keys() - {"meta"})
# Only the store's queries use these. They were not fields of the record classes in 7ab7922 either.
QUERY_ONLY_FIELDS = {"tasks.version", "triggers.due", "trillians.version"}
SOURCE_ADDRESS = ("127.0.0.78", 18734)  # fixed, because the URL is hashed into the stored keys of the seen items


def upgrade_database(simulation):
    """Call the store's method that `trillian up` calls to migrate the data and create the indexes.

    The store is the attribute that holds a pymongo Database, and the method is the one that uses `create_indexes`.
    """
    [store] = [
        value
        for value in vars(simulation).values()
        if any(isinstance(attribute, Database) for attribute in getattr(value, "__dict__", {}).values())
    ]
    methods = inspect.getmembers(store, inspect.ismethod)
    [upgrade] = [method for _, method in methods if "create_indexes" in method.__code__.co_names]
    upgrade()


def list_lost_fields(expected, actual, path):
    """Return the paths of the values in `expected` that are missing or different in `actual`."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        lost_paths = [f"{path}.{key}" for key in expected.keys() - actual.keys()]
        for key in expected.keys() & actual.keys():
            lost_paths += list_lost_fields(expected[key], actual[key], f"{path}.{key}")
        return lost_paths
    if isinstance(expected, list) and isinstance(actual, list | tuple) and len(expected) == len(actual):
        return [lost for pair in zip(expected, actual, strict=True) for lost in list_lost_fields(*pair, f"{path}[]")]
    return [] if expected == actual else [path]


def get_trillian(simulation, project):
    [trillian] = [trillian for trillian in simulation.client.list() if trillian.project == project]
    return trillian


def delete_documents(database):
    for name in database.list_collection_names():
        database[name].delete_many({})


@pytest.fixture(scope="module")
def database_uri(mongo_uri):
    """A database of its own, so that other tests never see format 1."""
    return urlsplit(mongo_uri)._replace(path="/upgrade_contract").geturl()


@pytest.fixture(scope="module")
def database(database_uri):
    with MongoClient(database_uri, w=1) as client:
        database = client.get_default_database()
        for name, indexes in DUMP["indexes"].items():
            database.command("createIndexes", name, indexes=indexes)
        yield database
        client.drop_database(database)


@pytest.fixture
def upgraded(database, database_uri, tmp_path):
    """A simulation on the upgraded data, with a home that holds only the key file."""
    (tmp_path / "secret.key").write_bytes((ARCHIVE / "secret.key").read_bytes())
    delete_documents(database)
    simulation = Simulation(database_uri, tmp_path)
    simulation.advance(DUMP["time"] - time.time())
    delete_documents(database)  # the simulation's client has created its account
    for name, documents in DUMP["collections"].items():
        database[name].insert_many(documents)
    upgrade_database(simulation)
    yield simulation
    simulation.close()
    assert not simulation.script.refused


@pytest.fixture
def authorization_headers(upgraded):
    """Serve the source of the trigger `items`, which has seen items 1 and 2, and record each Authorization header."""
    headers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            headers.append(self.headers["Authorization"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps([{"id": 1}, {"id": 2}, {"id": 3}]).encode())

    with HTTPServer(SOURCE_ADDRESS, Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        upgraded.settings.private_hosts = [SOURCE_ADDRESS[0]]
        yield headers
        server.shutdown()


def test_archive_every_collection_has_documents():
    assert [name for name, documents in DUMP["collections"].items() if not documents] == []


def test_records_after_upgrade_parse_with_all_fields(upgraded, database):
    record_classes = find_record_classes()
    lost_paths = []
    for name in RECORD_COLLECTIONS:
        record_class = record_classes[name]
        for original in DUMP["collections"][name]:
            stored = database[name].find_one({"_id": original["_id"]})
            parsed = record_class.model_validate(stored | {"id": stored["_id"]}).model_dump()
            parsed["_id"] = parsed.pop("id", stored["_id"])
            lost_paths += list_lost_fields(original, parsed, name)
    assert set(lost_paths) - QUERY_ONLY_FIELDS == set()


def test_documents_after_upgrade_keep_all_fields(upgraded, database):
    lost_paths = []
    for name in RECORD_COLLECTIONS:
        for original in DUMP["collections"][name]:
            lost_paths += list_lost_fields(original, database[name].find_one({"_id": original["_id"]}), name)
    assert lost_paths == []


def test_format_version_after_upgrade_is_current(upgraded, database, mongo_uri):
    with MongoClient(mongo_uri) as client:
        expected = client.get_default_database("trillian").meta.find_one({"_id": "format"})
    assert database.meta.find_one({"_id": "format"}) == expected


def test_queued_task_after_upgrade_finishes(upgraded):
    upgraded.settle()
    assert [task.result for task in get_trillian(upgraded, "queued").tasks()] == ["Saved note queued"]


def test_parked_worker_when_answered_finishes_with_its_history(upgraded):
    upgraded.settle()
    upgraded.script.worker = lambda request: call("trillian_done", summary=request.said[-1])
    [task] = get_trillian(upgraded, "parked").tasks()
    task.answer("Blue.")
    upgraded.settle()
    request = [request for request in upgraded.script.requests if request.role == "worker"][-1]
    thinking_blocks = [block for message in request.messages for block in message.get("thinking_blocks", [])]
    assert task.refresh().status == "done"
    assert task.result == "Blue."
    assert "Which colour?" in str(request.messages)
    assert thinking_blocks == []  # the stored block was signed for the old prompt, so it must not be replayed


def test_compacted_chat_when_continued_keeps_its_summary(upgraded):
    upgraded.settle()
    upgraded.script.requests.clear()
    trillian = get_trillian(upgraded, "compacted")
    trillian.tell("Save note later")
    upgraded.settle()
    assert "The earlier work is finished." in str(upgraded.script.requests[0].messages)
    assert trillian.tasks()[-1].result == "Saved note later"


def test_pending_approval_when_granted_runs_call_once(upgraded):
    [request] = [request for request in upgraded.client.requests.list() if "doc_append" in request.text]
    upgraded.client.requests.approve(request.id)
    upgraded.settle()
    assert upgraded.client.documents.read("approval", "log") == "approved"
    assert [task.status for task in get_trillian(upgraded, "approval").tasks()] == ["done"]


def test_scheduled_trigger_when_due_fires(upgraded):
    trillian = get_trillian(upgraded, "triggers")
    trillian.triggers.pause("items")
    upgraded.poll(3600)
    assert [task.result for task in trillian.tasks()] == ["Saved note item", "Saved note tick"]


def test_polling_trigger_when_due_fires_only_for_new_item(upgraded, authorization_headers):
    upgraded.poll(300)
    trillian = get_trillian(upgraded, "triggers")
    assert sorted(item.key for item in trillian.triggers.items("items")) == ["2", "3"]
    assert [task.status for task in trillian.tasks()] == ["done", "done"]


def test_secret_with_key_file_decrypts(upgraded, authorization_headers):
    upgraded.poll(300)
    assert authorization_headers == ["Bearer token-of-format-1"]


def test_unaccepted_changes_when_accepted_reach_directory(upgraded, tmp_path_factory):
    directory = tmp_path_factory.mktemp("directory")
    (directory / "a.txt").write_text("old\n")
    [task] = get_trillian(upgraded, "changes").tasks()
    task.files.accept(dir=directory)
    assert {path.name: path.read_text() for path in directory.iterdir()} == {"a.txt": "new\n", "b.txt": "added\n"}
