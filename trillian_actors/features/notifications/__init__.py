"""Channels that deliver chat messages and approvals to the human."""
