"""Deletes finished work: by the project's policy inside `runagents`, or on request."""

from django_agents.core.options import STATUSES
from django_agents.retention.cleanup import Cleanup

__all__ = ["STATUSES", "Cleanup"]
