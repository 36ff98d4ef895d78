"""The cluster of docs/cluster.md on one Linux machine: three Ray nodes and a replica set of three.

Each of the six hosts is a network namespace with its own processes and disk. None has a route to the outside.
It needs root, iproute2 and util-linux.
"""

import os
import re
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from pymongo import MongoClient
from pymongo.errors import PyMongoError

from trillian_actors.instance import mongod
from trillian_actors.store import Store
from trillian_actors.testing.server import ModelServer

BRIDGE_ADDRESS = "10.77.0.1"  # of the model server and the clients
MODEL_KEY = f"sk-{secrets.token_hex(16)}"
MAX_ACTORS = 16


def enter_network_namespace() -> None:
    """Re-execute this script in a new network namespace, so that the machine's network is not modified."""
    if not os.environ.get("TRILLIAN_LAB"):
        mongod.ensure_executable(print)
        os.execvpe("unshare", ["unshare", "--net", sys.executable, *sys.argv], os.environ | {"TRILLIAN_LAB": "1"})


def wait_until(condition: Callable[[], object], description: str, timeout_seconds: float = 180):
    deadline = time.monotonic() + timeout_seconds
    while True:
        with suppress(PyMongoError):
            if value := condition():
                return value
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout_seconds:g} s for {description}.")
        time.sleep(0.05)


def run_shell(shell_command: str) -> None:
    subprocess.run(["sh", "-ec", shell_command], check=True)


class Host:
    """A simulated machine. Inside it, `disk_directory` is mounted at `mount_point`."""

    def __init__(self, name: str, host_number: int, directory: Path) -> None:
        self.name = name
        self.address = f"10.77.0.{host_number}"
        self.mount_point = directory / "disk"
        self.disk_directory = directory / name
        self.environment = dict[str, str]()
        self.disk_directory.mkdir()
        namespaces = ["--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        self._namespace_process = subprocess.Popen(["unshare", *namespaces, "bash", "-c", "sleep infinity & wait"])
        namespace_process = psutil.Process(self._namespace_process.pid)
        wait_until(lambda: len(namespace_process.children(recursive=True)) == 2, "the namespaces")
        self._protected_processes = {namespace_process, *namespace_process.children(recursive=True)}
        self._init_pid = namespace_process.children()[0].pid
        self._namespace = Path(f"/proc/{self._namespace_process.pid}/ns/net").readlink()
        self._powered_on = threading.Event()
        run_shell(f"ip link add {name} type veth peer name eth0 netns {self._namespace_process.pid}")
        run_shell(f"ip link set {name} master lab up")
        setup_command = (
            f"ip link set lo up; ip address add {self.address}/24 dev eth0; ip link set eth0 up;"
            f"ip route add default via {BRIDGE_ADDRESS}; hostname {name};"
            f" mount --bind {self.disk_directory} {self.mount_point}"
        )
        subprocess.run(self.build_command(setup_command), check=True)

    def build_command(self, shell_command: str) -> list[str]:
        return [
            "nsenter",
            f"--target={self._init_pid}",
            "--net",
            "--mount",
            "--uts",
            "--pid",
            "sh",
            "-ec",
            shell_command,
        ]

    def run(self, shell_command: str) -> str:
        result = subprocess.run(
            self.build_command(shell_command), env=self.environment, capture_output=True, text=True, timeout=200
        )
        if result.returncode:
            raise RuntimeError(f"{shell_command} failed on {self.name}: {result.stdout}{result.stderr}")
        return result.stdout

    def start_service(self, shell_command: str) -> None:
        """Run `shell_command` as a service: when it exits, kill the host's remaining processes and restart it."""

        def supervise_service() -> None:
            with (self.disk_directory / "console.log").open("ab") as log:
                while self._powered_on.wait() and self._namespace_process.poll() is None:
                    subprocess.run(self.build_command(shell_command), env=self.environment, stdout=log, stderr=log)
                    self._kill_all()
                    time.sleep(1)

        self._powered_on.set()
        threading.Thread(target=supervise_service, daemon=True).start()

    @contextmanager
    def power_off(self) -> Iterator[None]:
        """Simulate a power loss: peers are not notified that their connections are closed."""
        self._powered_on.clear()
        with self.disconnect():
            self._kill_all()
            yield
        self._powered_on.set()

    @contextmanager
    def disconnect(self) -> Iterator[None]:
        run_shell(f"ip link set {self.name} nomaster")
        yield
        run_shell(f"ip link set {self.name} master lab")

    def destroy(self) -> None:
        self._powered_on.clear()
        self._kill_all()
        self._namespace_process.kill()
        self._namespace_process.wait()

    def _kill_all(self) -> None:
        while remaining := list(self._iter_processes()):
            for process in remaining:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.05)

    def get_process(self, pid: int) -> psutil.Process:
        """Return the process that has `pid` in this host's PID namespace."""
        for process in self._iter_processes():
            with suppress(OSError):
                if re.search(rf"^NSpid:.*\t{pid}$", Path(f"/proc/{process.pid}/status").read_text(), re.MULTILINE):
                    return process
        raise psutil.NoSuchProcess(pid)

    def _iter_processes(self) -> Iterator[psutil.Process]:
        """Yield the host's processes, except each `nsenter`, which must stay alive to reap its child."""
        for process in set(psutil.process_iter()) - self._protected_processes:
            with suppress(OSError, psutil.Error):
                if Path(f"/proc/{process.pid}/ns/net").readlink() == self._namespace and process.name() != "nsenter":
                    yield process


