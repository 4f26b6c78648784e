"""Hears PostgreSQL's NOTIFY."""

import time
from collections.abc import Callable

from django_agents.database.dialects import PostgreSQL
from django_agents.database.routing import connection
from django_agents.engine.service import Service

# A connection that died in silence shows it only when something is sent.
PING_SECONDS = 30


class Listener(Service):
    """Calls `on_news` for each notification, and whenever some may have been missed."""

    def __init__(self, channel: str, on_news: Callable[[], None]) -> None:
        super().__init__(f"listener-{channel}")
        self._channel = channel
        self._on_news = on_news

    def serve(self) -> None:
        current = connection()
        try:
            with PostgreSQL(current).listening(self._channel) as raw:
                self.recovered()
                self._on_news()
                pinged_at = time.monotonic()
                while not self.is_dismissed:
                    for _ in raw.notifies(timeout=0.5):
                        self._on_news()
                    if time.monotonic() - pinged_at > PING_SECONDS:
                        pinged_at = time.monotonic()
                        raw.execute(f"LISTEN {self._channel}")
        except current.Database.Error as error:  # type: ignore[attr-defined]
            self.back_off(error)
