"""The first migration names the index by this path."""

from django_agents.database.fields import NarrowIndex

__all__ = ["NarrowIndex"]
