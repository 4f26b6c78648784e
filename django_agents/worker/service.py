"""The base of a worker's long-lived threads: waiting, backing off and reconnecting."""

import threading
import time
from abc import ABC, abstractmethod

from django_agents.core.conf import conf
from django_agents.core.failures import Failure
from django_agents.core.logs import logger
from django_agents.core.names import printable
from django_agents.core.untraced import untraced
from django_agents.database import watchdog
from django_agents.database.lifecycle import ThreadConnections
from django_agents.database.routing import connection
from django_agents.database.transactions import is_transient


class Service(threading.Thread, ABC):
    """If one ends before it is told to, the worker exits rather than limp on."""

    connections: ThreadConnections
    runs_users_code = is_capped = False
    # How long the database may leave it without an answer. None is no limit.
    reply_timeout: float | None = None

    def __init__(self, name: str) -> None:
        super().__init__(name=f"agents-{name}", daemon=True)
        self.is_stopped = False
        self._woken = threading.Event()
        self._backoff = 0.0
        self._complained_at = 0.0
        self._refused_since: float | None = None

    @abstractmethod
    def serve(self) -> None:
        """Do one round of work, or wait for some."""

    def run(self) -> None:
        self.connections = ThreadConnections(
            runs_users_code=self.runs_users_code, is_capped=self.is_capped
        )
        self._database = connection()
        try:
            self._expect_answers()
            while not self.is_stopped:
                if self.runs_users_code:
                    self.serve()
                else:
                    untraced(self.serve)
        except BaseException:
            logger.critical("The thread %s has died", self.name, exc_info=True)
        finally:
            watchdog.expect_nothing(self._database)
            self.connections.close()

    def stop(self) -> None:
        self.is_stopped = True
        self.wake()

    def wake(self) -> None:
        if not self._woken.is_set():
            self._woken.set()

    def rest(self, seconds: float | None) -> bool:
        """Sleep until woken. A `wake` since the last rest counts."""
        watchdog.expect_nothing(self._database)
        was_woken = self._woken.wait(seconds)
        self._expect_answers()
        if was_woken:
            self._woken.clear()
        return was_woken

    def back_off(self, error: Exception, longest: float = 1.0) -> None:
        """Wait out trouble with the database, and start afresh on a new connection."""
        if time.monotonic() - self._complained_at > 10:
            self._complained_at = time.monotonic()
            cause = printable(Failure.of(error).text)
            logger.warning("%s is waiting for the database: %s", self.name, cause)
        self.connections.close()
        self._backoff = min(max(self._backoff * 2, 0.01), longest)
        watchdog.expect_nothing(self._database)
        time.sleep(self._backoff)
        self._expect_answers()

    def back_off_or_raise(self, error: Exception, longest: float = 1.0) -> None:
        """Back off, unless an error that will not pass has lasted a worker timeout: raise that.

        A table or a grant may be missing, say. It is better to exit than to look healthy.
        """
        if is_transient(error):
            self._refused_since = None
        elif self._refused_since is None:
            self._refused_since = time.monotonic()
        elif time.monotonic() - self._refused_since > conf.worker_timeout.total_seconds():
            raise error
        self.back_off(error, longest)

    def recovered(self) -> None:
        self._backoff = 0.0
        self._refused_since = None

    def _expect_answers(self) -> None:
        if self.reply_timeout is not None:
            watchdog.expect_answers(self._database, self.reply_timeout)
