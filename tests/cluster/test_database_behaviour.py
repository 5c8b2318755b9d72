"""What SQLite and PostgreSQL do at their edges, and what a relay must make of it."""

import asyncio
import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from client import Relay, now
from client.carrier import Carrier
from client.chain import eventually
from client.cluster import Cluster
from client.encoding import canonical, kind
from client.postgres import PASSWORD, Database, unprivileged
from client.relay import odw_binary
from client.tls import certify
from cluster.test_database_tls import serve_tls

JOURNAL_LOCK = int.from_bytes(b"ODWJ")
LOCK_WAITERS = "pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"

# The first hit reaches the file, its sync fails, and the disk takes no more writes.
FAILING_DISK = """
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
static int doomed = -1, broken;
ssize_t pwrite64(int file, const void *bytes, size_t size, off64_t at) {
    if (broken) return errno = EROFS, -1;
    if (memmem(bytes, size, "MINE", 4)) doomed = file;
    return syscall(SYS_pwrite64, file, bytes, size, at);
}
int fsync(int file) {
    if (file == doomed) return broken = 1, errno = EIO, -1;
    return syscall(SYS_fsync, file);
}
"""


async def count(database, rows):
    return (await asyncio.to_thread(database.rows, f"SELECT count(*) FROM {rows}"))[0][0]


@contextlib.contextmanager
def holding_the_journal(database):
    command = [database.server.programs / "psql", "-XAtq", "-d", database.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as holder:
        holder.stdin.write(f"SELECT pg_advisory_lock({JOURNAL_LOCK});\n".encode())
        holder.stdout.readline()
        yield


async def answer_to(line, frame):
    """Empty if the socket closed instead."""
    with contextlib.suppress(ConnectionError):
        return await line.submit(frame)
    return {}


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="it preloads a C library")
async def test_a_hit_whose_sync_failed_is_not_both_refused_and_stored(tmp_path, monkeypatch):
    disk = tmp_path / "disk.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", disk], input=FAILING_DISK.encode(), check=True)
    monkeypatch.setenv("LD_PRELOAD", str(disk))
    async with Relay(tmp_path) as relay:
        monkeypatch.delenv("LD_PRELOAD")
        taker, maker, conv = await relay.pair()
        answer = await answer_to(taker, taker.frame(conv, "MINE", await maker.quote(conv)))
        assert answer.get("op") != "frame"
        await relay.restart()
        verbs = [kind(row) for row in await relay.transcript(conv, taker.key)]
        assert (answer.get("code"), verbs[-1]) != ("unavailable", "MINE")


async def test_a_commit_that_no_standby_has_is_not_acknowledged(postgres, tmp_path):
    database = postgres.create()
    database.run(f"ALTER DATABASE {database.name} SET client_min_messages = error")
    async with Relay(tmp_path, stores=("--journal", database.url)) as relay:
        taker, _, conv = await relay.pair()
        database.run("ALTER SYSTEM SET synchronous_standby_names = 'absent'; SELECT pg_reload_conf()")
        await asyncio.sleep(1)
        answer = asyncio.create_task(answer_to(taker, taker.frame(conv, "CHECKING", {})))
        while not answer.done():
            cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
            await asyncio.to_thread(database.run, cancel)
        assert answer.result().get("op") != "frame"


async def test_a_node_that_gives_up_on_the_lock_leaves_no_session_behind(database, cluster):
    await cluster.grow(1)
    with holding_the_journal(database):
        await eventually(lambda: count(database, LOCK_WAITERS))
        await asyncio.sleep(14)
        assert await count(database, LOCK_WAITERS) <= 1


async def test_a_node_that_freezes_amid_a_long_answer_loses_the_lock(database, cluster, tmp_path):
    async with Relay(tmp_path, stores=cluster.stores):
        pass
    database.run("INSERT INTO odw_journal.log SELECT n, 2, '', n, repeat('x', 8000) FROM generate_series(1, 5000) AS n")
    carried = []

    async def carry(from_node, to_node):
        """Stops reading from the server after its first megabyte."""
        from_server, to_server = await asyncio.open_connection(*database.server.address.split(":"))
        carried.extend([to_node, to_server])

        async def copy(reader, writer, left):
            while left > 0 and (data := await reader.read(1 << 16)):
                writer.write(data)
                left -= len(data)

        await asyncio.gather(copy(from_node, to_server, 1 << 30), copy(from_server, to_node, 1 << 20))

    wire = await asyncio.start_server(carry, "127.0.0.1", 0)
    url = database.at(f"127.0.0.1:{wire.sockets[0].getsockname()[1]}")
    start = asyncio.create_task(cluster.add("--journal", url, *cluster.stores[2:]))
    stuck = "pg_stat_activity WHERE wait_event = 'ClientWrite' AND datname = current_database()"
    try:
        await eventually(lambda: count(database, stuck))
        await asyncio.sleep(12)
        assert await count(database, stuck) == 0
    finally:
        start.cancel()
        await asyncio.gather(start, return_exceptions=True)
        for closable in wire, *carried:
            closable.close()


