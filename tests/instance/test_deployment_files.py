"""Tests for cluster.yaml and the generated service units."""

import json
import os
import plistlib
import subprocess
from importlib.resources import files

import jsonschema
import yaml

from helpers.common import (
    run_cli,
)
from helpers.paths import ROOT
from trillian_actors.instance.manager import InstanceManager
from trillian_actors.instance.service_units import build_service_unit
from trillian_actors.records.settings import Settings


def test_cluster_yaml_matches_ray_schema():
    schema = json.loads((files("ray") / "autoscaler" / "ray-schema.json").read_text())
    jsonschema.validate(yaml.safe_load((ROOT / "cluster.yaml").read_text()), schema)


def test_service_unit_keeps_keys_private(tmp_path):
    variables = {"TRILLIAN_HOME": str(tmp_path / "my 100% home"), "X_API_KEY": 'a"$b', "SSH_AUTH_SOCK": "x"}
    environment = variables | {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    assert "systemctl --user enable --now trillian-" in run_cli(environment, "service", "install").stdout
    [unit] = tmp_path.rglob("*.service")
    [secrets] = tmp_path.rglob("service.env")
    assert '"up" "--stay"' in unit.read_text()
    assert "100%% home" in unit.read_text()
    assert "$b" not in unit.read_text()
    output = subprocess.check_output(
        ["sh", "-c", '. "$0"; echo "$X_API_KEY$SSH_AUTH_SOCK"', secrets], env={}, text=True
    )
    assert output == 'a"$b\n'
    assert secrets.stat().st_mode & 0o777 == 0o600
    run_cli(environment, "service", "remove")
    assert not unit.exists()
    assert not secrets.exists()
    [job] = map(
        plistlib.loads,
        build_service_unit(InstanceManager(Settings.load(variables)), variables, "darwin").files.values(),
    )
    assert job["EnvironmentVariables"]["X_API_KEY"] == 'a"$b'
    assert job["ProgramArguments"][-2:] == ["up", "--stay"]
