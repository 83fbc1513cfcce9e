"""Real database servers, as processes of the test run's own."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.servers import free_port
from tests.support.waiting import PATIENCE, wait_until

_numbers = itertools.count()


def _program(name, product):
    """Debian keeps them off a user's PATH."""
    path = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"], "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(path)) or pytest.skip(f"needs {product}")


class _Server:
    """It keeps its port and its folder across restarts."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # they refuse to run as root
        self._process = None

    def __enter__(self):
        self._temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self._temporary.name)
        if self._user:
            shutil.chown(self.folder, self._user)
        self._command = self.prepare()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._temporary.cleanup()

    def start(self):
        log = self.folder / "log"
        with log.open("wb") as file:
            self._process = subprocess.Popen(
                self._command, cwd=self.folder, user=self._user, stdout=file, stderr=file
            )
        wait_until(lambda: self._process.poll() is not None or self.ready in log.read_text(), 120)
        assert self._process.poll() is None, log.read_text()

    def stop(self):
        self._process.send_signal(self.stop_signal)
        self._process.wait(2 * PATIENCE)

    def restart(self):
        self.stop()
        self.start()

    def crash(self):
        children = psutil.Process(self._process.pid).children()
        self._process.send_signal(self.crash_signal)
        self._process.wait(PATIENCE)
        psutil.wait_procs(children, PATIENCE)

    def _run(self, *command):
        return subprocess.check_output(
            command, cwd=self.folder, user=self._user, timeout=120, stderr=subprocess.STDOUT
        )


class Postgres(_Server):
    ready = "ready to accept connections"
    stop_signal, crash_signal = signal.SIGINT, signal.SIGQUIT

    def __init__(self, *, durable=False):
        super().__init__()
        self._durable = durable

    def prepare(self):
        initdb = _program("initdb", "PostgreSQL")
        self._run(initdb, "--no-sync", "--auth=trust", "--username=shop", "-E", "UTF8", "data")
        options = ["-p", str(self.port), "-h", "127.0.0.1", "-k", "", *["-F"] * (not self._durable)]
        return [_program("postgres", "PostgreSQL"), "-D", "data", *options]

    def sql(self, statement):
        url = f"postgresql://shop@127.0.0.1:{self.port}/postgres"
        return self._run(_program("psql", "PostgreSQL"), "-XAtc", statement, url).decode()

    def clients(self):
        """Of the database `postgres`."""
        own = "backend_type = 'client backend' and datname = 'postgres'"
        return int(self.sql(f"select count(*) - 1 from pg_stat_activity where {own}"))

    def new_database(self):
        name = f"shop{next(_numbers)}"
        self.sql(f"create database {name}")
        return f"postgresql+psycopg://shop@127.0.0.1:{self.port}/{name}"


class PgBouncer(_Server):
    """In transaction mode."""

    ready = "process up"

    def __init__(self, postgres):
        super().__init__()
        self._postgres = postgres

    def prepare(self):
        (self.folder / "settings.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._postgres.port} user=shop\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = any\npool_mode = transaction\n"
            "default_pool_size = 3\nserver_round_robin = 1\nserver_login_retry = 1\n"
        )
        return [_program("pgbouncer", "PgBouncer"), "settings.ini"]

    def new_database(self):
        return self._postgres.new_database().replace(f":{self._postgres.port}/", f":{self.port}/")


class MariaDb(_Server):
    ready = "ready for connections"
    crash_signal = signal.SIGKILL

    def prepare(self):
        server, data = _program("mariadbd", "MariaDB"), self.folder / "data"
        options = ["--no-defaults", f"--datadir={data}", "--innodb-log-file-size=16M"]
        self._run("mkdir", data)  # with no grant tables, it needs nothing else
        return [
            *(server, *options, "--skip-grant-tables", "--bind-address=127.0.0.1"),
            *(f"--port={self.port}", f"--socket={self.folder}/socket", f"--tmpdir={self.folder}"),
        ]

    def new_database(self):
        name, client = f"shop{next(_numbers)}", _program("mariadb", "MariaDB")
        self._run(client, "--no-defaults", "-S", "socket", "-e", f"create database {name}")
        return f"mysql+pymysql://shop@127.0.0.1:{self.port}/{name}"


@pytest.fixture(scope="session")
def postgres_server():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer_server(postgres_server):
    with PgBouncer(postgres_server) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb_server():
    with MariaDb() as server:
        yield server


@pytest.fixture
def database_url(request, tmp_path, needs):
    """Of an empty SQLite database, or of the kind that the test is indirectly parametrized with."""
    if (kind := getattr(request, "param", "sqlite")) == "sqlite":
        return f"sqlite:///{tmp_path}/shop.sqlite3"
    needs("pymysql" if kind == "mariadb" else "psycopg")
    return request.getfixturevalue(f"{kind}_server").new_database()


def on(*kinds):
    return pytest.mark.parametrize("database_url", kinds, indirect=True)
