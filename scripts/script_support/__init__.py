"""Modules that the scripts import."""
