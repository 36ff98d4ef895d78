"""A project's documents and their versions."""
