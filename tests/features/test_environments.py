"""The project's dependencies in the sandbox: mounted from the user's directory, set up once, or installed."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from helpers.common import DONE, require_command, submit_and_run_task
from helpers.package_index import PackageIndex
from trillian_actors.exceptions import InvalidArgumentError
from trillian_actors.features.environments import node_modules, secret_files
from trillian_actors.features.environments.packages import validate_specifiers
from trillian_actors.features.environments.setup import RETRY_SECONDS
from trillian_actors.records.settings import USER_HOME_VARIABLE
from trillian_actors.testing import call, in_order

pytestmark = pytest.mark.usefixtures("sandbox")

SITE_PACKAGES = f".venv/lib/python3.{sys.version_info.minor}/site-packages"
CERTIFICATE = "-----BEGIN CERTIFICATE-----\n"


@pytest.fixture
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


@pytest.fixture
def user_home(tmp_path_factory, monkeypatch):
    """Return an empty home directory, with no package manager settings in the environment."""
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "UV_", "NPM_CONFIG_", "XDG_CONFIG")):
            monkeypatch.delenv(name)
    monkeypatch.setenv(USER_HOME_VARIABLE, str(home := tmp_path_factory.mktemp("user")))
    return home


@pytest.fixture
def index(user_home):
    require_command("socat", "-V")
    with PackageIndex() as server:
        pip_options = f"[global]\nindex-url = {server.url}/simple\nextra-index-url =\nfind-links =\n"
        write_files(user_home, {".config/pip/pip.conf": pip_options, ".npmrc": f"registry={server.url}/\n"})
        yield server
        server.shutdown()


def write_files(directory, files):
    for path, text in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(text)
        if text.startswith("#!"):
            (directory / path).chmod(0o755)


def create_venv(path, *options):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", *options, path], check=True)


def write_policy(simulation, text):
    simulation.client.documents.write("default", "_vance/policy.yaml", text)


def start_task(simulation, trillian, directory, *replies):
    """Submit a task whose worker gives `replies`, in which a string is a command."""
    replies = [call("exec_run", command=reply) if isinstance(reply, str) else reply for reply in replies]
    simulation.script.worker = in_order(*replies, DONE)
    simulation.script.requests.clear()
    task = trillian.submit("Work", dir=directory)
    simulation.settle()
    return task.refresh()


def get_results(simulation):
    """Return the worker's tool results, without the first line of each job that succeeded."""
    results = [
        message["content"] for message in simulation.script.of("worker")[-1].messages if message["role"] == "tool"
    ]
    return [result.partition(": exit code 0\n")[2] or result for result in results]


def run_task(simulation, trillian, directory, *replies):
    assert start_task(simulation, trillian, directory, *replies).status == "done"
    return get_results(simulation)


@pytest.mark.parametrize("options", [(), ("--copies",)])
def test_editable_installs_and_scripts_use_working_copy(simulation, trillian, project, options):
    create_venv(project / ".venv", *options)
    finder = (
        "import sys, importlib.util as util\n"
        "class Finder:\n"
        "    def find_spec(name, *_):\n"
        f"        return util.spec_from_file_location(name, '{project}/flat.py') if name == 'flat' else None\n"
        "sys.meta_path.append(Finder)\n"
    )
    files = {
        ".gitignore": "_version.py\n",
        "src/app/__init__.py": "from ._version import VERSION\nVALUE = 'old'",
        "src/app/_version.py": "VERSION = 7",
        "flat.py": "VALUE = 'old'",
        f"{SITE_PACKAGES}/app.pth": f"{project}/src\nimport finder\n",
        f"{SITE_PACKAGES}/finder.py": finder,
        ".venv/bin/app": f"#!{project}/.venv/bin/python\nimport app, flat\nprint(app.VALUE, flat.VALUE, app.VERSION)",
    }
    write_files(project, files)
    edit = "sed -i s/old/newer/ flat.py src/app/__init__.py; cd /tmp; source /workspace/.venv/bin/activate; app"
    task = start_task(
        simulation, trillian, project, edit, "python -c 'import ssl, sys; print(sys.version)'", "touch .venv/x"
    )
    output, version, write = get_results(simulation)
    assert output == "newer newer 7\n"
    assert version.strip() == sys.version
    assert "Read-only" in write
    assert sorted(task.files.changed()) == ["flat.py", "src/app/__init__.py"]
    assert "newer" not in (project / "flat.py").read_text()
    assert "installed, read-only, in: .venv." in str(simulation.script.of("worker")[0].messages)


