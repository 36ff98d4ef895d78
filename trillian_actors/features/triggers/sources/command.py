"""The `command` source: the output of a command that runs in the workers' sandbox."""

import asyncio
import tempfile
from contextlib import suppress
from pathlib import Path

from trillian_actors.exceptions import InvalidArgumentError, UnavailableError
from trillian_actors.features.recipes import loader as recipe_loader
from trillian_actors.features.sandbox.job import Job
from trillian_actors.features.triggers.sources.context import (
    MAX_BYTES,
    PollContext,
    SourceResponse,
    decode_json,
    extract_entries,
)
from trillian_actors.utils.decoding import decode_text

TIMEOUT_SECONDS = 60


async def read_source(context: PollContext) -> SourceResponse:
    return await asyncio.to_thread(lambda: _parse_output(_run_command(context), context.source.items))


def _run_command(context: PollContext) -> bytes:
    tenant, _, project = context.trigger.project.partition("/")
    network = recipe_loader.load_policy(context.db, tenant, project).network
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory, tempfile.TemporaryFile() as output:
        job = Job(context.source.address, Path(directory), Path(), TIMEOUT_SECONDS, context.settings, network, output)
        if job.ended.result():
            error_output = context.secret_resolver.redact_secrets(job.output).strip()[-200:]
            raise UnavailableError(f"It failed: {job.state}. Its error output ends with: {error_output!r}.")
        output.seek(0)
        if len(data := output.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise InvalidArgumentError(f"It prints over {MAX_BYTES >> 20} MB. Make it print less.")
        return data


def _parse_output(output: bytes, items_path: str | None) -> SourceResponse:
    """Parse `output` as JSON, or else as one item per line. Each line may be JSON."""
    if items_path:
        return SourceResponse(extract_entries(decode_json(output), items_path))
    text = decode_text(output).strip()
    value = _parse_json_or_text(text)
    if isinstance(value, str):
        value = [_parse_json_or_text(line.strip()) for line in text.split("\n") if line.strip()]
    return SourceResponse(extract_entries(value, None))


def _parse_json_or_text(text: str) -> object:
    with suppress(InvalidArgumentError):
        if text.startswith(("{", "[")):
            return decode_json(text)
    return text
