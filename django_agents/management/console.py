"""Sends a worker's log to the console, unless the project already logs it."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from django_agents.core.logs import is_batched, logger

LEVELS = [logging.WARNING, logging.INFO, logging.DEBUG, logging.DEBUG]  # By --verbosity.


class Console(logging.Handler):
    """Writes the lines of one group commit together, since each write lets go of the GIL."""

    def __init__(self, stream: Any) -> None:
        super().__init__()
        self._stream = stream
        self._lines: deque[str] = deque()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._lines.append(self.format(record) + "\n")
        except Exception:
            self.handleError(record)
        if not is_batched.get():
            self.flush()

    def flush(self) -> None:
        with self.lock or nullcontext(), suppress(OSError, ValueError):  # It may be closed.
            if text := "".join([self._lines.popleft() for _ in range(len(self._lines))]):
                self._stream.write(encodable(text, self._stream))
                self._stream.flush()


def encodable(text: str, stream: Any) -> str:
    """Escape what the stream cannot take. On Windows, one that is redirected is not UTF-8."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


@contextmanager
def logging_to(stream: Any, verbosity: int, *, names_process: bool) -> Iterator[None]:
    """The project's LOGGING for the app's own logger takes precedence."""
    level, was_disabled = logger.level, logger.disabled
    handler = Console(stream)
    process = "[%(process)d] " if names_process else ""
    handler.setFormatter(logging.Formatter(f"%(asctime)s %(levelname)-7s {process}%(message)s"))
    if not any(map(_keeps_a_log, _handlers(logger))):
        logger.addHandler(handler)
    # A root logger is usually at WARNING, which would hide every outcome but a failure.
    if level == logging.NOTSET or verbosity != 1:
        logger.setLevel(LEVELS[verbosity])
    logger.disabled = False  # By `disable_existing_loggers`, if the settings import the app.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.disabled = was_disabled


def _handlers(start: logging.Logger) -> list[logging.Handler]:
    inherited = _handlers(start.parent) if start.propagate and start.parent else []
    return start.handlers + inherited


def _keeps_a_log(handler: logging.Handler) -> bool:
    """False for a handler that only alerts, such as `mail_admins`."""
    return isinstance(handler, logging.StreamHandler) or handler.level <= logging.INFO
