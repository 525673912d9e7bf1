"""A real Redis and a real PostgreSQL on loopback, each in a temporary folder.

`redis_server` and `postgres_server` last for the whole run. `fleet` gives the two settings, for stores that hold
nothing, and `new_fleet` the same for a database without tables.
A test that kills or pauses a server leaves it to the next `fleet` or `redis_url` to bring back.
"""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from functools import cached_property
from itertools import count
from pathlib import Path

import psutil
import psycopg
import pytest
import redis

from swarmgate.storage.records import Records, postgres
from tests.support.outside import missing, program
from tests.support.ports import free_port

PASSWORD = "not-to-be-shown"


class _Server:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="swarmgate-"))  # pytest's own folders are closed to other users
        self.port, self.process, self.options = free_port(), None, {}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        """Start, or start again with the same port and data, and wait for an answer."""
        log = self.folder / "log"
        if self.process is None:
            with log.open("a") as out:
                self.process = subprocess.Popen(self.command(), cwd=self.folder, stdout=out, stderr=out, **self.options)
        self.resume()
        gives_up = time.monotonic() + 60
        while not self.answers():
            assert self.process.poll() is None and time.monotonic() < gives_up, log.read_text()
            time.sleep(0.02)

    def _signal(self, number):
        parent = psutil.Process(self.process.pid)
        parent.suspend()  # so that it starts no more children
        children = parent.children(recursive=True)
        for each in (*children, parent):
            with suppress(psutil.NoSuchProcess):
                each.send_signal(number)
        return children

    def pause(self):
        self._signal(signal.SIGSTOP)

    def resume(self):
        self._signal(signal.SIGCONT)

    def kill(self):
        """kill -9."""
        if self.process:
            children = self._signal(signal.SIGKILL)
            self.process.wait()
            self.process = None
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    while child.status() != psutil.STATUS_ZOMBIE:
                        time.sleep(0.005)

    def stop(self):
        self.kill()


class RedisServer(_Server):
    def __init__(self, appendfsync="always"):
        self.program = shutil.which("valkey-server") or program("redis-server")
        super().__init__()
        self.appendfsync = appendfsync
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, retry=None, socket_timeout=10)

    def command(self):
        settings = {"bind": "127.0.0.1", "port": self.port, "requirepass": PASSWORD, "save": ""}
        settings |= {"appendonly": "yes", "appendfsync": self.appendfsync}
        return [self.program, *(word for name, value in settings.items() for word in (f"--{name}", str(value)))]

    def answers(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()
        return False

    def empty(self):
        self.client.flushall()


class PostgresServer(_Server):
    def __init__(self, fsync="on"):
        self.fsync = fsync
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        self.programs = Path(found or missing("PostgreSQL is not installed")).resolve().parent
        super().__init__()
        self.url = f"postgresql://swarmgate:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self._names = count(1)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            user = pwd.getpwnam("nobody")
            os.chown(self.folder, user.pw_uid, user.pw_gid)
            self.options = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        options = ("-Ddata", "-Uswarmgate", "--pwfile=password", "--auth=password", "-EUTF8", "--no-locale", "-N")
        subprocess.run(
            [self.programs / "initdb", *options], cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self.options
        )

    def command(self):
        settings = ("-cunix_socket_directories=", f"-cfsync={self.fsync}")
        return [self.programs / "postgres", "-Ddata", "-h127.0.0.1", f"-p{self.port}", *settings]

    def answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url, connect_timeout=5):
            return True
        return False

    def stop(self):
        """An immediate shutdown, which unlike `kill` gives back its shared memory."""
        if self.process:
            self.resume()
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()
            self.process = None

    def new_database(self, template="template1"):
        """Its URL. Copying files ends in a checkpoint, which leaves a restart little to replay."""
        name = f"test_{next(self._names)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY FILE_COPY")
        return f"{self.url.rpartition('/')[0]}/{name}"

    @cached_property
    def migrated(self):
        """The name of a template with every table."""
        with closing(Records(postgres.engine_for(url := self.new_database(), 60), "template")) as records:
            records.migrate()
        return url.rpartition("/")[2]


@pytest.fixture(scope="session")
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer(fsync="off") as server:  # else a restart first syncs each file of every test's database
        yield server


@pytest.fixture
def redis_url(redis_server):
    redis_server.start()
    redis_server.empty()
    return redis_server.url


@pytest.fixture
def database_url(postgres_server):
    postgres_server.start()
    return postgres_server.new_database(postgres_server.migrated)


@pytest.fixture
def fleet(redis_url, database_url):
    return {"redis": redis_url, "database": database_url}


@pytest.fixture
def new_fleet(redis_url, postgres_server):
    postgres_server.start()
    return {"redis": redis_url, "database": postgres_server.new_database()}


@pytest.fixture(params=["embedded", "fleet"])
def stores(request):
    """The settings of each mode in turn."""
    return request.getfixturevalue("fleet") if request.param == "fleet" else {}
