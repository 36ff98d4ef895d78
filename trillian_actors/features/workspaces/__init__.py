"""Transfers directories through the database: from the user to a worker, and back as changes."""
