"""Git works in a worker's copy, reveals no secret and cannot change the user's repository."""

import socket
import time

import pytest

from helpers.common import dump_database
from helpers.directories import read_files, run_shell, run_task
from trillian_actors.features.workspaces import history_cache

pytestmark = pytest.mark.usefixtures("sandbox")

DUMP_OBJECTS = "git cat-file --batch-all-objects --batch | tr -d '\\0' | grep -a -c hunter2"


@pytest.fixture
def repository(tmp_path_factory):
    """Create a repository with five commits, of which the third breaks api/check."""
    directory = tmp_path_factory.mktemp("repository")
    run_shell(
        directory,
        """git init -q -b main; mkdir api web; echo 'grep -q good state' >api/check; echo good >api/state
        echo stable >api/stable; echo sibling-content >web/page; echo hunter2 >api/.env; commit one; git tag -am v1 v1
        echo 2 >api/version; commit two; echo bad >api/state; commit three
        echo 4 >api/version; commit four; echo 5 >api/version; echo new >api/new; commit five""",
    )
    return directory


@pytest.mark.parametrize("layout", ["root", "subdirectory", "linked_worktree"])
def test_git_commands_use_original_hashes(simulation, repository, tmp_path_factory, layout):
    directory = repository / "api" if layout == "subdirectory" else repository
    if layout == "linked_worktree":
        directory = tmp_path_factory.mktemp("worktree")
        run_shell(repository, f"git worktree add -q {directory}")
    cd_prefix = "" if layout == "subdirectory" else "cd api; "
    run_shell(directory, f"{cd_prefix}echo uncommitted >>stable")
    hashes = run_shell(repository, "git log --format=%H").split()
    snapshot_command = "find .git -type f | sort | xargs sha256sum"
    expected_snapshot = run_shell(repository, snapshot_command)
    task, (log, status, blame, diff, bisect, _) = run_task(
        simulation,
        directory,
        "git log --all --topo-order --format=%H",
        f"{cd_prefix}git status --short",
        f"{cd_prefix}git blame -l state",
        f"{cd_prefix}git diff v1 HEAD -- state",
        f"git bisect start HEAD v1; git bisect run sh -c '{cd_prefix}sh check'; git bisect reset",
        f"{cd_prefix}echo good >state; git commit -qam fix; git tag -d v1; rm -rf /sandbox/git-history/*",
    )
    assert log.split() == hashes
    assert status == "M stable"
    assert blame.startswith(hashes[2])
    assert "-good\n+bad" in diff
    assert f"{hashes[2]} is the first bad commit" in bisect
    assert task.files.accept().paths == ["state" if layout == "subdirectory" else "api/state"]
    assert run_shell(repository, snapshot_command) == expected_snapshot
    assert run_task(simulation, directory, "git log --format=%H")[1][0].split() == hashes


def test_secrets_are_absent_from_history_and_configuration(simulation, repository):
    run_shell(
        repository,
        """mkdir .aws; echo hunter2-a >.aws/config; echo hunter2-b >settings; echo hunter2-c >local.py
        echo hunter2-d >moved; echo template | tee .env >.env.example; commit six
        git mv settings tls.key; git rm -qr .aws; git rm -q --cached local.py; mv moved prod.env
        printf 'local.py\\nprod.env\\n' >.gitignore; commit seven
        echo hunter2-e >api/state; git stash -q; echo hunter2-f >draft; commit draft; git reset -q --hard HEAD~
        git notes add -m hunter2-g; git remote add origin https://ada:hunter2@example.com/r
        echo hunter2 >.git/hooks/pre-push; echo hunter2-h >token; commit eight; mv token token.pem; git gc -q""",
    )
    _, (match_count, configuration, status, log) = run_task(
        simulation,
        repository,
        DUMP_OBJECTS,
        "grep -r hunter''2 .git /sandbox/git-history",
        "git status -s",
        "git log -p",
    )
    assert (match_count, configuration, status) == ("0", "", "")
    assert "+template" in log
    assert "hunter2-" not in dump_database(simulation)


def test_history_omits_sibling_directories(simulation, repository):
    _, [match_count] = run_task(simulation, repository / "api", DUMP_OBJECTS.replace("hunter2", "sibling-content"))
    assert match_count == "0"


