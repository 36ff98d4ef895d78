"""Trigger sources. Each kind is a module of that name that defines `async def read_source(context)`."""

import asyncio
from importlib import import_module

from trillian_actors.features.triggers.sources.context import PollContext, SourceResponse


async def read_source(context: PollContext) -> SourceResponse:
    """Read a source with the module for its kind, which is imported on first use."""
    module = await asyncio.to_thread(import_module, f"{__name__}.{context.source.kind}")
    response: SourceResponse = await module.read_source(context)
    return response
