"""The command that serves Trillians to other agents."""

from functools import cache

import typer

from trillian_actors.cli.options import open_client

app = typer.Typer()


@app.command()
def mcp() -> None:
    """Offer your Trillians to another agent, as an MCP server on standard input and output.

    Example: {"mcpServers": {"trillian": {"command": "trillian", "args": ["mcp"]}}}
    """
    from trillian_actors.client.mcp_server import create_server

    create_server(cache(lambda: open_client(needs_model=True))).run()
