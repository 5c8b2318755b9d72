"""PostgreSQL behind PgBouncer."""

import contextlib
import os
import shutil
import socket
import subprocess

import pytest
from client import Relay, deal, eventually
from client.cluster import Cluster
from client.postgres import PASSWORD, go_without, unprivileged
from client.process import free_address


@pytest.fixture
async def pooled(postgres, mode):
    """The URL of a new database, through a pooler in this mode."""
    program = shutil.which("pgbouncer", path=os.environ["PATH"] + ":/usr/sbin")
    if not program:
        go_without("run `apt-get install pgbouncer`")
    address = free_address()
    host, port = address.split(":")
    users = postgres.put("users", f'"odw" "{PASSWORD}"'.encode())
    settings = f"""[databases]
* = host={host} port={postgres.address.split(":")[1]}
[pgbouncer]
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = plain
auth_file = {users}
pool_mode = {mode}
"""

    async def is_up():
        with contextlib.suppress(ConnectionError), socket.create_connection((host, port)):
            return True

    with subprocess.Popen([program, "-q", postgres.put("pooler.ini", settings.encode())], **unprivileged()) as pooler:
        try:
            await eventually(is_up)
            yield postgres.create().at(address)
        finally:
            pooler.kill()


@pytest.mark.parametrize("mode", ["session"])
async def test_nodes_deal_through_a_pooler_that_keeps_sessions_apart(pooled, tmp_path):
    async with Cluster(tmp_path, pooled) as cluster:
        nodes = await cluster.grow(2)
        taker, maker = [await node.desk() for node in nodes]
        await nodes[0].restart(taker)
        await deal(taker, maker, conv := await taker.talk_to(maker))
        await nodes[1].shipped()
        assert len(await nodes[1].transcript(conv, taker.key)) == 6


@pytest.mark.parametrize("mode", ["transaction"])
async def test_a_pooler_that_shares_sessions_is_refused_by_name(pooled, tmp_path):
    assert "a pooler shares its sessions" in Relay(tmp_path, stores=("--journal", pooled)).refuses_to_start()