class Lab:
    def __init__(self, directory: Path, cleanup: ExitStack) -> None:
        run_shell(f"ip link set lo up; ip link add lab type bridge; ip address add {BRIDGE_ADDRESS}/24 dev lab")
        run_shell("ip link set lab up")
        (directory / "disk").mkdir()
        self.directory = directory
        self.password = secrets.token_hex(16)
        hosts = []
        for host_number, name in enumerate(("head", "node1", "node2", "db1", "db2", "db3"), 10):
            hosts.append(Host(name, host_number, directory))
            cleanup.callback(hosts[-1].destroy)
        self.head = hosts[0]
        self.nodes = hosts[:3]
        self.members = hosts[3:]
        self.model = ModelServer(host=BRIDGE_ADDRESS)
        cleanup.callback(self.model.stop)
        members = ",".join(f"{member.address}:27017" for member in self.members)
        self.mongo_uri = f"mongodb://trillian:{self.password}@{members}/trillian?replicaSet=trillian"
        self.admin_uri = f"mongodb://root:{self.password}@{members}/?replicaSet=trillian"
        self.path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        # A client needs the database and nothing else.
        self.environment = {"PATH": self.path, "TRILLIAN_HOME": str(directory), "TRILLIAN_MONGO_URI": self.mongo_uri}
        self._start_database()
        self.db = Store(self.mongo_uri).db
        self._start_ray()
        self.wait_for_nodes()

    def wait_for_nodes(self) -> None:
        def list_live_hosts() -> set[str]:
            return {node.host for node in self.db.nodes.list_all() if node.up and self.db.now() - node.seen < 3}

        wait_until(lambda: len(list_live_hosts()) == len(self.nodes), "all nodes to report", 300)

    def get_host(self, address: str) -> Host:
        return next(host for host in (*self.nodes, *self.members) if host.address == address)

    def _start_database(self) -> None:
        key = secrets.token_hex(32)
        for member in self.members:
            (member.disk_directory / "key").touch(0o600)
            (member.disk_directory / "key").write_text(key)
            member.environment = {"PATH": self.path, "GLIBC_TUNABLES": "glibc.pthread.rseq=1"}
            member.start_service(
                f"{mongod.find_executable()} --replSet trillian --dbpath {member.mount_point} --keyFile "
                f"{member.mount_point}/key"
                f" --bind_ip localhost,{member.address} --setParameter transactionLifetimeLimitSeconds=10"
                " --nounixsocket --wiredTigerCacheSizeGB 0.25 --quiet"
            )
        members = [{"_id": index, "host": f"{member.address}:27017"} for index, member in enumerate(self.members)]
        configuration = {"_id": "trillian", "members": members, "settings": {"electionTimeoutMillis": 5000}}
        # The manual's mongosh steps. Until a user exists, MongoDB accepts them only from localhost.
        (self.directory / "initiate.py").write_text(f"""
import time, pymongo
for member in {[member["host"] for member in members]}:
    pymongo.MongoClient(member, directConnection=True).admin.command("ping")
admin = pymongo.MongoClient(directConnection=True).admin
admin.command("replSetInitiate", {configuration})
while not (primary := admin.command("hello").get("primary")):
    time.sleep(0.1)
print(primary)
""")
        (self.directory / "first_user.py").write_text(f"""
import time, pymongo
admin = pymongo.MongoClient(directConnection=True).admin
while not admin.command("hello")["isWritablePrimary"]:
    time.sleep(0.1)
admin.command("createUser", "root", pwd="{self.password}", roles=["root"])
""")
        primary = self.members[0].run(f"python {self.directory}/initiate.py")  # any member may win the election
        self.get_host(primary.partition(":")[0]).run(f"python {self.directory}/first_user.py")
        with MongoClient(self.admin_uri) as client:
            roles = ["readWrite", {"role": "clusterMonitor", "db": "admin"}]
            client.trillian.command("createUser", "trillian", pwd=self.password, roles=roles)

    def _start_ray(self) -> None:
        token = secrets.token_hex(32)
        for node in self.nodes:
            (node.disk_directory / ".ray").mkdir()
            (node.disk_directory / ".ray" / "auth_token").write_text(token)
            (node.disk_directory / "ray_bootstrap_config.yaml").write_text("{}")
            node.environment = {
                "PATH": self.path,
                "HOME": str(node.mount_point),
                "RAY_TMPDIR": str(node.mount_point),
                "RAY_AUTH_MODE": "token",
                "RAY_worker_niceness": "0",
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_USAGE_STATS_REPORT_URL": "disabled:",
                "RAY_ADDRESS": f"{self.head.address}:6379",
                "TRILLIAN_MONGO_URI": self.mongo_uri,
                "TRILLIAN_MODEL": "openai/scripted",
                "TRILLIAN_API_BASE": self.model.url,
                "TRILLIAN_API_BASE_PRICE": "free",
                "TRILLIAN_MAX_ACTORS": str(MAX_ACTORS),
                "OPENAI_API_KEY": MODEL_KEY,
            }
            start = f"ray start --block --node-ip-address={node.address} --object-store-memory={2**28}"
            if node is self.head:
                retry_loop = "until trillian up --stay; do sleep 5; done"
                node.start_service(f"{retry_loop} & {start} --head --port=6379")
            else:
                node.start_service(f"{start} --address=$RAY_ADDRESS")
            # Start the nodes sequentially: Ray's startup timeout is 30 s, and they share a CPU.
            wait_until(lambda: any(record.host == node.address for record in self.db.nodes.list_all()), node.name, 300)  # noqa: B023


@contextmanager
def start_lab() -> Iterator[Lab]:
    # Directly below /tmp, because Ray's socket paths must not exceed the Unix socket path limit.
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="") as directory, ExitStack() as cleanup:
        yield Lab(Path(directory), cleanup)
