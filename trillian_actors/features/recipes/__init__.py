"""Recipes, skills and guards."""
