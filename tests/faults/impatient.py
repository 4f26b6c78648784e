"""Imported by a worker, this makes its connections count as idle after a moment."""

from django_agents.database import pool
from django_agents.worker import committer

assert committer.IDLE_SECONDS and pool.IDLE_SECONDS  # noqa: PT018
committer.IDLE_SECONDS = pool.IDLE_SECONDS = 0.3