def test_history_survives_move_into_subdirectory(simulation, tmp_path_factory):
    directory = tmp_path_factory.mktemp("moved")
    run_shell(directory, "git init -q; echo a >a; commit one; mkdir api; git mv a api; commit two")
    assert run_task(simulation, directory / "api", "git status -s; git show HEAD:a")[1] == ["a"]


def test_history_keeps_deleted_package_with_leftover_cache(simulation, repository):
    run_shell(repository, "echo '*.pyc' >.gitignore; git rm -qr web; mkdir web; touch web/page.pyc; commit six")
    assert run_task(simulation, repository, "git show v1:web/page")[1] == ["sibling-content"]


def test_cache_is_extended_and_rebuilt_when_blob_becomes_secret(simulation, repository, tmp_path):
    run_shell(repository, "echo hunter2-b >settings; commit six")
    assert run_task(simulation, repository, DUMP_OBJECTS)[1] == ["1"]
    old_packs = set(tmp_path.glob("history/*/*/objects/pack/*"))
    head_commit = run_shell(repository, "echo 7 >api/version; commit seven; git rev-parse HEAD")
    assert run_task(simulation, repository, "git status -s; git rev-parse HEAD")[1] == [head_commit]
    assert len(list(tmp_path.glob("history/*/*/"))) == 1
    assert old_packs < set(tmp_path.glob("history/*/*/objects/pack/*"))
    run_shell(repository, "git mv settings secrets.json; commit eight")
    assert run_task(simulation, repository, DUMP_OBJECTS)[1] == ["0"]
    history_cache.remove_unused_caches(tmp_path, time.time() + 1)
    assert not list(tmp_path.glob("history/*"))


@pytest.mark.parametrize(
    ("clone_options", "expected_count"), [("--depth 2", 2), ("--filter=blob:none", 5), ("--no-local", 3)]
)
def test_history_supports_shallow_partial_and_truncated_clones(
    simulation, repository, tmp_path_factory, monkeypatch, clone_options, expected_count
):
    monkeypatch.setattr(history_cache, "MAX_COMMITS", expected_count)
    directory = tmp_path_factory.mktemp("clone")
    run_shell(
        repository, f"git config uploadpack.allowFilter true; git clone -q {clone_options} file://$PWD {directory}"
    )
    assert run_task(simulation, directory, "git status -s; git rev-list --count HEAD")[1] == [str(expected_count)]


def test_history_supports_sha256_repository(simulation, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sha256")
    head_commit = run_shell(
        directory, "git init -q --object-format=sha256; echo a | tee a .env >/dev/null; commit one; git rev-parse HEAD"
    )
    assert run_task(simulation, directory, "git status -s; git log --format=%H")[1] == [head_commit]


@pytest.mark.parametrize(
    "command",
    [
        "git stash -qu; git bisect start HEAD v1",
        "git stash -qu; git checkout -qb old v1; git commit -q --allow-empty -m empty",
        "git reset -q --hard v1",
        "git stash -qu",
    ],
)
def test_files_from_old_commit_or_stash_are_not_changes(simulation, repository, command):
    run_shell(repository, "echo uncommitted >>api/stable; echo untracked >notes")
    task, _ = run_task(simulation, repository, "echo edited >api/version", command, "echo found >report")
    assert task.files.changed() == {"api/version": "changed", "report": "added"}
    assert "git bisect reset" in dump_database(simulation) or "git stash pop" in dump_database(simulation)


def test_accept_refuses_edit_of_old_version(simulation, repository):
    expected_files = read_files(repository)
    task, _ = run_task(simulation, repository, "git checkout -q v1; echo edited >>api/state")
    assert list(task.files.accept(partial=True).refused) == ["api/state"]
    assert read_files(repository) == expected_files


def test_copy_git_config_is_not_executed_outside_sandbox(simulation, repository, tmp_path):
    marker = tmp_path / "executed"
    task, _ = run_task(
        simulation, repository, f"git checkout -q v1; git config core.fsmonitor 'touch {marker}'", "echo >new"
    )
    assert task.files.accept().paths == ["new"]
    assert not marker.exists()


def test_history_is_absent_on_remote_node(simulation, repository, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "laptop")
        upload = simulation.client.projects.upload_directory(repository)
    assert run_task(simulation, upload, "cat api/state; test -e .git || echo absent")[1] == ["bad\nabsent"]
