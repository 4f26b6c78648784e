"""When a process has done enough, and is to be replaced: `--max-jobs` and `--max-memory`."""

import itertools

import psutil

from django_agents.core.logs import logger


class Limits:
    def __init__(self, max_jobs: int | None = None, max_memory: int | None = None) -> None:
        self.max_jobs = max_jobs
        self.max_memory = max_memory
        self.reached = ""  # Which one, for the log.
        self._jobs = itertools.count(1)
        self._has_worked = False

    @property
    def flags(self) -> list[str]:
        jobs = [f"--max-jobs={self.max_jobs}"] if self.max_jobs else []
        return jobs + ([f"--max-memory={self.max_memory}B"] if self.max_memory else [])

    def admits_another(self) -> bool:
        """Count a job that is about to begin, unless a limit has been reached."""
        number, self._has_worked = next(self._jobs), True
        if self.max_jobs is None or number < self.max_jobs:
            return not self.reached
        self.reached = f"it has run {self.max_jobs:,} jobs"
        return number == self.max_jobs

    def warn_if_too_low(self) -> None:
        if mebibytes := self._size_if_over():
            logger.warning(
                "A new process uses %d MiB, more than --max-memory, so each is replaced at once",
                mebibytes,
            )

    def check_memory(self) -> None:
        # Not before its first job, or a limit below a fresh process's size would stop all work.
        if self._has_worked and not self.reached and (mebibytes := self._size_if_over()):
            self.reached = f"it uses {mebibytes:,} MiB of memory"

    def _size_if_over(self) -> int | None:
        """In MiB."""
        if self.max_memory is None:
            return None
        size: int = psutil.Process().memory_info().rss
        return size >> 20 if size > self.max_memory else None
