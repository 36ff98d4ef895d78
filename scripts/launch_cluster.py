"""Runs `ray up cluster.yaml` against sshd on three hosts, and completes a task on each of the two workers.

The hosts, the launcher and the database are those of `lab.py`: each has its own network, PID and mount namespace,
because the launcher runs `ray stop`. None has a route to the outside, so the setup commands that download programs
are left out, and uv installs from its cache. The script prints each line of cluster.yaml that it changes.

It needs what `lab.py` needs, and openssh-server, rsync, and a uv cache that `uv pip install .` has filled.
"""

import argparse
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import yaml
from pymongo import MongoClient

import lab
from trillian_actors import connect
from trillian_actors.instance import mongod
from trillian_actors.store import Store
from trillian_actors.testing.server import ModelServer

REPOSITORY = Path(__file__).resolve().parent.parent
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
TIMEOUT_SECONDS = 400


def create_host(name: str, number: int, directory: Path, cleanup: ExitStack) -> lab.Host:
    """Return a host whose disk is root's home directory, with its own /tmp and /run."""
    host = lab.Host(name, number, directory)
    cleanup.callback(host.destroy)
    host.environment = {"PATH": SYSTEM_PATH, "HOME": str(host.mount_point), "RAY_USAGE_STATS_ENABLED": "0"}
    (host.disk_directory / "passwd").write_text(
        f"root:*:0:0::{host.mount_point}:/bin/bash\nsshd:*:100:65534::/run/sshd:/bin/false\n"
    )
    host.run("mkdir ~/tmp ~/.ssh; mount --bind ~/tmp /tmp; mount -t tmpfs run /run; mount --bind ~/passwd /etc/passwd")
    return host


def start_sshd(host: lab.Host, public_key: Path) -> None:
    """Start sshd, and provide what the setup commands that are left out would have installed."""
    uv = shutil.which("uv", path=SYSTEM_PATH) or shutil.which("uv")
    cache = subprocess.check_output([uv, "cache", "dir"], text=True).strip()
    profile = f"export UV_OFFLINE=1 UV_CACHE_DIR={cache} PATH={SYSTEM_PATH}:{sys.base_prefix}/bin\n"
    (host.disk_directory / ".profile").write_text(profile)
    shutil.copy(public_key, host.disk_directory / ".ssh/authorized_keys")
    host.run(f"mkdir -p ~/.local/bin /run/sshd; ln -s {uv} ~/.local/bin; ssh-keygen -q -t ed25519 -N '' -f ~/host_key")
    # StrictModes would reject a home directory below /var/tmp.
    host.start_service(f"exec /usr/sbin/sshd -D -e -f /dev/null -h {host.mount_point}/host_key -o StrictModes=no")


def start_database(host: lab.Host) -> str:
    """Start a replica set of one member, and return its URI."""
    host.environment["GLIBC_TUNABLES"] = "glibc.pthread.rseq=1"
    host.start_service(
        f"mkdir -p ~/db; {mongod.find_executable()} --replSet trillian --dbpath ~/db --bind_ip {host.address} --quiet"
    )
    with MongoClient(host.address, directConnection=True) as client:
        client.admin.command("replSetInitiate", {"_id": "trillian", "members": [{"_id": 0, "host": host.address}]})
    return f"mongodb://{host.address}/trillian?replicaSet=trillian"


def build_configuration(head: lab.Host, workers: list[lab.Host], reuse_environment: bool) -> str:
    configuration = yaml.safe_load((REPOSITORY / "cluster.yaml").read_text())
    configuration["provider"] |= {"head_ip": head.address, "worker_ips": [worker.address for worker in workers]}
    configuration["auth"]["ssh_user"] = "root"
    print("Filled in: head_ip, worker_ips, ssh_user")
    commands = configuration["setup_commands"]
    omitted_programs = ("apt-get ", "pipx ", "/uv ") if reuse_environment else ("apt-get ", "pipx ")
    for command in list(commands):
        if any(program in command for program in omitted_programs):
            commands.remove(command)
            print(f"Left out: {command}")
    if reuse_environment:
        commands.append(f"ln -sfn {sys.prefix} ~/venv")
    return yaml.safe_dump(configuration)


