"""A project's encrypted secrets."""
