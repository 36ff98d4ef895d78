"""Calls from the runtime into a Nature, and what a Nature can call."""
