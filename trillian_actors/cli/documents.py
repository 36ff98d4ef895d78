"""Commands for a project's documents."""

import os
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from trillian_actors.cli.options import Json, Project, open_client
from trillian_actors.cli.output import format_local_time, show, show_result, show_rows, warn
from trillian_actors.exceptions import ConflictError, Denied, InvalidArgumentError, truncate_to_line

app = typer.Typer()
doc_app = typer.Typer()
app.add_typer(doc_app, name="doc", help="Read, write, search, move and restore a project's documents.")

Prefix = Annotated[str, typer.Option(help="The directory within the project.")]
ToProject = Annotated[str | None, typer.Option(help="Default: the same project.")]
ToPath = Annotated[
    str | None, typer.Argument(help="A path, or a directory with a final slash. Default: the same path.")
]


@doc_app.command("list")
def list_documents(
    prefix: Annotated[str, typer.Argument()] = "", project: Project = "default", as_json: Json = False
) -> None:
    """List the paths that start with PREFIX.

    Example: trillian doc list notes/ --project docs
    """
    with open_client() as client:
        paths = client.documents.list(project, prefix)
    show_result(paths, as_json, "".join(f"{path}\n" for path in paths), end="")


@doc_app.command()
def read(
    path: str,
    project: Project = "default",
    version: Annotated[int | None, typer.Option(min=1, help="An earlier version.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="A file's bytes instead of its text.")] = False,
    as_json: Json = False,
) -> None:
    """Print a document, or the text that was read out of a file.

    Example: trillian doc read offer.pdf --raw > offer.pdf
    """
    if raw and sys.stdout.isatty():
        raise InvalidArgumentError("--raw does not print to a terminal; add > FILE.")
    with open_client() as client:
        if raw:
            sys.stdout.buffer.write(client.documents.read_bytes(project, path, version))
            return
        body = client.documents.get_body(project, path, version)
    show_result({"path": path, "content": body.content}, as_json, body.content, end="")
    if body.remark:
        warn(f"{body.remark} --raw gives the file.")


@doc_app.command()
def write(
    path: str, text: Annotated[str, typer.Argument(help="Default: standard input.")] = "-", project: Project = "default"
) -> None:
    """Create or overwrite a document, of any kind.

    Example: trillian doc write notes/plan.md < plan.md
    """
    from trillian_actors.features.documents.uploads import MAX_FILE_BYTES

    with open_client() as client:
        client.documents.write(project, path, sys.stdin.buffer.read(MAX_FILE_BYTES + 1) if text == "-" else text)


@doc_app.command()
def search(query: str, project: Project = "default", prefix: Prefix = "", as_json: Json = False) -> None:
    """Find the documents that hold every word and every "quoted phrase".

    Example: trillian doc search 'invoice "March 2026"'
    """
    with open_client() as client:
        rows = [{"path": path, "excerpt": text} for path, text in client.documents.search(project, query, prefix)]
    show_rows(rows, as_json, "path excerpt", "No document matches.")


@doc_app.command()
def copy(path: str, to_path: ToPath = None, project: Project = "default", to_project: ToProject = None) -> None:
    """Copy a document. Nothing is overwritten.

    Example: trillian doc copy offer.pdf --to-project sales
    """
    with open_client() as client:
        client.documents.copy(project, path, to_project or project, to_path)


@doc_app.command()
def move(path: str, to_path: ToPath = None, project: Project = "default", to_project: ToProject = None) -> None:
    """Move or rename a document. Nothing is overwritten.

    Example: trillian doc move offer.pdf offers/ --to-project sales
    """
    with open_client() as client:
        client.documents.move(project, path, to_project or project, to_path)


@doc_app.command()
def versions(path: str, project: Project = "default", as_json: Json = False) -> None:
    """List a document's earlier versions, also after it was deleted.

    Example: trillian doc versions notes/plan.md
    """
    with open_client() as client:
        rows = [
            {
                "version": version_record.number,
                "author": version_record.author,
                "start": truncate_to_line(version_record.content),
            }
            | {"written": version_record.changed if as_json else format_local_time(version_record.changed)}
            for version_record in client.documents.list_versions(project, path)
        ]
    show_rows(rows, as_json, "version written author start", "It has no earlier versions.")


@doc_app.command()
def restore(
    path: str,
    version: Annotated[int | None, typer.Argument(min=1, help="Default: the latest earlier one.")] = None,
    project: Project = "default",
) -> None:
    """Bring back an earlier version. The one that it replaces is kept.

    Example: trillian doc restore notes/plan.md 2
    """
    with open_client() as client:
        client.documents.restore(project, path, version)


@doc_app.command()
def delete(
    path: str,
    project: Project = "default",
    versions: Annotated[bool, typer.Option("--versions", help="Its earlier versions too, for good.")] = False,
) -> None:
    """Delete a document. `trillian doc restore` brings it back.

    Example: trillian doc delete notes/plan.md
    """
    with open_client() as client:
        client.documents.delete(project, path, versions=versions)


@doc_app.command()
def lock(path: str, project: Project = "default") -> None:
    """Keep Trillians from changing a document.

    Example: trillian doc lock notes/plan.md
    """
    with open_client() as client:
        client.documents.lock(project, path)


@doc_app.command()
def unlock(path: str, project: Project = "default") -> None:
    """Let Trillians change a document again.

    Example: trillian doc unlock notes/plan.md
    """
    with open_client() as client:
        client.documents.unlock(project, path)


@doc_app.command("import")
def import_documents(
    source: Annotated[Path, typer.Argument(exists=True, help="A directory or a file.")],
    project: Project = "default",
    prefix: Prefix = "",
    force: Annotated[bool, typer.Option("--force", help="Overwrite documents that differ.")] = False,
) -> None:
    """Copy files in. Hidden files and links are left out.

    Example: trillian doc import ./notes --project docs
    """
    from trillian_actors.features.documents.uploads import validate_file_size
    from trillian_actors.utils.validation import normalize_document_path

    with open_client() as client:
        existing_paths = set(client.documents.list(project))

        def import_file(file: Path) -> None:
            path = normalize_document_path(f"{prefix}/{file.relative_to(source) if source.is_dir() else file.name}")
            validate_file_size(file.stat().st_size)
            data = file.read_bytes()
            if path in existing_paths and not force and _is_different(client.documents.read_bytes(project, path), data):
                raise ConflictError("The document differs; --force overwrites it.")
            client.documents.write(project, path, data)
            existing_paths.add(path)

        _run_copies("Imported", ((file, partial(import_file, file)) for file in _walk_files(source)))


@doc_app.command("export")
def export_documents(
    target: Annotated[Path, typer.Argument(file_okay=False, help="A directory.")],
    project: Project = "default",
    prefix: Prefix = "",
    force: Annotated[bool, typer.Option("--force", help="Overwrite files that differ.")] = False,
) -> None:
    """Copy documents out.

    Example: trillian doc export ./out --project docs
    """
    with open_client() as client:

        def export_document(path: str) -> None:
            file = target / path
            data = client.documents.read_bytes(project, path)
            # A model chooses these paths, and hidden files (.git/config, .envrc) can cause code execution.
            if not file.resolve().is_relative_to(target.resolve()) or "/." in f"/{path}":
                raise Denied("It would be hidden or outside the directory; use `trillian doc read`.")
            if file.exists() and not force and _is_different(file.read_bytes(), data):
                raise ConflictError("The file differs; --force overwrites it.")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)

        _run_copies(
            "Exported", ((path, partial(export_document, path)) for path in client.documents.list(project, prefix))
        )


def _is_different(first: bytes, second: bytes) -> bool:
    return first.removeprefix(BOM_UTF8) != second.removeprefix(BOM_UTF8)


def _walk_files(source: Path) -> Iterator[Path]:
    if not source.is_dir():
        yield source
        return
    for directory, subdirectories, names in os.walk(source, onerror=lambda error: warn(f"Skipped {error}")):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        files = (Path(directory, name) for name in sorted(names) if not name.startswith("."))
        # `exists` is false if `stat` fails. Such a file is yielded, so that reading it reports the error.
        yield from (file for file in files if not file.is_symlink() and (file.is_file() or not file.exists()))


def _run_copies(verb: str, copies: Iterable[tuple[object, Callable[[], None]]]) -> None:
    """Run each named copy operation, print a summary and exit. A failure skips only that file."""
    copied_count = 0
    skipped_count = 0
    for name, copy_file in copies:
        try:
            copy_file()
            copied_count += 1
        except (InvalidArgumentError, ConflictError, Denied, OSError) as error:
            warn(f"Skipped {name}: {error}")
            skipped_count += 1
    summary = f"{verb} {copied_count} {'document' if copied_count == 1 else 'documents'}"
    if skipped_count:
        summary += f", skipped {skipped_count}"
    show(f"{summary}.")
    raise typer.Exit(bool(skipped_count))
