"""Stored task errors name their class by this path."""

from django_agents.core.errors import *  # noqa: F403
