"""The event loop of a process. It lasts as long as the process, and so may clients made on it."""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from asgiref.sync import SyncToAsync

from django_agents.core.logs import logger


class SharedLoop:
    def __init__(self) -> None:
        # The standard library's own, in which a blocking call can be found.
        if sys.platform == "win32":
            self.loop = asyncio.ProactorEventLoop()
        else:
            self.loop = asyncio.SelectorEventLoop()
        atexit.register(self._close)
        self.thread: threading.Thread | None = None
        self._users = 0
        self._lock = threading.Lock()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run it on a thread of its own, for as long as anyone is inside such a block."""
        with self._lock:
            self._users += 1
            if self.thread is None and not self.loop.is_running():
                self.thread = threading.Thread(target=self._run, name="agents-loop", daemon=True)
                self.thread.start()
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users and (thread := self.thread) is not None:
                    self.thread = None
                    self.loop.call_soon_threadsafe(self._stop_unless_wanted)
                    thread.join(1)  # Users' code may be blocking it.
                    if thread.is_alive():
                        self.thread, self._users = thread, 1

    def _close(self) -> None:
        if not self.loop.is_running():
            self.loop.close()

    def _stop_unless_wanted(self) -> None:
        if self.thread is None:
            self.loop.stop()

    def _run(self) -> None:
        asyncio.set_event_loop(self.loop)
        while True:
            try:
                self.loop.run_forever()
            except (SystemExit, KeyboardInterrupt):
                logger.exception("A background task tried to exit. The event loop goes on")
            if self.thread is None:
                return


@cache
def _of_process(pid: int) -> SharedLoop:
    return SharedLoop()


def shared() -> SharedLoop:
    return _of_process(os.getpid())


@contextmanager
def for_async_to_sync() -> Iterator[None]:
    """In here, `async_to_sync` uses the shared loop, unless it was called from under another."""
    parent = vars(SyncToAsync.threadlocal)
    before = parent.copy()
    if before.get("main_event_loop_pid") == os.getpid() and before["main_event_loop"].is_running():
        yield
        return
    with shared().running():
        parent.update(main_event_loop=shared().loop, main_event_loop_pid=os.getpid())
        parent["task_context"] = None
        try:
            yield
        finally:
            parent.clear()
            parent.update(before)
