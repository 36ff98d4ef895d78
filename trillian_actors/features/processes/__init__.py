"""Creating, interrupting, recovering and closing processes."""
