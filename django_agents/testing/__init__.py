"""Runs the real engine inline in tests: the `agents` fixture, and `AgentsTestMixin`."""

from django_agents.testing.mixin import AgentsTestMixin

__all__ = ["AgentsTestMixin"]
