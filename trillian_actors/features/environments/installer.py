"""Runs a package manager in a sandbox that has a network and the user's index configuration."""

from dataclasses import dataclass
from pathlib import Path

from trillian_actors.features.environments.indexes import IndexConfiguration
from trillian_actors.features.environments.mounts import HOME_DIRECTORY, Environment, Mount
from trillian_actors.features.environments.storage import RunCommand, create_private_directory
from trillian_actors.features.workspaces import filesystem


@dataclass
class InstallerFailure:
    state: str
    output: str  # without credentials


def run_installer(
    run_command: RunCommand,
    command: str,
    directory: Path,
    environment: Environment,
    configurations: list[IndexConfiguration],
) -> InstallerFailure | None:
    """Run `command` with `directory` as /workspace. Its HOME and /tmp are on disk, and are deleted afterwards."""
    scratch_directory = directory.with_name("scratch")
    filesystem.remove_tree(scratch_directory)
    home = create_private_directory(scratch_directory, "home")
    (home / ".npmrc").write_text("".join(configuration.npmrc for configuration in configurations))
    for configuration in configurations:
        environment |= configuration.environment
    environment |= Environment(variables={"HOME": HOME_DIRECTORY, "no_proxy": "", "PIP_DISABLE_PIP_VERSION_CHECK": "1"})
    environment.variables |= {f"npm_config_{option}": "false" for option in ("audit", "fund", "update_notifier")}
    environment.add_mount(HOME_DIRECTORY, Mount("writable", home))
    environment.add_mount("/tmp", Mount("writable", create_private_directory(scratch_directory, "tmp")))
    hosts = [host for configuration in configurations for host in configuration.hosts]
    try:
        job = run_command(command, directory, environment, hosts)
    finally:
        filesystem.remove_tree(scratch_directory)
    if not job.ended.result():
        return None
    output = job.output
    for configuration in configurations:
        output = configuration.redact(output)
    return InstallerFailure(job.state, output)
