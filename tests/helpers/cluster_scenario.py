"""An end-to-end scenario on the cluster of docs/cluster.md. It is a script because it needs a network namespace."""

import json
import signal
import sys
import threading
from pathlib import Path

from helpers.common import count_chat_occurrences, get_cli_error, list_actors, run_cli, wait_until
from trillian_actors import connect
from trillian_actors.testing import Reply, call
from trillian_actors.testing import script as default_script

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
sys.path.insert(0, str(SCRIPTS))
import lab as lab_module  # noqa: E402

signal.signal(signal.SIGTERM, signal.default_int_handler)
lab_module.enter_network_namespace()
with lab_module.start_lab() as lab:
    environment = lab.environment
    script = lab.model.script
    db = lab.db
    hosts = {node.id: lab.get_host(node.host) for node in db.nodes.list_all()}

    # A Trillian outlives the Ray job that created it.
    job = f"env -u RAY_ADDRESS ray job submit --address http://127.0.0.1:8265 -- python {SCRIPTS}/inventory.py"
    assert "I wrote `inventory.md`" in lab.head.run(job)
    assert run_cli(environment, "run", "Save note alpha").stdout == "Saved note alpha\n"
    assert run_cli(environment, "doctor").stdout.count(" is up") == 3
    assert lab.password not in run_cli(environment, "status").stdout + run_cli(environment, "status", "--json").stdout

    # A worker runs on the home node of its target project.
    client = connect(environment=environment)
    [trillian] = client.list()
    homes = {name: client.projects.create(name).home_node for name in ("default", "one", "two")}
    assert set(homes.values()) == set(hosts)
    remote_project = next(name for name in ("one", "two") if hosts[homes[name]] is not lab.head)
    client.grants.add(trillian.account, remote_project, "WRITER")
    release_event = threading.Event()
    stale_calls = call("doc_append", path="log", content="stale\n").calls
    script.worker = lambda _: Reply(calls=stale_calls, hold=release_event)
    call_count = len(script.of("worker"))
    task = trillian.submit(f"Append once to log in project {remote_project}")
    wait_until(lambda: len(script.of("worker")) > call_count)
    [worker] = [actor for actor in list_actors(environment, "worker", trillian) if f"/{remote_project}/" in actor.id]
    assert worker.node == homes[remote_project]

    # A partitioned node reconnects and receives a stale model reply, but commits nothing.
    script.worker = default_script.worker
    partitioned_process = hosts[worker.node].get_process(worker.pid)
    with hosts[worker.node].disconnect():
        assert task.wait(120).status == "done"
    release_event.set()
    wait_until(lambda: not partitioned_process.is_running() and db.projects.count_by_node(worker.node), 120)
    wait_until(lambda: count_chat_occurrences(trillian, "Appended <once>"))
    assert client.documents.read(remote_project, "log") == "once\n"
    assert count_chat_occurrences(trillian, "Appended <once>") == 1

    run_cli(environment, "node", "drain", hosts[worker.node].address)
    states = {node["id"]: node for node in json.loads(run_cli(environment, "node", "list", "--json").stdout)}
    assert (states[worker.node]["state"], states[worker.node]["projects"]) == ("draining", 0)

    files = [file for node in lab.nodes for file in node.disk_directory.rglob("*") if file.is_file()]
    secrets = (lab_module.MODEL_KEY.encode(), lab.password.encode())
    leaks = [file.name for file in files if any(secret in file.read_bytes() for secret in secrets)]
    assert len(files) > 50
    assert set(leaks) == {"instance.json"}, leaks  # the daemon's state file, in its private directory
    ray_state = lab.head.run(
        "env -u RAY_ADDRESS sh -c 'for what in actors jobs tasks runtime-envs; do ray list $what --detail; done'"
    )
    assert "/loop" in ray_state
    assert not any(secret.decode() in ray_state for secret in secrets)

    supervisors = [hosts[actor.node].get_process(actor.pid) for actor in list_actors(environment, "supervisor")]
    run_cli(environment, "down")
    wait_until(lambda: not any(process.is_running() for process in supervisors))
    assert len(supervisors) == 3
    assert not json.loads(run_cli(environment, "status", "--json").stdout)["running"]
    assert "down on its cluster" in get_cli_error(environment, "tasks")

    # The next deployment runs the pending task, and the node is still drained.
    task = trillian.submit("Save note beta")
    lab.head.run("trillian up")
    assert task.wait(120).status == "done"
    assert db.nodes.get(worker.node).drain
print("passed")
