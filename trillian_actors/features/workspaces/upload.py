"""Uploads a user's directory to the database."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from trillian_actors.exceptions import InvalidArgumentError
from trillian_actors.features.workspaces import filesystem
from trillian_actors.features.workspaces.chunking import ChunkStore, collect_chunk_ids
from trillian_actors.features.workspaces.git import Git
from trillian_actors.features.workspaces.ignore_rules import UploadFilter, read_outer_rules
from trillian_actors.features.workspaces.snapshots import UploadResult, get_machine_id
from trillian_actors.records.blobs import DirectorySnapshot
from trillian_actors.store import Db

MAX_FILES = 250_000
MAX_DIRECTORY_BYTES = 2**31


def upload_directory(
    db: Db, tenant: str, path: str | Path, home: Path, check_cancelled: Callable[[], object] = lambda: None
) -> UploadResult:
    root = Path(path).expanduser().resolve()
    home = home.resolve()
    if not root.is_dir():
        raise InvalidArgumentError(f"{root} is not a directory; check the path.")
    if root == home or str(root).encode(errors="replace").decode() != str(root):
        raise InvalidArgumentError(
            f"{str(root)!r} is Trillian's own home, or its name is not UTF-8; choose another directory."
        )
    rules = UploadFilter(root, home)
    chunk_store = ChunkStore(db, tenant, check_cancelled)
    now = db.now()
    with filesystem.open_directory(root, ()) as root_descriptor:
        for _ in enforce_size_limits(
            filesystem.walk_files(root_descriptor, UploadFilter(root, home).enter_directory),
            MAX_DIRECTORY_BYTES,
            f"{root} has",
        ):
            pass  # rejects an oversized directory before anything is stored
        files = chunk_store.store_files(filesystem.walk_files(root_descriptor, rules.enter_directory))
    base = chunk_store.store_listing(files)
    chunks = sorted({*base.chunks, *collect_chunk_ids(files.values())})
    snapshot = DirectorySnapshot(
        id="", path=str(root), machine=get_machine_id(), base=base, chunks=chunks, created=now, saved=now
    )
    if rules.is_in_repository:
        git = Git(root)
        snapshot.ignore_rules = read_outer_rules(root)
        snapshot.head_commit = git.read_value("rev-parse", "--verify", "--quiet", "HEAD^{commit}")
        head_ref = git.read_value("symbolic-ref", "--quiet", "HEAD")
        snapshot.head_ref = head_ref if head_ref and head_ref.isprintable() else None
    return UploadResult(snapshot, rules.secret_paths)


def enforce_size_limits(
    files: Iterable[filesystem.ScannedFile], max_bytes: int, subject: str
) -> Iterator[filesystem.ScannedFile]:
    """Yield `files`, and raise once they exceed MAX_FILES or `max_bytes`. `subject` starts the error message."""
    byte_count = 0
    for file_count, scanned_file in enumerate(files, 1):
        byte_count += scanned_file[2].st_size
        if file_count > MAX_FILES or byte_count > max_bytes:
            raise InvalidArgumentError(
                f"{subject} over {MAX_FILES:,} files or {max_bytes >> 20:,} MB. List what is not needed in .gitignore."
            )
        yield scanned_file
