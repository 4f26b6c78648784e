"""Frames, and their way from any process to an agent's clients."""
