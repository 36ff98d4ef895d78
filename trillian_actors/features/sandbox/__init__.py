"""A worker's workspace, and the commands that run in it under bubblewrap."""