def run_launcher(directory: Path, cleanup: ExitStack, reuse_environment: bool) -> None:
    lab.run_shell(f"ip link set lo up; ip link add lab type bridge; ip address add {lab.BRIDGE_ADDRESS}/24 dev lab")
    lab.run_shell("ip link set lab up")
    (directory / "disk").mkdir()
    head, *workers, database, launcher = (
        create_host(name, number, directory, cleanup)
        for number, name in enumerate(("head", "node1", "node2", "db", "launcher"), 10)
    )
    launcher.run("ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/trillian")
    for host in (head, *workers):
        start_sshd(host, launcher.disk_directory / ".ssh/trillian.pub")
    mongo_uri = start_database(database)
    model = ModelServer(host=lab.BRIDGE_ADDRESS)
    cleanup.callback(model.stop)
    variables = {
        "OPENAI_API_KEY": lab.MODEL_KEY,
        "TRILLIAN_MODEL": "openai/scripted",
        "TRILLIAN_API_BASE": model.url,
        "TRILLIAN_API_BASE_PRICE": "free",
        "TRILLIAN_MAX_ACTORS": str(lab.MAX_ACTORS),
        "TRILLIAN_MONGO_URI": mongo_uri,
        "RAY_AUTH_MODE": "token",
        "RAY_worker_niceness": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    }
    (launcher.disk_directory / "trillian.env").write_text(
        "".join(f"{name}='{value}'\n" for name, value in variables.items())
    )
    (launcher.disk_directory / "cluster.yaml").write_text(build_configuration(head, workers, reuse_environment))

    start_time = time.monotonic()
    command = launcher.build_command(
        f"cd {REPOSITORY}; {sys.prefix}/bin/ray up --yes ~/cluster.yaml >~/ray-up.log 2>&1"
    )
    subprocess.run(command, env=launcher.environment, stdin=subprocess.DEVNULL, check=True, timeout=TIMEOUT_SECONDS)
    print(f"`ray up` returned after {time.monotonic() - start_time:.0f} s")
    db = Store(mongo_uri).db
    lab.wait_until(lambda: sum(node.up for node in db.nodes.list_all()) == 3, "both workers to join", TIMEOUT_SECONDS)
    print(f"Both workers had joined after {time.monotonic() - start_time:.0f} s")

    with connect(environment={"TRILLIAN_HOME": str(directory), "TRILLIAN_MONGO_URI": mongo_uri}) as client:
        trillian = client.create()
        projects = {client.projects.create(name).home_node: name for name in ("default", "one", "two")}
        for worker in workers:
            [project] = (projects[node.id] for node in db.nodes.list_all() if node.host == worker.address)
            client.grants.add(trillian.account, project, "WRITER")
            task = trillian.submit(f"Append once to log in project {project}").wait(TIMEOUT_SECONDS)
            if task.status != "done" or client.documents.read(project, "log").split() != ["once"]:
                raise RuntimeError(f"The task on {worker.name} ended as {task.status}: {task.result}")
            print(f"A task is done on {worker.name}")


def print_logs(directory: Path) -> None:
    for pattern in ("*/console.log", "launcher/ray-up.log", "head/tmp/ray/session_2*/logs/monitor.*"):
        for path in directory.glob(pattern):
            print(f"--- {path.relative_to(directory)}\n{path.read_text(errors='replace')[-3000:]}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--reuse-environment", action="store_true", help="link this virtual environment instead of installing one"
    )
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    lab.enter_network_namespace()
    # Not below /tmp, which each host replaces with its own.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory, ExitStack() as cleanup:
        try:
            run_launcher(Path(directory), cleanup, arguments.reuse_environment)
        except BaseException:
            print_logs(Path(directory))
            raise


if __name__ == "__main__":
    main()