@pytest.mark.parametrize("store", ["--journal", "--record"])
async def test_a_database_that_cannot_hold_every_character_is_refused(postgres, tmp_path, store):
    postgres.admin.run("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    relay = Relay(tmp_path, stores=(store, Database(postgres, "latin").url))
    with contextlib.suppress(RuntimeError):
        async with relay:
            # A record that is refused counts as down, so the relay starts.
            if "must be UTF8" not in relay.log.read_text():
                taker, _, conv = await relay.pair()
                chat = canonical(taker.envelope(conv, "CHAT", {"text": "5 €"})).replace("\\u20ac", "€")
                await answer_to(taker, taker.key.wrap(chat))
                await asyncio.sleep(2)
    assert "must be UTF8" in relay.log.read_text(), relay.log.read_text()


async def test_a_server_that_ends_idle_sessions_fails_no_read(database, tmp_path):
    database.run(f"ALTER DATABASE {database.name} SET idle_session_timeout = '2s'")
    async with Relay(tmp_path, stores=("--journal", database.url)) as relay:
        taker, _, conv = await relay.pair()
        await relay.shipped()
        await relay.transcript(conv, taker.key)
        await asyncio.sleep(3)
        await relay.transcript(conv, taker.key)


async def test_the_first_read_after_a_restart_of_the_server_succeeds(postgres, tmp_path):
    async with Cluster(tmp_path, postgres.create().url) as cluster:
        (node,) = await cluster.grow(1)
        taker, _, conv = await node.pair()
        await node.shipped()
        await node.transcript(conv, taker.key)
        postgres.stop()
        postgres.start()
        await taker.closed()
        await asyncio.sleep(1)
        await node.shows("journal_up", 1)
        await cluster.whole()
        await node.transcript(conv, taker.key)


async def test_a_server_that_limits_statements_fails_no_backup(database, home, tmp_path):
    async with Relay(tmp_path, stores=("--journal", database.url)) as relay:
        await relay.pair()
    database.run("INSERT INTO odw_record.cdp_msg SELECT 'ff', n, repeat('x', 500) FROM generate_series(1, 200000) AS n")
    database.run(f"ALTER DATABASE {database.name} SET statement_timeout = '200ms'")
    run = await home.run("relay", "backup", tmp_path / "backup", *relay.storage)
    assert run.code == 0, run.err


async def test_a_silent_first_host_does_not_hide_the_second(database, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = database.at(f"127.0.0.1:{silent.getsockname()[1]}", database.server.address) + "?connect_timeout=2"
        async with Relay(tmp_path, stores=("--journal", url)) as relay:
            await relay.pair()


async def test_an_at_sign_in_a_parameter_is_not_the_end_of_the_login(database, tmp_path):
    address = database.server.address
    url = f"postgres://{address}/{database.name}?user=odw&password={PASSWORD}&application_name=a@{address}"
    async with Relay(tmp_path, stores=("--journal", url)) as relay:
        await relay.pair()


async def test_the_path_of_a_private_ca_is_percent_decoded(postgres, tmp_path):
    cert, key = certify(tmp_path, "server")
    url = f"{postgres.create().url}?sslrootcert={str(cert).replace('/', '%2F')}"
    serve_tls(postgres, cert, key)
    async with Relay(tmp_path, stores=("--journal", url)) as relay:
        await relay.pair()


async def test_a_backup_that_cannot_be_written_is_checked_and_restored(home, tmp_path):
    with tempfile.TemporaryDirectory() as name:
        folder, user = Path(name), unprivileged()
        async with Relay(tmp_path) as relay:
            await relay.pair()
            assert (await home.run("relay", "backup", folder / "backup", *relay.storage)).code == 0
        for path in [folder, *folder.rglob("*")]:
            os.chown(path, user.get("user", -1), user.get("group", -1))
        subprocess.run(["chmod", "-R", "a-w", folder / "backup"], check=True)
        odw = shutil.copy(odw_binary(), folder)
        for args in ("check", "--data", "backup"), ("restore", "backup", "--data", "restored"):
            run = subprocess.run([odw, "relay", *args], cwd=folder, env=home.env, capture_output=True, **user)
            assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("has_backup", [True, False])
async def test_a_restore_is_dated_by_the_databases_clock(database, home, tmp_path, has_backup):
    database.loosen_clock()
    database.run("UPDATE shift SET ahead = '100 s'")
    async with Relay(tmp_path, stores=("--journal", database.url)) as relay:
        carrier = Carrier(relay, home)
        backup = await carrier.back_up()
        lost_at = now() + 100_000
        carrier.lose("journal", "record")
        await (carrier.restore(backup) if has_backup else relay.restart())
        assert (await relay.read("/status"))["restored_at"] > lost_at


async def test_the_live_database_is_not_checked_in_place_of_a_backup(database, home, tmp_path):
    async with Relay(tmp_path, stores=("--journal", database.url)) as relay:
        backup = await Carrier(relay, home).back_up()
        run = await home.run("relay", "check", "--data", backup, env={"ODW_RELAY_JOURNAL": database.url})
        assert run.code > 0 and "leave out --journal" in run.err
