"""Replaces a worker that cannot go on as it is, with no pause in the work.

One that has a parent asks that. One that has none becomes a parent: it starts a child, finishes
its own work, and then sheds its stuck threads by `exec`, keeping its process id and its children.
"""

import logging
import os
import sys
import threading

from django_agents.management.metrics_port import bequeath_counts
from django_agents.management.processes import ProcessSupervisor
from django_agents.worker.children import Launcher
from django_agents.worker.worker import Worker


class Succession:
    def __init__(
        self, worker: Worker, parent: ProcessSupervisor, launcher: Launcher, flags: list[str]
    ) -> None:
        """`parent` is what this process would be, and has not begun to run."""
        self._worker = worker
        self._parent = parent
        self._launcher = launcher
        self._flags = flags
        self._thread = threading.Thread(target=parent.run, name="agents-parent", daemon=True)
        self.stop = parent.stop

    def begin(self) -> None:
        if (scoreboard := self._worker.scoreboard) is not None:
            scoreboard.board.wants_replacement = True
        else:
            self._thread.start()

    def tick(self) -> None:
        if self._thread.ident and (self._parent.has_worker or not self._thread.is_alive()):
            self._worker.retire()

    def finish(self, *, goes_on: bool) -> None:
        """Called when the worker has ended. If it `goes_on` as a parent, this never returns."""
        if self._thread.ident is None:
            return
        if goes_on and sys.platform != "win32":  # There, `exec` makes a new process.
            self._parent.leave()
        elif not goes_on and not self._parent.is_stopping:
            self._parent.stop()
        while self._thread.is_alive():
            self._thread.join(0.2)  # On Windows, no signal is handled during a join.
        if goes_on and not self._parent.is_stopping and sys.platform != "win32":
            launcher = self._launcher
            command = [*launcher.command, "--processes=1", *self._flags, *self._parent.bequeath()]
            command += bequeath_counts()
            logging.shutdown()
            sys.stdout.flush()
            os.chdir(launcher.directory)
            os.execve(sys.executable, command, launcher.environment)
