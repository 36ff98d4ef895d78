"""Tests for backup, restore and data format migrations."""

import shutil
import subprocess
import sys
import threading
from pathlib import Path
from zipfile import ZipFile

import bson
import psutil
import pytest

import trillian_actors
from helpers.common import (
    count_chat_occurrences,
    get_cli_error,
    list_actors,
    run_cli,
    submit_and_run_task,
    wait_until,
)
from helpers.paths import ROOT
from trillian_actors import TrillianError, connect
from trillian_actors.store import backup, migrations
from trillian_actors.testing import Reply, call
from trillian_actors.testing import script as default_script
from trillian_actors.testing.fixtures import clear_database


def restore_into_empty_database(simulation, mongo_uri, file):
    clear_database(mongo_uri)
    backup.restore_backup(simulation.store, file, backup.verify_backup(file))


def test_format_1_backup_restores_and_resumes(simulation, mongo_uri):
    restore_into_empty_database(simulation, mongo_uri, ROOT / "tests" / "data" / "format-1.zip")
    [trillian] = simulation.client.list()
    trillian.tasks()[1].answer("Blue.")
    trillian.command("//trillian continue")
    simulation.script.worker = lambda request: call("trillian_done", summary=request.said[-1])
    simulation.settle()
    assert [task.result for task in trillian.tasks()] == ["Saved note alpha", "Blue.", "Still queued"]
    assert simulation.client.documents.list("default") == ["notes/alpha/1.md"]
    assert count_chat_occurrences(trillian, "Saved note alpha") == 1
    assert trillian.command("//trillian attr").value == {"tone": "dry"}
    assert trillian.tasks()[0].usage.calls == 6


def test_migration_interrupted_is_rerun(simulation, monkeypatch):
    applied_versions = []

    def migrate_with_first_failure(_):
        applied_versions.append(3)
        assert len(applied_versions) > 2, "cut off"

    monkeypatch.setattr(
        migrations,
        "MIGRATIONS",
        [*migrations.MIGRATIONS, lambda _: applied_versions.append(2), migrate_with_first_failure],
    )
    try:
        with pytest.raises(TrillianError, match=r"older format.*trillian up"):
            simulation.store.check_format()
        with pytest.raises(AssertionError, match="cut off"):
            simulation.store.prepare()
        simulation.store.prepare()
        simulation.store.prepare()
        simulation.store.check_format()
        assert applied_versions == [2, 3, 3]
    finally:
        migrations.write_version(simulation.store.database, migrations.get_current_version() - 2)


def test_backup_corrupt_newer_or_partially_restored_is_refused(simulation, trillian, mongo_uri, tmp_path, monkeypatch):
    submit_and_run_task(simulation, trillian)
    backup.write_backup(simulation.store, valid_backup := tmp_path / "good.zip")
    assert valid_backup.stat().st_mode & 0o777 == 0o600
    data = valid_backup.read_bytes()
    with ZipFile(valid_backup) as archive:
        corruption_offset = archive.getinfo("steps.bson").header_offset + 100
    for content in (b"", b"text", data[:-40], data[:corruption_offset] + b"!!" + data[corruption_offset + 2 :]):
        (tmp_path / "bad.zip").write_bytes(content)
        with pytest.raises(TrillianError, match="not a complete Trillian backup"):
            backup.verify_backup(tmp_path / "bad.zip")
    with pytest.raises(TrillianError, match="holds Trillians"):
        backup.restore_backup(simulation.store, valid_backup, 1)
    with ZipFile(tmp_path / "newer.zip", "w") as newer:
        newer.writestr("meta.bson", bson.encode({"_id": "format", "version": migrations.get_current_version() + 1}))
    with pytest.raises(TrillianError, match="Upgrade"):
        backup.verify_backup(tmp_path / "newer.zip")
    with monkeypatch.context() as patch, pytest.raises(ValueError):
        patch.setattr(backup, "INSERT_BATCH_SIZE", -1)
        restore_into_empty_database(simulation, mongo_uri, valid_backup)
    for attempt in (simulation.store.prepare, lambda: backup.write_backup(simulation.store, valid_backup)):
        with pytest.raises(TrillianError, match="did not finish"):
            attempt()
    simulation.store.database.invoices.insert_one({})
    backup.restore_backup(simulation.store, valid_backup, backup.verify_backup(valid_backup))
    assert trillian.tasks()[0].result == "Saved note alpha"
    assert simulation.store.database.invoices.find_one_and_delete({})


def test_backup_under_load_restores_and_upgrades(client, script, instance_environment, tmp_path):
    trillian = client.create()
    file = tmp_path / "backup.zip"
    release_event = threading.Event()
    tenant = client.users.list()[0].tenant
    stop_event = threading.Event()

    def submit_tasks():
        while not stop_event.is_set():
            trillian.submit(f"Append n{len(trillian.tasks())} to log")
            wait_until(lambda: sum(task.status.is_open for task in trillian.tasks()) < 20)

    (submitter := threading.Thread(target=submit_tasks)).start()
    wait_until(lambda: len(script.of("worker")) > 20)
    run_cli(instance_environment, "backup", file)
    assert "--force" in get_cli_error(instance_environment, "backup", file)
    stop_event.set()
    submitter.join()
    trillian.delete()

    environment = instance_environment | {"TRILLIAN_HOME": str(tmp_path / "home")}
    run_cli(environment, "restore", file)
    shutil.copytree(Path(trillian_actors.__file__).parent, tmp_path / "new" / "trillian_actors")
    with (tmp_path / "new" / "trillian_actors" / "runtime" / "gateway.py").open("a") as source:
        source.write("# changed\n")
    upgraded_environment = environment | {"PYTHONPATH": str(tmp_path / "new"), "PYTHONSAFEPATH": "1"}
    script.worker = lambda request: Reply(calls=default_script.worker(request).calls, hold=release_event)
    before = len(script.of("worker"))
    with subprocess.Popen([sys.executable, "-m", "trillian_actors.cli", "up", "--stay"], env=environment) as service:
        try:
            wait_until(lambda: list_actors(environment))
            with connect(tenant=tenant, environment=environment) as restored:
                restored.get(trillian.account).command("//trillian continue")
            wait_until(lambda: len(script.of("worker")) > before and list_actors(environment))
            old_pids = [actor.pid for actor in list_actors(environment)]
            assert "`trillian up` replaces it" in run_cli(upgraded_environment, "list").stderr
            run_cli(upgraded_environment, "up")
            assert not any(map(psutil.pid_exists, old_pids))
            assert "replaces" not in run_cli(upgraded_environment, "list").stderr
            release_event.set()
            with connect(tenant=tenant, environment=environment) as restored:
                trillian = restored.get(trillian.account)
                wait_until(lambda: not trillian.get_activity().busy)
                lines = [f"n{n}" for n in range(len(trillian.tasks()))]
                assert sorted(restored.documents.read("default", "log").split()) == sorted(lines)
                assert {count_chat_occurrences(trillian, f"Appended <{line}>") for line in lines} == {1}
        finally:
            run_cli(environment, "down")
    assert service.returncode == 0
