"""Runs users' code: one attempt at a time, in the same way for every kind of work."""
