"""Messages between processes, the chat and timers."""
