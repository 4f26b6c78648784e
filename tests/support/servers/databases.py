"""None of these waits for the disk. What they commit outlives their own crash, as the kernel
has it; it would not outlive the machine's.
"""

import shutil
import signal
import subprocess
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from tests.support.servers.base import HOST, Server, ServerError

DATABASE_NAME = "agents"


class Database(Server):
    """Has one empty database. Other keyword arguments are the server's own settings."""

    engine = user = driver_name = ""
    options = {}
    defaults = {}

    def __init__(self, *, disk=None, **settings):
        super().__init__(disk=disk)
        self.settings = self.defaults | settings

    @property
    def django_database(self):
        """An entry for `DATABASES`."""
        return {
            "ENGINE": f"django.db.backends.{self.engine}",
            "NAME": DATABASE_NAME,
            "HOST": HOST,
            "PORT": str(self.port),
            "USER": self.user,
            "PASSWORD": "",
            "OPTIONS": dict(self.options),
        }

    @property
    def driver(self):
        return import_module(self.driver_name)

    def connect(self, name=DATABASE_NAME):
        """A connection of the bare driver, in autocommit."""
        raise NotImplementedError

    def query(self, sql, parameters=None, *, name=DATABASE_NAME):
        """Run one statement on a new connection, and return its rows."""
        with closing(self.connect(name)) as connection, connection.cursor() as cursor:
            cursor.execute(sql, parameters)
            return list(cursor.fetchall()) if cursor.description else []

    def answers(self):
        try:
            self.query("SELECT 1")
        except self.driver.OperationalError:
            return False
        return True


class SpeaksPostgreSQL(Database):
    engine, user = "postgresql", "postgres"
    driver_name = "psycopg" if find_spec("psycopg") else "psycopg2"

    def connect(self, name=DATABASE_NAME):
        connection = self.driver.connect(host=HOST, port=self.port, user=self.user, dbname=name)
        connection.autocommit = True
        return connection


class PostgreSQL(SpeaksPostgreSQL):
    package = "postgresql"
    stop_signal = signal.SIGINT  # "fast": clients are cut off, and there is a checkpoint
    crash_signal = signal.SIGQUIT  # "immediate": unlike SIGKILL, it takes the backends along
    defaults = {"fsync": "off", "shared_buffers": "32MB", "timezone": "UTC"}

    def program(self, name):
        versions = Path("/usr/lib/postgresql").glob("*/bin")
        newest_first = sorted(versions, key=lambda path: -float(path.parent.name))
        return super().program(name, *newest_first)

    def prepare(self):
        self.run(
            *(self.program("initdb"), "--pgdata=data", f"--username={self.user}", "--auth=trust"),
            *("--encoding=UTF8", "--locale=C", "--no-sync", "--wal-segsize=1"),
        )

    def command(self):
        address = {"listen_addresses": HOST, "port": self.port, "unix_socket_directories": ""}
        options = [f"--{name}={value}" for name, value in (address | self.settings).items()]
        return [self.program("postgres"), "-D", "data", *options]

    def answers(self):
        try:
            known = self.query("SELECT datname FROM pg_database", name="postgres")
        except self.driver.OperationalError:
            return False
        if (DATABASE_NAME,) not in known:
            self.query(f"CREATE DATABASE {DATABASE_NAME}", name="postgres")
        return True


class PgBouncer(SpeaksPostgreSQL):
    """Pools by transaction, in front of a `PostgreSQL` or of any entry of `DATABASES`."""

    package = "pgbouncer"
    defaults = {"pool_mode": "transaction", "default_pool_size": 5, "server_login_retry": 1}

    def __init__(self, behind, **settings):
        super().__init__(**settings)
        self.behind = getattr(behind, "django_database", behind)

    def prepare(self):
        names = {"host": "HOST", "port": "PORT", "dbname": "NAME", "user": "USER"}
        if self.behind["PASSWORD"]:
            names["password"] = "PASSWORD"
        target = " ".join(f"{name}='{self.behind[key]}'" for name, key in names.items())
        address = {"listen_addr": HOST, "listen_port": self.port, "unix_socket_dir": ""}
        settings = address | {"auth_type": "any"} | self.settings
        lines = ["[databases]", f"{DATABASE_NAME} = {target}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        path = self.directory / "pgbouncer.ini"
        path.write_text("\n".join(lines) + "\n")
        self.hand_over(path)

    def command(self):
        return [self.program("pgbouncer"), "pgbouncer.ini"]


class MariaDB(Database):
    package = "mariadb-server"
    engine, user, driver_name = "mysql", "root", "MySQLdb"
    options = {"charset": "utf8mb4"}
    defaults = {
        "character_set_server": "utf8mb4",
        "debug_no_sync": "ON",
        "innodb_buffer_pool_size": "64M",
        "innodb_flush_log_at_trx_commit": 2,
        "innodb_flush_method": "nosync",
        "innodb_log_file_size": "16M",
    }

    def prepare(self):
        self.run(
            *(self.program("mariadb-install-db"), *self._options()),
            *("--skip-test-db", "--auth-root-authentication-method=normal"),
        )

    def command(self):
        return [self.program("mariadbd"), *self._options(), *self._address()]

    def connect(self, name=DATABASE_NAME):
        return self.driver.connect(
            host=HOST, port=self.port, user=self.user, database=name, autocommit=True
        )

    def answers(self):
        try:
            known = self.query("SHOW DATABASES", name="mysql")
        except self.driver.OperationalError:
            return False
        if (DATABASE_NAME,) not in known:
            self.query(f"CREATE DATABASE {DATABASE_NAME}", name="mysql")
        return True

    def _options(self):
        # Each server deletes whatever temporary tables it finds as it starts, so share none.
        places = {"datadir": self.directory / "data", "tmpdir": self.directory}
        options = [f"--{name}={value}" for name, value in (places | self.settings).items()]
        return ["--no-defaults", *options]

    def _address(self):
        return [f"--bind-address={HOST}", f"--port={self.port}", "--socket=socket"]


class MySQL(MariaDB):
    """Version 8.4, which Debian lacks. It is installed from conda-forge, beside its data."""

    package = "mysql-server"
    defaults = {
        "character_set_server": "utf8mb4",
        "innodb_buffer_pool_size": "64M",
        "innodb_flush_log_at_trx_commit": 2,
        "innodb_flush_method": "nosync",
        "innodb_redo_log_capacity": "16M",
        "performance_schema": "OFF",
    }

    def prepare(self):
        if not shutil.which("micromamba"):
            raise ServerError(
                "This test installs MySQL from conda-forge, and needs `micromamba` on PATH."
            )
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", self.directory / "conda"]
        only_conda_forge = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run([*create, *only_conda_forge, "mysql-server=8.4"], check=True)
        self.run("conda/bin/mysqld", *self._options(), "--initialize-insecure")

    def command(self):
        return ["conda/bin/mysqld", *self._options(), *self._address(), "--mysqlx=OFF"]


# By Django's `connection.vendor`, which is also the value of TEST_DATABASE.
DATABASE_SERVERS = {"postgresql": PostgreSQL, "mysql": MariaDB}