def test_venv_outside_project_is_mounted(simulation, trillian, project, user_home):
    create_venv(venv := user_home / "venvs/app")
    write_files(user_home, {"venvs/app/bin/app": f"#!{venv}/bin/python\nprint('ran')", "venvs/other": "hunter2"})
    write_files(project, {".gitignore": ".venv\n"})
    (project / ".venv").symlink_to(venv)
    assert run_task(simulation, trillian, project, f"app; ls {user_home}/venvs") == ["ran\napp\n"]


def test_secret_files_in_the_environment_are_unreadable(simulation, trillian, project, user_home):
    create_venv(project / ".venv")
    secret_paths = [
        *(".env", ".venv/.env", ".venv/pip.conf", ".venv/bin/activate", ".venv/bin/activate.fish"),
        *(f"{SITE_PACKAGES}/a/b/.env.local", ".venv/src/a/.git/config", "node_modules/.npmrc"),
        *("node_modules/a/.aws/config", "node_modules/a/server.pem", "node_modules/.cache/.env"),
    ]
    write_files(project, dict.fromkeys(secret_paths, f"{CERTIFICATE}PRIVATE KEY hunter2"))
    write_files(project, {f"{SITE_PACKAGES}/certifi/cacert.pem": CERTIFICATE})
    write_files(user_home, {"token": "hunter2"})
    for name, target in {"outside": user_home / "token", "up": "../.env", "absolute": project / ".env"}.items():
        (project / "node_modules" / name).symlink_to(target)
    search = f"grep -Rs hunter2 . {project}/ {user_home}; cat {SITE_PACKAGES}/certifi/cacert.pem"
    assert run_task(simulation, trillian, project, search) == [CERTIFICATE]


def test_repeated_scan_lists_only_changed_directories(project, tmp_path, monkeypatch):
    write_files(project, {"a/b/index.js": "", "c/.env": ""})
    monkeypatch.setattr(secret_files, "_TIMESTAMP_RESOLUTION_NS", 0)
    secret_files.mask_secret_files(project, Path("/x"), tmp_path)
    time.sleep(0.02)
    write_files(project, {"a/b/.npmrc": ""})
    scanned_paths = []
    monkeypatch.setattr(os, "scandir", lambda path, scandir=os.scandir: scanned_paths.append(path) or scandir(path))
    masks = secret_files.mask_secret_files(project, Path("/x"), tmp_path).mounts
    assert sorted(map(str, masks)) == ["/x/a/b/.npmrc", "/x/c/.env"]
    assert scanned_paths == [f"{project}/a/b/"]


def test_worker_cannot_influence_mounts(simulation, trillian, project, user_home):
    write_files(user_home, {"lib/token": "hunter2"})
    write_files(project, {"a/package.json": "{}", "a/node_modules/b/index.js": ""})
    symlink_command = (
        f"ln -s {user_home} node_modules; mkdir .venv; echo 'home = {user_home}/bin' >.venv/pyvenv.cfg; "
        f"mv a moved; ln -s /oldroot{user_home} a"
    )
    search = f"grep -Rs hunter2 . {user_home}; echo searched"
    task = start_task(
        simulation, trillian, project, symlink_command, search, call("trillian_ask", question="Go on?"), search
    )
    task.answer("Yes")
    simulation.settle()
    assert get_results(simulation)[1::2] == ["searched\n"] * 2
    assert [path.name for path in user_home.iterdir()] == ["lib"]


