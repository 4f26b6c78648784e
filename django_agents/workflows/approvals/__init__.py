"""Decisions by people, and their lasting record."""
