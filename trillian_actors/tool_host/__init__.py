"""The subprocess that runs external tools: web requests, MCP servers and Python tools. It has no database access."""
