"""Fixtures, fake services and functions that several test modules share."""
