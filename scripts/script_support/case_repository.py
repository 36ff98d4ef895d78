"""The user's directory in a task case: built before the task, and inspected after its changes are accepted."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from textwrap import dedent

from trillian_actors import TrillianError

CHECK_TIMEOUT_SECONDS = 30


class Repository:
    """A git repository in `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._python = Path(sys.base_prefix, "bin", f"python{sysconfig.get_python_version()}")
        self._run_git("init", "--initial-branch=main")

    def commit_files(self, files: dict[str, str | bytes], message: str = "Initial commit") -> str:
        """Write `files`, with text dedented, commit them, and return the commit's hash."""
        for path, content in {".gitignore": ".venv/\n__pycache__/\n", **files}.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            data = content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode()
            (self.root / path).write_bytes(data)
        self._run_git("add", "--all")
        self._run_git("commit", "--message", message)
        return self._run_git("rev-parse", "HEAD").strip()

    def create_virtualenv(self, *distribution_names: str) -> None:
        """Create `.venv` without a network, by copying distributions from the running environment."""
        directory = self.root / ".venv"
        venv.create(directory, symlinks=True)
        site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(directory)}))
        for name in distribution_names:
            for file in importlib.metadata.files(name) or []:
                if ".." not in file.parts and file.suffix != ".pyc":
                    (site_packages / file).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file.locate(), site_packages / file)
        self._python = directory / "bin" / "python"

    def read_bytes(self, path: str) -> bytes:
        """Return b"" if `path` is not a file."""
        return (self.root / path).read_bytes() if (self.root / path).is_file() else b""

    def read_text(self, path: str) -> str:
        return self.read_bytes(path).decode(errors="replace")

    def check_python(self, *arguments: str) -> bool:
        """Return whether Python exits with 0. It runs in a sandbox, because it imports what the model wrote."""
        visible_paths = ("/usr", "/bin", "/lib", "/lib64", sys.base_prefix, str(self.root))
        command = [
            *("bwrap", "--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session", "--clearenv"),
            *("--dev", "/dev", "--tmpfs", "/tmp"),
            *(argument for path in visible_paths for argument in ("--ro-bind-try", path, path)),
            *("--chdir", str(self.root), str(self._python), "-B", *arguments),
        ]
        try:
            process = subprocess.run(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=CHECK_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            return False
        return process.returncode == 0

    def check_code(self, source: str) -> bool:
        """Return whether `source` runs without an exception."""
        return self.check_python("-c", dedent(source))

    def _run_git(self, *arguments: str) -> str:
        """Run git without the user's configuration and hooks."""
        if not shutil.which("git"):
            raise TrillianError("The task cases need git.")
        environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", "-c", "user.name=Developer", "-c", "user.email=developer@example.com", *arguments]
        return subprocess.run(
            command, cwd=self.root, env=environment, check=True, capture_output=True, text=True
        ).stdout
