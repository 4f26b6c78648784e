"""What can tell a worker to stop: a signal, its parent, or a change to the code."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.utils import autoreload

from django_agents.management.processes import HURRY
from django_agents.worker.worker import Worker

logger = logging.getLogger("django_agents")


@contextmanager
def on_signals(stop: Callable[[], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
    heard: set[int] = set()

    def hear(number: int, _: object) -> None:
        # Ctrl-C reaches a launcher too, whose SIGTERM is then no second request.
        is_news = not heard or number in heard
        heard.add(number)
        if is_news:
            stop()

    previous = {number: signal.signal(number, hear) for number in numbers}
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

    def hear_signal(self) -> None:
        # A child may hear of one signal twice, so only its parent can cut the grace short.
        if self.was_signalled and not self.is_child and not self.worker.is_isolated:
            self.worker.stop()
        self.was_signalled = True
        self._stop_gently()

    def obey_parent(self) -> None:
        # The pipe is moved aside, where nothing that users' code starts can read from it.
        pipe = os.dup(0)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        threading.Thread(target=self._obey, args=[pipe], name="parent-watch", daemon=True).start()

    def watch_code(self) -> None:
        threading.Thread(target=self._watch_code, name="code-watch", daemon=True).start()

    def _stop_gently(self) -> None:
        if not self.worker.stopping:
            self.worker.stop()

    def _obey(self, pipe: int) -> None:
        while order := os.read(pipe, 1):
            self._stop_gently()
            if order == HURRY:
                self.worker.stop()
        self._stop_gently()
        logger.warning("The parent process is gone, so this worker stops")

    def _watch_code(self) -> None:
        try:
            autoreload.get_reloader().run(threading.main_thread())
        except SystemExit:  # How the reloader announces a change.
            logger.info("The code has changed, so this worker makes way for a new one")
            self.code_has_changed = True
            self._stop_gently()
