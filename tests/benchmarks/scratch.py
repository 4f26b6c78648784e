"""Throwaway databases, which can be copied, so that every timed run starts from the same rows."""

import shutil
import sqlite3
import sys
import uuid
from contextlib import closing
from urllib.parse import quote

from django.db import connection

from tests.support import wait_until

SYNCHRONOUS_FULL = 2


class Scratch:
    def __init__(self, name):
        self.name = name
        self._connection = None

    def query(self, sql):
        self._connection = self._connection or self.connect()
        cursor = self._connection.execute(sql)
        return cursor.fetchall() if cursor.description else None

    def disconnect(self):
        if self._connection:
            self._connection.close()
            self._connection = None


class PostgreSQL(Scratch):
    django_overrides = {}

    def __init__(self, directory, original=None):
        super().__init__(f"bench_{uuid.uuid4().hex[:12]}")
        if original:
            original.disconnect()
        with connection.cursor() as cursor:
            template = original.name if original else "template0"
            cursor.execute(f"CREATE DATABASE {self.name} TEMPLATE {template}")

    @property
    def url(self):
        server = connection.settings_dict
        user, password, host = (quote(server[key], "") for key in ("USER", "PASSWORD", "HOST"))
        login = f"{user}:{password}" if password else user
        return f"postgresql://{login}@{host}:{server['PORT']}/{self.name}"

    def connect(self):
        return connection.Database.connect(self.url, autocommit=True, prepare_threshold=None)

    def analyze(self):
        """As autovacuum would. It leaves empty tables alone: their plans would be full scans."""
        filled = "SELECT relid::regclass::text FROM pg_stat_user_tables"
        for (table,) in self.query(f"{filled} WHERE pg_relation_size(relid) > 0"):
            self.query(f"ANALYZE {table}")

    def rows_read(self, table):
        """Ever, by any scan. A connection hands in its counts as it ends, so this awaits that."""
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        wait_until(lambda: not self.query(f"SELECT 1 FROM pg_stat_activity WHERE {others}"))
        counts = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables"
        return self.query(f"{counts} WHERE relname = '{table}'")[0][0]

    def describe(self):
        names = ["server_version", "fsync", "synchronous_commit", "autovacuum", "shared_buffers"]
        facts = {name: self.query(f"SHOW {name}")[0][0] for name in names}
        if "off" in (facts["fsync"], facts["synchronous_commit"]):
            sys.exit("Commits are not durable here. Turn on fsync and synchronous_commit.")
        return facts

    def drop(self):
        self.disconnect()
        with connection.cursor() as cursor:
            cursor.execute(f"DROP DATABASE IF EXISTS {self.name} WITH (FORCE)")


class SQLite(Scratch):
    """In WAL mode, which the file remembers, and with SQLite's default of `synchronous=FULL`."""

    # The tests' own settings have NORMAL, under which a commit does not wait for the disk.
    django_overrides = {"OPTIONS": {"transaction_mode": "IMMEDIATE", "timeout": 20}}

    def __init__(self, directory, original=None):
        self._folder = directory / uuid.uuid4().hex
        self._folder.mkdir()
        super().__init__(str(self._folder / "bench.sqlite3"))
        with closing(self.connect()) as own:
            if original:
                with closing(original.connect()) as source:
                    source.backup(own)
            own.execute("PRAGMA journal_mode=WAL")

    @property
    def url(self):
        return f"sqlite:///{self.name}"

    def connect(self):
        return sqlite3.connect(self.name, timeout=20, isolation_level=None)

    def analyze(self):
        """Nothing gathers statistics on SQLite by itself."""

    def describe(self):
        if self.query("PRAGMA synchronous") != [(SYNCHRONOUS_FULL,)]:
            sys.exit(
                "This build of SQLite does not default to synchronous=FULL. Use one that does."
            )
        mode = self.query("PRAGMA journal_mode")[0][0]
        return {"version": sqlite3.sqlite_version, "journal_mode": mode, "synchronous": "full"}

    def drop(self):
        self.disconnect()
        shutil.rmtree(self._folder, ignore_errors=True)


KINDS = {"postgresql": PostgreSQL, "sqlite": SQLite}
