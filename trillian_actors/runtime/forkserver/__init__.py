"""Starts actors as forks of a process that has already imported everything."""