@pytest.mark.parametrize("allow_overlay", [True, False])
def test_node_modules_are_read_only_except_caches(simulation, trillian, project, user_home, monkeypatch, allow_overlay):
    require_command("node", "-v")
    if not allow_overlay:
        monkeypatch.setattr(node_modules, "supports_overlay", lambda *_: False)
    prefix = user_home / ".nvm/versions/node/v99"
    node = f'#!/bin/sh\nNVM=yes exec {Path(shutil.which("node", path="/usr/local/bin:/usr/bin")).resolve()} "$@"'
    write_files(prefix, {"bin/node": node, "lib/node_modules/npm/cli.js": "#!/bin/sh\necho npm of nvm"})
    (prefix / "bin/npm").symlink_to("../lib/node_modules/npm/cli.js")
    monkeypatch.setenv("PATH", f"{prefix}/bin:{os.environ['PATH']}")
    files = {
        "packages/own/index.js": "module.exports = 'old'",
        "node_modules/@a/tool/cli.js": "#!/usr/bin/env node\nconsole.log(require('own'), process.env.NVM)",
        "node_modules/.bin/.env": "hunter2",
        "node_modules/.tool-cache/old": "hunter2",
    }
    write_files(project, files)
    (project / "node_modules/.bin/tool").symlink_to("../@a/tool/cli.js")
    (project / "node_modules/own").symlink_to("../packages/own")
    write = (
        "sed -i s/old/new/ packages/own/index.js; mkdir -p node_modules/.cache/x; echo kept >node_modules/.cache/x/y"
    )
    read = "mkdir -p node_modules/.tool-cache/new; tool; npm; grep -Rs hunter2 .; cat node_modules/.cache/x/y"
    task = start_task(simulation, trillian, project, write, read, "echo >node_modules/@a/tool/cli.js")
    _, output, write_error = get_results(simulation)
    assert output == "new yes\nnpm of nvm\nkept\n"
    assert "Read-only" in write_error
    assert list(task.files.changed()) == ["packages/own/index.js"]
    assert not (project / "node_modules/.cache").exists()


def test_setup_command_runs_once_per_lock_file(simulation, trillian, project, index):
    require_command("curl", "-V")
    index.responses["/tool"] = ("text/plain", b"#!/bin/sh\necho downloaded")
    commands = [
        "python3 -m venv --without-pip .venv",
        "cp uv.lock .venv",
        f"curl -sSf {index.url}/tool >.venv/bin/tool",
    ]
    write_policy(simulation, f"setup: {[*commands, 'chmod +x .venv/bin/tool']}")
    outputs = []
    for lock, source in [("1", "a"), ("1", "b"), ("2", "b")]:
        write_files(project, {"uv.lock": lock, "app.py": source})
        outputs += run_task(
            simulation, trillian, project, "echo 3 >uv.lock; tool; python -c 'print(open(\".venv/uv.lock\").read())'"
        )
    assert outputs == ["downloaded\n1\n", "downloaded\n1\n", "downloaded\n2\n"]
    assert len(index.requested_paths) == 2


@pytest.mark.parametrize(("command", "cause"), [("nmp ci", "nmp: command not found"), ("ls", "created neither")])
def test_failing_setup_command_makes_task_wait(simulation, trillian, project, index, command, cause):
    write_policy(simulation, f"setup: {command}")
    task = start_task(simulation, trillian, project, "ls -d node_modules")
    assert cause in task.waiting
    assert "Correct `setup`" in task.waiting
    assert "\n" not in task.waiting
    assert not simulation.script.of("worker")
    [failure_file] = simulation.settings.home.rglob("failure.json")
    failure = failure_file.read_text()
    simulation.advance(60)
    assert failure_file.read_text() == failure
    simulation.advance(RETRY_SECONDS)
    assert failure_file.read_text() != failure
    write_policy(simulation, "setup: mkdir node_modules")
    simulation.advance(60)
    assert task.refresh().status == "done"
    assert get_results(simulation) == ["node_modules\n"]


