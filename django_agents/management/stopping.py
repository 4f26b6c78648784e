"""Stops a worker on a signal, a command from its parent process, or a change to the code."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.utils import autoreload

from django_agents.core.logs import logger
from django_agents.management.processes import STOP_NOW
from django_agents.worker.worker import Worker


@contextmanager
def on_signals(stop: Callable[[], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
    received: set[int] = set()

    def handle(number: int, _: object) -> None:
        # Ctrl-C reaches a launcher too, whose SIGTERM is then no second request.
        is_request = not received or number in received
        received.add(number)
        if is_request:
            stop()

    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Stopper:
    def __init__(self, worker: Worker, *, is_child: bool) -> None:
        self.worker = worker
        self.is_child = is_child
        self.was_signalled = False
        self.code_has_changed = False

    def on_signal(self) -> None:
        # A child may get one signal twice, so only its parent can end the grace period.
        if self.was_signalled and not self.is_child and not self.worker.is_isolated:
            self.worker.stop()
        self.was_signalled = True
        self._stop_gracefully()

    def watch_parent(self) -> None:
        # Move the pipe off stdin, so that subprocesses of users' code cannot read it.
        pipe = os.dup(0)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        threading.Thread(
            target=self._read_pipe, args=[pipe], name="parent-watch", daemon=True
        ).start()

    def watch_code(self) -> None:
        threading.Thread(target=self._watch_code, name="code-watch", daemon=True).start()

    def _stop_gracefully(self) -> None:
        if not self.worker.stopping:
            self.worker.stop()

    def _read_pipe(self, pipe: int) -> None:
        while command := os.read(pipe, 1):
            self._stop_gracefully()
            if command == STOP_NOW:
                self.worker.stop()
        self._stop_gracefully()
        logger.warning("The parent process is gone, so this worker stops")

    def _watch_code(self) -> None:
        try:
            autoreload.get_reloader().run(threading.main_thread())
        except SystemExit:  # How the reloader announces a change.
            logger.info("The code has changed, so this worker makes way for a new one")
            self.code_has_changed = True
            self._stop_gracefully()
