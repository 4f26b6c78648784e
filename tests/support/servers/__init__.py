"""Real servers that a test may stop, crash and fill up, because they are its own.

    with PostgreSQL() as server:
        workers.start(database=server.django_database)
        server.restart(crash=True)

Each listens on a spare loopback port, and keeps its files in a temporary directory.
"""

from tests.support.servers.base import ServerError
from tests.support.servers.databases import DATABASE_SERVERS, MariaDB, MySQL, PgBouncer, PostgreSQL
from tests.support.servers.redis import Redis

__all__ = [
    "DATABASE_SERVERS",
    "MariaDB",
    "MySQL",
    "PgBouncer",
    "PostgreSQL",
    "Redis",
    "ServerError",
]
