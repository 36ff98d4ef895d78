"""Tests for `trillian top`, process titles, logs and metrics."""

import json
import re
import threading
import urllib.request

import psutil

from helpers.common import (
    list_actors,
    run_cli,
    wait_until,
)
from helpers.paths import ROOT
from trillian_actors.instance.manager import InstanceManager
from trillian_actors.records.settings import Settings
from trillian_actors.testing import Reply
from trillian_actors.testing import script as default_script


def test_running_task_appears_in_top_titles_logs_and_metrics(client, script, instance_environment):
    release_event = threading.Event()
    script.worker = lambda request: Reply(
        calls=default_script.worker(request).calls, hold=release_event if request.replies else None
    )
    trillian = client.create()
    task = trillian.submit("Save note confidential")
    _ = trillian.command("//ping")
    wait_until(lambda: len(script.of("worker")) == 2)
    [worker] = list_actors(instance_environment, "worker", trillian)
    wait_until(lambda: f"{worker.id}: task {task.id}" in " ".join(psutil.Process(worker.pid).cmdline()))
    tenant = ("--tenant", worker.id.partition("/")[0])
    [row] = json.loads(run_cli(instance_environment, *tenant, "top", "--json").stdout)["tasks"]
    assert (row["task"], row["worker"], row["account"]) == (task.id, "RUNNING", trillian.account)
    assert row["tokens"]
    assert trillian.account in run_cli(instance_environment, *tenant, "top").stdout
    assert trillian.account not in run_cli(instance_environment, *tenant, "--user", "other", "top").stdout
    psutil.Process(worker.pid).kill()
    release_event.set()
    assert task.wait(90).status == "done"
    instance = InstanceManager(Settings.load(instance_environment))
    [log] = instance.ray_logs.glob(f"worker-*-{worker.pid}.err")
    assert "called doc_write" in log.read_text()
    assert "confidential" not in log.read_text()

    def scrape_metric_names():
        token = {"Authorization": f"Bearer {instance.token_file.read_text()}"}
        request = urllib.request.Request(instance.get_running_instance().metrics, headers=token)
        text = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read().decode()
        return set(re.findall(r"^(ray_trillian_\w+)", text, re.MULTILINE))

    dashboard_metrics = set(re.findall(r"ray_trillian_\w+", (ROOT / "docs/deploy/grafana.json").read_text()))
    # The scripted model has no price, and did not fail.
    wait_until(
        lambda: (
            scrape_metric_names()
            >= dashboard_metrics - {"ray_trillian_cost_dollars_total", "ray_trillian_model_failures_total"}
        )
    )
