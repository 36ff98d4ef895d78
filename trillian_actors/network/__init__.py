"""Outgoing HTTP, restricted to allowed addresses."""
