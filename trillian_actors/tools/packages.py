"""The tool that installs Python and Node.js packages for a project."""

from typing import Annotated, Literal

from pydantic import Field

from trillian_actors.features.sandbox.workspace import Workspace
from trillian_actors.records.access import Role
from trillian_actors.tools.definition import tool


@tool(required_role=Role.WRITER, is_mutating=True, runs_outside_transaction=True, is_idempotent=True)
def package_install(
    workspace: Workspace,
    packages: Annotated[list[Annotated[str, Field(max_length=200)]], Field(min_length=1, max_length=50)],
    manager: Literal["pip", "npm"] = "pip",
) -> str:
    """Install missing Python or Node.js packages for this project, from the human's package index. Use it instead of
    `pip install` or `npm install`, and never fake a missing package. The human is normally asked first, which ends
    your running jobs, so name all packages in one call. They stay installed for later tasks. No project file is
    changed: if the project itself needs a package, also add it to its manifest.

    Args:
        packages: Names, optionally with versions: "pandas", "numpy>=2" for pip; "lodash", "zod@^4" for npm.
            No options, paths or URLs.
        manager: Default: pip.
    """
    if missing := list_missing_packages(workspace, packages, manager):
        workspace.environment.install_packages(manager, missing)
    return f"Installed: {', '.join(packages)}. Commands that you start from now on can use them."


def list_missing_packages(workspace: Workspace, packages: list[str], manager: Literal["pip", "npm"]) -> list[str]:
    """Return those of `packages` that were not yet installed for the project.

    Raises:
        InvalidArgumentError: If one of them is not a valid package specifier.
    """
    from trillian_actors.features.environments.packages import validate_specifiers

    validate_specifiers(manager, packages)
    installed = workspace.environment.get_package_store(manager).list_specifiers()
    return [specifier for specifier in packages if specifier not in installed]
