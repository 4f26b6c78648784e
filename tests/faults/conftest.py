import shutil
from contextlib import closing

import pytest
from django.core.management import call_command
from django.db import connection

from tests.chaos.proxy import Proxy
from tests.faults.databases import joined
from tests.faults.disks import Disk
from tests.support.servers import DATABASE_SERVERS
from tests.support.workers import Workers


@pytest.fixture(scope="session")
def disk():
    with Disk() as disk:
        yield disk


class SQLiteFile:
    """Stands where the other databases have a server."""

    def __init__(self, disk):
        self.directory = disk / "sqlite"
        self.django_database = {"NAME": str(self.directory / "agents.sqlite3")}

    def __enter__(self):
        self.directory.mkdir()
        return self

    def __exit__(self, *error):
        shutil.rmtree(self.directory)

    def start(self):
        pass

    def restart(self, crash=False):
        pass


@pytest.fixture(scope="session")
def migrated_server(disk, django_db_blocker):
    with DATABASE_SERVERS.get(connection.vendor, SQLiteFile)(disk=disk.path) as server:
        with django_db_blocker.unblock(), joined(server.django_database):
            call_command("migrate", verbosity=0)
        yield server


@pytest.fixture
def server(migrated_server, django_db_blocker, processes):
    """A server on `disk` that the test may stop. It holds the test's database, which is empty."""
    migrated_server.start()
    with django_db_blocker.unblock(), joined(migrated_server.django_database):
        call_command("flush", interactive=False, verbosity=0)
        yield migrated_server
        processes.kill_all()


@pytest.fixture
def proxy():
    """In front of the test's database."""
    with closing(Proxy(int(connection.settings_dict["PORT"]))) as proxy:
        yield proxy
        proxy.is_passable.set()


@pytest.fixture
def own_workers(server, processes):
    """Like `workers`, on `server`."""
    return Workers(processes)
