"""Projects and their placement on nodes."""
