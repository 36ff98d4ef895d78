"""Limits on tokens and cost, and their enforcement."""