def test_pip_package_is_approved_once_and_persists(simulation, trillian, project, index, monkeypatch):
    create_venv(project / ".venv")
    write_files(project, {f"{SITE_PACKAGES}/own.py": "VALUE = 'from the venv'"})
    index.add_wheel("plots", "import own\ndef main(): print(own.VALUE)")
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", "//ada:hunter2@") + "/simple")
    install = call("package_install", packages=["plots"])
    use_command = "plots; PYTHONPATH=src python -c 'import plots'; ! grep -Rs hunter2 /sandbox/{home,packages} <(env)"
    task = start_task(simulation, trillian, project, install, use_command)
    [request] = simulation.client.requests.list()
    assert '"plots"' in request.arguments
    assert not index.requested_paths
    simulation.client.requests.approve(request.id)
    simulation.settle()
    assert task.refresh().status == "done"
    assert get_results(simulation)[1] == "from the venv\n"
    assert index.credentials == {"ada:hunter2"}
    assert not task.files.changed()
    index.requested_paths.clear()
    assert run_task(simulation, trillian, project, use_command, install)[0] == "from the venv\n"
    assert not index.requested_paths
    assert "Installed earlier with pip: plots." in str(simulation.script.of("worker")[0].messages)


def test_failed_installation_reports_cause_and_changes_nothing(simulation, trillian, index):
    write_policy(simulation, "tools: {package_install: allow}")
    [failure] = run_task(simulation, trillian, None, call("package_install", packages=["absent"]))
    assert "Nothing was installed" in failure
    assert "No matching distribution" in failure
    assert index.requested_paths == ["/simple/absent/"]
    assert not list(simulation.settings.home.rglob("generation-*"))


def test_npm_installation_sees_no_project_file(simulation, trillian, project, index):
    require_command("npm", "-v")
    write_policy(simulation, "tools: {package_install: allow}")
    write_files(project, {"private.txt": "", "node_modules/private.txt": ""})
    script = "find /workspace /tmp /sandbox/home -name private.txt >found"
    index.add_npm_package("plots", "console.log('required')", scripts={"postinstall": script})
    install = call("package_install", packages=["plots@^1"], manager="npm")
    use_command = "node -e 'import(\"plots\")'; cat /node_modules/plots/found"
    assert run_task(simulation, trillian, project, install, use_command)[1] == "required\n"


@pytest.mark.parametrize("manager", ["pip", "npm"])
@pytest.mark.parametrize("specifier", ["--index-url=x", "../a", "a @ file:///a", "a@file:..", "user/repo", "a\nb", ""])
def test_specifier_rejects_options_paths_and_urls(manager, specifier):
    with pytest.raises(InvalidArgumentError, match="package specifier"):
        validate_specifiers(manager, [specifier])


def test_environment_description_has_no_side_effects(simulation, trillian, monkeypatch):
    write_policy(simulation, "network: true\nsetup: npm ci")
    simulation.settings.private_hosts = ["wiki.corp"]
    monkeypatch.setattr(subprocess, "Popen", None)
    simulation.script.worker = in_order(DONE)
    assert submit_and_run_task(simulation, trillian).status == "done"
    assert not list(simulation.settings.home.iterdir())
    assert "Allowed private hosts: wiki.corp." in str(simulation.script.of("worker")[0].messages)


def test_directory_below_visible_path_is_masked(simulation, trillian, project):
    simulation.settings.sandbox = simulation.settings.sandbox.model_copy(update={"programs": [project]})
    write_files(project, {"site/.env": "hunter2", "site/index.html": ""})
    start_task(simulation, trillian, project / "site", f"cat {project}/site/.env")
    assert "No such file" in get_results(simulation)[0]
