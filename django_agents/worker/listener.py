"""Listens for PostgreSQL's NOTIFY, so that new work need not wait for a poll."""

import math
import secrets
import time
from collections.abc import Callable
from contextlib import closing

from django_agents.core.conf import conf
from django_agents.core.logs import logger
from django_agents.database import watchdog
from django_agents.database.dialects import PostgreSQL
from django_agents.database.routing import connection
from django_agents.worker.service import Service

# A connection that died in silence shows it only when something is sent.
PING_SECONDS = 30
# How long a test notification gets to pass a pooler, and how long a failure is believed.
PROBE_SECONDS = 2
DEAF_SECONDS = 600


class Listener(Service):
    """Calls `on_news` when notifications come, and whenever some may have been missed."""

    # Shared, since a web process starts a listener whenever it gets a first client.
    _found_deaf_at = -math.inf

    def __init__(self, channel: str, on_news: Callable[[], None]) -> None:
        super().__init__(f"listener-{channel}")
        self._channel = channel
        self._on_news = on_news

    def serve(self) -> None:
        dialect = PostgreSQL(connection())
        try:
            if self._is_deaf(dialect):
                self.rest(DEAF_SECONDS)
                return
            with dialect.listening(self._channel) as raw:
                watchdog.keep_alive(raw, conf.worker_timeout.total_seconds())
                self.recovered()
                self._on_news()
                pinged_at = time.monotonic()
                while not self.is_stopped:
                    if dialect.is_notified(raw, timeout=0.5):
                        self._on_news()
                    if time.monotonic() - pinged_at > PING_SECONDS:
                        pinged_at = time.monotonic()
                        dialect.tell(raw, f"LISTEN {self._channel}")
        except dialect.driver.Error as error:
            self.back_off(error)

    @classmethod
    def _is_deaf(cls, dialect: PostgreSQL) -> bool:
        """Under transaction pooling, LISTEN would send our notifications to other clients."""
        if time.monotonic() - cls._found_deaf_at < DEAF_SECONDS:
            return True
        if _notify_arrives(dialect):
            return False
        if cls._found_deaf_at == -math.inf:
            logger.warning(
                "NOTIFY does not reach this process, as happens behind a pooler in transaction "
                "mode. All still works, but news waits for the next poll. For less delay, lower "
                "POLL_INTERVAL, or connect directly or in session mode."
            )
        cls._found_deaf_at = time.monotonic()
        return True


def _notify_arrives(dialect: PostgreSQL) -> bool:
    with closing(dialect.open_unmanaged()) as sender:
        sender.autocommit = True
        cursor = dialect.tell(sender, "SELECT pg_backend_pid()")
        # A pooler greets its clients with a process id of its own making.
        if cursor.fetchone()[0] == sender.info.backend_pid:
            return True
        channel = f"django_agents_probe_{secrets.token_hex(8)}"
        with dialect.listening(channel) as receiver:
            dialect.tell(sender, f"NOTIFY {channel}")
            return dialect.is_notified(receiver, PROBE_SECONDS)
