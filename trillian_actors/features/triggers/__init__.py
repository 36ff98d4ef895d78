"""Triggers: schedules, sources and the tasks that they create."""
