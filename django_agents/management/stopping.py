"""Stops a worker on a signal, a command from its parent process, or a change to the code."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.utils import autoreload

from django_agents.core.logs import logger
from django_agents.management.processes import BEGIN, RETIRE, STOP_NOW
from django_agents.worker.children import parents_pipe
from django_agents.worker.worker import Worker

if sys.platform == "win32":  # It delivers no SIGTERM. A process manager sends Ctrl-Break.
    STOP_SIGNALS = (signal.SIGBREAK, signal.SIGINT)
else:
    STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@contextmanager
def on_signals(stop: Callable[[], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    numbers = STOP_SIGNALS if is_main else ()
    received: set[int] = set()

    def handle(number: int, _: object) -> None:
        # Ctrl-C reaches a launcher too, whose SIGTERM is then no second request.
        is_request = not received or number in received
        received.add(number)
        if is_request:
            stop()

    previous = {number: signal.signal(number, handle) for number in numbers}
    if numbers and sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def reset_signals_in_forks() -> None:
    """Or a `multiprocessing.Process` would take `terminate()` for a request to stop gently."""
    if sys.platform == "win32":
        return
    masks = threading.local()

    def hold() -> None:  # One that arrived before the reset would be lost.
        masks.before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def let_through() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.before)

    def reset() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        let_through()

    os.register_at_fork(before=hold, after_in_parent=let_through, after_in_child=reset)


class Stopper:
    def __init__(self, worker: Worker, *, is_child: bool) -> None:
        self.worker = worker
        self.is_child = is_child
        self.was_signalled = False
        self.code_has_changed = False
        self._may_begin = threading.Event()

    def on_signal(self) -> None:
        # A child may get one signal twice, so only its parent can end the grace period.
        if self.was_signalled and not self.is_child:
            self.worker.stop()
        self.was_signalled = True
        self._stop_gracefully()

    def watch_parent(self) -> None:
        threading.Thread(
            target=self._read_pipe, args=[parents_pipe()], name="parent-watch", daemon=True
        ).start()

    def may_begin(self) -> bool:
        """Wait for the parent's word. False if it is to stop."""
        if (scoreboard := self.worker.scoreboard) is not None:
            scoreboard.board.worker_id, scoreboard.board.is_ready = self.worker.id, True
            while not self._may_begin.wait(0.1):
                if self.worker.stopping:
                    return False
            scoreboard.board.ticked_at = time.monotonic()
        return True

    def watch_code(self) -> None:
        threading.Thread(target=self._watch_code, name="code-watch", daemon=True).start()

    def _stop_gracefully(self) -> None:
        if self.worker.stop_by == math.inf:
            self.worker.stop()

    def _read_pipe(self, pipe: int) -> None:
        while command := os.read(pipe, 1):
            if command == BEGIN:
                self._may_begin.set()
            elif command == RETIRE:
                self.worker.retire()
            else:
                self._stop_gracefully()
            if command == STOP_NOW:
                self.worker.stop()
        self._stop_gracefully()
        if self._may_begin.is_set():
            logger.warning("The parent process is gone, so this worker stops")

    def _watch_code(self) -> None:
        try:
            autoreload.get_reloader().run(threading.main_thread())
        except SystemExit:  # How the reloader announces a change.
            logger.info("The code has changed, so this worker makes way for a new one")
            self.code_has_changed = True
            self._stop_gracefully()
