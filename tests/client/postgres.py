"""A PostgreSQL server of the test's own, on loopback, with its files in a temporary folder."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import pytest

from .process import free_address
from .waiting import PATIENCE_S, POLL_S

HOW_TO_GET = "PostgreSQL was not found: run `apt-get install postgresql`, or put its `initdb` on the PATH"
PASSWORD = "correct-horse-battery"

# Tests kill processes and never the machine, so nothing that was written is lost without fsync.
SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",
    "shared_buffers": "32MB",
    "dynamic_shared_memory_type": "mmap",
}


def programs() -> Path | None:
    """The folder of the server on the PATH, or else of the newest of Debian's, which are not on it."""
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    found = shutil.which("initdb") or max(debian, key=lambda path: float(path.parts[-3]), default=None)
    return Path(found).resolve().parent if found else None


def go_without(how_to_get: str) -> NoReturn:
    """Leaves out a test whose program is missing. Under CI that is a failure."""
    if os.environ.get("CI") == "true":
        pytest.fail(how_to_get)
    pytest.skip(how_to_get)


def unprivileged() -> dict[str, Any]:
    """Options for `subprocess`, since PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    users = {user.pw_name: user for user in pwd.getpwall()}
    user = users.get("postgres") or users["nobody"]
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


class Postgres:
    """Keeps its port and its files across restarts. Its calls block, so under load use `asyncio.to_thread`."""

    def __init__(self, standby_of: Postgres | None = None) -> None:
        found = programs()
        assert found, HOW_TO_GET
        self.standby_of = standby_of
        self.programs, self.address, self.settings = found, free_address(), dict(SETTINGS)
        self.process: subprocess.Popen[bytes] | None = None
        self.admin, self._numbers = Database(self, "postgres"), itertools.count(1)

    def __enter__(self) -> Postgres:
        # The server's user cannot enter pytest's folders.
        self.folder = self._give(Path(tempfile.mkdtemp(prefix="odw-postgres-")))
        self.log = self.folder / "log"
        try:
            if self.standby_of:
                program, flags = "pg_basebackup", ["-R", "-c", "fast", "-d", self.standby_of.admin.url]
            else:
                login = ["-U", "odw", "-A", "password", "--pwfile", str(self.put("password", PASSWORD.encode()))]
                program, flags = "initdb", ["-E", "UTF8", "--no-locale", *login]
            command = [str(self.programs / program), "-D", "data", "--no-sync", *flags]
            made = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **unprivileged())
            assert made.returncode == 0, made.stderr
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._end(signal.SIGQUIT)
        shutil.rmtree(self.folder)

    def _give(self, path: Path) -> Path:
        if owner := unprivileged():
            os.chown(path, owner["user"], owner["group"])
        return path

    def put(self, name: str, content: bytes) -> Path:
        """Writes a file that only the server can read."""
        path = self.folder / name
        path.write_bytes(content)
        path.chmod(0o600)
        return self._give(path)

    def start(self, **settings: object) -> None:
        """Returns once it takes queries. `settings` last for later starts too."""
        self.settings |= {name: str(value) for name, value in settings.items()}
        flags = [f"--{name}={value}" for name, value in self.settings.items()]
        command = [str(self.programs / "postgres"), "-D", "data", "-p", self.address.split(":")[1], *flags]
        deadline = time.monotonic() + 3 * PATIENCE_S
        while time.monotonic() < deadline:
            # Just after a kill it exits, until the last of the old processes has gone.
            if not self.process or self.process.poll() is not None:
                with self.log.open("ab") as log:
                    self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **unprivileged())
            with contextlib.suppress(OSError):
                pid, *_, status = (self.folder / "data" / "postmaster.pid").read_text().split() or ["", ""]
                if (pid, status) == (str(self.process.pid), "ready"):
                    return
            time.sleep(POLL_S)
        raise RuntimeError(f"PostgreSQL did not start:\n{self.log.read_text()}")

    def _signal_all(self, number: signal.Signals) -> None:
        """Each child has a process group of its own. The server is stopped first, so that it makes no more."""
        if not self.process or self.process.poll() is not None:
            return
        pid = self.process.pid
        os.kill(pid, signal.SIGSTOP)
        while (state := Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]) not in "TZ":
            time.sleep(POLL_S / 10)
        for stat in Path("/proc").glob("[0-9]*/stat") if state == "T" else ():
            with contextlib.suppress(OSError):
                if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                    os.kill(int(stat.parent.name), number)
        os.kill(pid, number)

    def _end(self, number: signal.Signals) -> None:
        if self.process:
            self._signal_all(signal.SIGCONT)
            self.process.send_signal(number)
            self.process.wait(PATIENCE_S)

    def stop(self) -> None:
        """A fast shutdown: clients are cut off, and the files are left tidy."""
        self._end(signal.SIGINT)

    def kill(self) -> None:
        """SIGKILL for all of its processes, so that the next start recovers from the write-ahead log."""
        self._signal_all(signal.SIGKILL)
        if self.process:
            self.process.wait(PATIENCE_S)

    def pause(self) -> None:
        """Freezes it: connections stay open, and nothing answers."""
        self._signal_all(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal_all(signal.SIGCONT)

    def wait_for_standbys(self) -> None:
        """Returns once no commit is answered before a standby has it."""
        self.admin.run("ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf()")
        deadline = time.monotonic() + PATIENCE_S
        while not self.admin.rows("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"):
            assert time.monotonic() < deadline, "no standby became synchronous"
            time.sleep(POLL_S)

    def promote(self) -> None:
        """Makes a standby the primary, with no standby to wait for."""
        self.admin.run("ALTER SYSTEM RESET synchronous_standby_names; SELECT pg_reload_conf(), pg_promote()")

    def create(self) -> Database:
        """A new, empty database."""
        name = f"odw{next(self._numbers)}"
        self.admin.run(f"CREATE DATABASE {name}")
        return Database(self, name)

    @contextlib.contextmanager
    def database(self) -> Iterator[Database]:
        """A new, empty database, which is dropped afterwards."""
        made = self.create()
        yield made
        self.admin.run(f"DROP DATABASE {made.name} WITH (FORCE)")


class Database:
    def __init__(self, server: Postgres, name: str) -> None:
        self.server, self.name = server, name
        self.url = f"postgres://odw:{PASSWORD}@{server.address}/{name}"

    def at(self, *addresses: str) -> str:
        """Its URL, with these hosts."""
        return self.url.replace(self.server.address, ",".join(addresses))

    def run(self, statement: str) -> str:
        """Runs SQL behind the product's back. Its tables are in `odw_journal`, `odw_record` and `odw_market`."""
        return psql(self.url, statement)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return query(self.url, sql)

    def loosen_clock(self) -> None:
        """From now on its clock is ahead by what the table `shift` says."""
        self.run(
            """CREATE TABLE public.shift AS SELECT interval '0' AS ahead;
            ALTER FUNCTION pg_catalog.clock_timestamp RENAME TO true_time;
            CREATE FUNCTION pg_catalog.clock_timestamp() RETURNS timestamptz LANGUAGE sql
                AS 'SELECT true_time() + ahead FROM public.shift'"""
        )

    def cut_off_leader(self) -> None:
        """Ends the session by which the oldest node shows that it is alive."""
        alive = "pg_locks JOIN pg_database ON database = oid WHERE objsubid = 2 AND datname = current_database()"
        self.run(f"SELECT pg_terminate_backend((SELECT pid FROM {alive} ORDER BY objid LIMIT 1), 20000)")


def psql(url: str, statements: str) -> str:
    command = [f"{programs()}/psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-d", url]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    ran = subprocess.run(command, input=statements, capture_output=True, text=True, env=env, timeout=PATIENCE_S)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def query(url: str, sql: str, schema: str = "public") -> list[tuple[Any, ...]]:
    lines = psql(url, f"SET search_path = {schema}; SELECT row_to_json(found) FROM ({sql}) AS found").split("\n")
    return [json.loads(line, object_pairs_hook=lambda row: tuple(v for _, v in row)) for line in lines if line]
