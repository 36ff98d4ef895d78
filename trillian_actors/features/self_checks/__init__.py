"""Self-checks and promises."""
