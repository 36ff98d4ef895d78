"""Requests that a human decides: tool calls, access and proposed triggers."""
