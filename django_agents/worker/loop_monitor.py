"""Notices async code that blocks the event loop, and names it in the log."""

import asyncio
import sys
import time
import traceback
from types import FrameType

from django_agents.core import logs
from django_agents.core.logs import logger
from django_agents.core.names import printable
from django_agents.execution import loop
from django_agents.execution.context import Execution

BLOCKED_SECONDS = 0.5
# Seen on this many looks in a row, so that a freeze of the whole process blames nobody.
BLOCKED_LOOKS = 4
REPEAT_SECONDS = 60
FRAMES_SHOWN = 8


class LoopMonitor:
    def __init__(self) -> None:
        self.culprit: Execution | None = None
        self._handle: asyncio.Handle | None = None
        self._since = 0.0
        self._looks = 0
        self._is_named = False
        self._named_at: dict[str, float] = {}

    def look(self) -> float:
        """Returns for how long the loop has been blocked, or 0."""
        frame = sys._current_frames().get(loop.shared().thread.ident or 0)
        handle = _running_handle(frame)
        if handle is None or handle is not self._handle:
            self._handle, self._since, self._looks = handle, time.monotonic(), 0
            self.culprit, self._is_named = None, False
        self._looks += 1
        seconds = time.monotonic() - self._since
        if handle is None or self._looks < BLOCKED_LOOKS or seconds < BLOCKED_SECONDS:
            return 0
        if not self._is_named:
            self._is_named = True
            self.culprit = handle._context.get(logs.execution)  # type: ignore[attr-defined]
            self._name(frame)
        return seconds

    def _name(self, frame: FrameType | None) -> None:
        work = None if self.culprit is None else self.culprit.work
        name = printable(f"The {work().kind} {work().name}") if work else "A background task"
        if time.monotonic() - self._named_at.get(name, -REPEAT_SECONDS) < REPEAT_SECONDS:
            return
        self._named_at[name] = time.monotonic()
        with logs.about(work):
            logger.warning(
                "%s is blocking the event loop, and with it all async work of this process. "
                "Await the slow call, pass it to asyncio.to_thread, or use a plain def.\n%s",
                name,
                "".join(traceback.format_stack(frame, FRAMES_SHOWN)).rstrip(),
            )


def _running_handle(frame: FrameType | None) -> asyncio.Handle | None:
    while frame is not None:
        if frame.f_code is asyncio.Handle._run.__code__:
            handle: asyncio.Handle = frame.f_locals["self"]
            return handle
        frame = frame.f_back
    return None
