"""Runs real work inline in tests: the `agents` fixture, and `AgentsTestMixin`."""

from django_agents.testing.mixin import AgentsTestMixin

__all__ = ["AgentsTestMixin"]
