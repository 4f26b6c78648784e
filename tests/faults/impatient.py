"""Imported by a worker, this makes its threads count as idle after a moment."""

from django_agents.worker import committer, pool

assert committer.IDLE_SECONDS and pool.IDLE_SECONDS  # noqa: PT018
committer.IDLE_SECONDS = pool.IDLE_SECONDS = 0.3
