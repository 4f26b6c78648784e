"""The first migration names the fields by this path."""

from django_agents.database.fields import ExactTextField, NamesField

__all__ = ["ExactTextField", "NamesField"]
