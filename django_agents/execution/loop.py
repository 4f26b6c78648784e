"""The event loop of a process. It lasts as long as the process, and so may clients made on it."""

import asyncio
import os
import sys
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import Any

from asgiref.sync import SyncToAsync

from django_agents.core import greenlets
from django_agents.core.logs import logger


class SharedLoop:
    """It runs on a thread of its own, except during `run_here`."""

    thread: threading.Thread

    def __init__(self) -> None:
        # The standard library's own, in which a blocking call can be found.
        if sys.platform == "win32":
            self.loop = asyncio.ProactorEventLoop()
        else:
            self.loop = asyncio.SelectorEventLoop()
        greenlets.keep_loops_apart()
        self._start()

    def run_here(self, coroutine: Coroutine[Any, Any, None], context: Context) -> None:
        self.loop.call_soon_threadsafe(self._leave_thread)
        self.thread.join()
        try:
            self.loop.run_until_complete(self.loop.create_task(coroutine, context=context))
        finally:
            self._start()

    def _start(self) -> None:
        self._is_wanted_elsewhere = False
        self.thread = threading.Thread(target=self._run, name="agents-loop", daemon=True)
        is_running = threading.Event()
        self.loop.call_soon(is_running.set)
        self.thread.start()
        is_running.wait()

    def _leave_thread(self) -> None:
        self._is_wanted_elsewhere = True
        self.loop.stop()

    def _run(self) -> None:
        asyncio.set_event_loop(self.loop)
        while not self._is_wanted_elsewhere:
            try:
                self.loop.run_forever()
            except (SystemExit, KeyboardInterrupt):
                logger.exception("A background task tried to exit. The event loop goes on")


_by_process: dict[int, SharedLoop] = {}
_lock = threading.Lock()


def shared() -> SharedLoop:
    if (pid := os.getpid()) not in _by_process:
        with _lock:
            if pid not in _by_process:
                _by_process[pid] = SharedLoop()
    return _by_process[pid]


@contextmanager
def for_async_to_sync() -> Iterator[None]:
    """In here, `async_to_sync` uses the shared loop, unless it was called from under another."""
    parent = vars(SyncToAsync.threadlocal)
    before = parent.copy()
    if before.get("main_event_loop_pid") == os.getpid() and before["main_event_loop"].is_running():
        yield
        return
    parent.update(main_event_loop=shared().loop, main_event_loop_pid=os.getpid(), task_context=None)
    try:
        yield
    finally:
        parent.clear()
        parent.update(before)
