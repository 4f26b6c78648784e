"""Cheaper forms of `threading`'s primitives, for what every job passes through."""

import threading
import time

RETRY_SECONDS = 0.0002


class Latch:
    """As `threading.Event` without `clear`, at a fraction of its cost."""

    def __init__(self) -> None:
        self._is_set = False
        self._closed = threading.Lock()
        self._closed.acquire()

    def set(self) -> None:
        was_set, self._is_set = self._is_set, True
        if not was_set:
            self._closed.release()

    def is_set(self) -> bool:
        return self._is_set

    def wait(self) -> None:
        if not self._is_set:
            with self._closed:
                pass


class SpinLock:
    """For a few instructions that many threads run often.

    A plain lock passes to a waiter that does not have the GIL, so the thread that is running must
    wait next, and so on. Such a convoy costs two switches a job for as long as there is work.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        while not self._lock.acquire(False):
            time.sleep(RETRY_SECONDS)

    def __exit__(self, *_: object) -> None:
        self._lock.release()
