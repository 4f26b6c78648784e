"""`runagents --heartbeat-file`: a file for liveness probes, which needs no database."""

import math
import os
import time
from pathlib import Path

from django.core.management import CommandError

from django_agents.core.logs import logger

TOUCH_SECONDS = 1.0


class HeartbeatFile:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()  # Users' code may change the working directory.
        self._touched_at = -math.inf
        self._is_failing = False

    def create(self) -> None:
        try:
            self.path.open("a").close()
            os.utime(self.path)
        except (OSError, ValueError) as error:
            raise CommandError(f"--heartbeat-file cannot be written: {error}") from error

    def touch(self, as_of: float | None = None) -> None:
        """Throttled. A failure, such as a full disk, is logged and not raised."""
        if time.monotonic() - self._touched_at < TOUCH_SECONDS:
            return
        self._touched_at = time.monotonic()
        try:
            if not self.path.exists():
                self.path.touch()
            os.utime(self.path, None if as_of is None else (as_of, as_of))
        except OSError as error:
            if not self._is_failing:
                logger.error("The heartbeat file cannot be written: %s", error)
            self._is_failing = True
        else:
            self._is_failing = False
