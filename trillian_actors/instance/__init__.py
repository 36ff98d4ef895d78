"""Starts, monitors and stops an instance. It imports no Ray."""
