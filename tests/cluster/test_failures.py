"""One thing fails at a chosen moment: a socket, a node, or a node's connection to the journal."""

import asyncio
import contextlib
import os
import signal
import subprocess

import pytest
from client import deal, eventually
from client.cluster import Cluster


@pytest.mark.parametrize("how", ["closed", "killed", "restarted", "frozen"])
async def test_a_quote_dies_with_its_socket_or_its_node(nodes, across, how):
    taker, maker, conv = across
    quote = await maker.quote(conv)
    await taker.drain()
    if how == "closed":
        await maker.close()
    elif how == "restarted":
        await nodes[0].restart()
    else:
        nodes[0].process.send_signal(signal.SIGKILL if how == "killed" else signal.SIGSTOP)
    assert (await taker.next("sync", conv=conv))["quotes"] == []
    await taker.next("presence", connected=False)
    await taker.refused("no_such_quote", conv, "MINE", quote)
    if how == "frozen":
        await nodes[1].shows("leader", 1)
        await taker.say(conv, "CHECKING")
        nodes[0].process.send_signal(signal.SIGCONT)
        await maker.closed()
        await nodes[0].shows("nodes", 2)
        await deal(taker, await maker.connect(), conv)
        assert await nodes[0].gauge("leader") == 0
        assert len(await nodes[0].transcript(conv, maker.key)) == 8


async def test_a_quote_outlives_the_death_of_another_node(nodes, across):
    taker, maker, conv = across
    quote = await maker.quote(conv)
    await nodes[1].restart(taker)
    await taker.say(conv, "MINE", quote)


class Wire(contextlib.AsyncExitStack):
    """A node's way to PostgreSQL. Once the node has sent `fatal` on a connection, it gets no more answers there."""

    def __init__(self, database):
        super().__init__()
        self.database, self.fatal, self.deaf = database, None, []

    async def open(self):
        server = await asyncio.start_server(self.carry, "127.0.0.1", 0)
        self.callback(server.close)
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        return self.database.at(address)

    async def carry(self, from_node, to_node):
        from_server, to_server = await asyncio.open_connection(*self.database.server.address.split(":"))

        async def copy(reader, writer):
            with contextlib.closing(writer), contextlib.suppress(ConnectionError):
                while data := await reader.read(1 << 20):
                    if writer is to_server and self.fatal and self.fatal in data:
                        self.fatal = None
                        self.deaf.append(to_node)
                    if writer not in self.deaf:
                        writer.write(data)

        await asyncio.gather(copy(from_node, to_server), copy(from_server, to_node))

    def cut(self):
        self.deaf[-1].close()


@pytest.fixture
async def wire(cluster, database):
    """The second of two nodes is on it."""
    await cluster.add()
    wire = await cluster.enter_async_context(Wire(database))
    await cluster.add("--journal", await wire.open(), *cluster.stores[2:])
    await cluster.whole()
    return wire


async def test_a_hit_whose_commit_is_never_answered_is_not_refused(cluster, wire):
    maker, taker = [await node.desk() for node in cluster.nodes]
    conv = await taker.talk_to(maker)
    hit = taker.frame(conv, "MINE", await maker.quote(conv))
    wire.fatal = hit["sig"].encode()
    await taker.ws.send_json(hit)
    await maker.hears("MINE")
    wire.cut()
    await taker.closed()
    assert [message for message in taker.unread if message["op"] == "reject"] == []


async def test_a_hit_whose_commit_is_never_answered_is_a_deal_on_both_handsets(cluster, wire, home):
    gold, anna = await home.init("GOLD", cluster.nodes[0].url), await home.init("ANNA", cluster.nodes[1].url)
    await anna.call(gold)
    await gold.quote(anna)
    wire.fatal = b"MINE"
    buying = anna.begin("mine", "GOLD", "--qty", 5, "--max", 3346)
    await gold.hears("deal")
    wire.cut()
    bought = await buying
    assert "deal" in bought.reply, bought
    assert (await anna.deal())["tid"] == (await gold.deal())["tid"]


async def test_a_quote_is_dead_once_its_off_has_been_refused(database, nodes, across):
    taker, maker, conv = across
    quote = await maker.quote(conv)
    database.cut_off_leader()
    with contextlib.suppress(ConnectionError):
        await maker.submit(maker.frame(conv, "OFF", {}))
    await maker.closed()
    await taker.refused("no_such_quote", conv, "MINE", quote)


async def test_a_leader_frozen_while_it_ships_does_not_hold_up_the_next(database, nodes, across):
    taker, _, conv = across
    await nodes[0].shipped()

    async def locks():
        sql = "SELECT application_name = 'psql' AS is_ours, granted FROM pg_locks JOIN pg_stat_activity USING (pid)"
        return database.rows(f"{sql} WHERE objid = {key} AND objsubid = 1")

    key, command = int.from_bytes(b"ODWR"), [database.server.programs / "psql", "-Xq", "-d", database.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0) as holder:
        holder.stdin.write(f"SELECT pg_advisory_lock({key});\n".encode())
        await eventually(locks, lambda found: (True, True) in found)
        await taker.say(conv, "CHECKING")
        await eventually(locks, lambda found: (False, False) in found)
        nodes[0].process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, nodes[0].process.pid, os.WSTOPPED)
    await nodes[1].shows("leader", 1)
    await nodes[1].shipped()


async def test_nodes_that_start_together_on_an_empty_database_all_join(cluster):
    await asyncio.gather(*(cluster.add() for _ in range(3)))
    await cluster.whole()
    assert len({node.pk for node in cluster.nodes}) == 1
    assert sorted([await node.gauge("leader") for node in cluster.nodes]) == [0, 0, 1]


async def test_while_the_journal_is_down_a_node_is_not_ready_and_then_rejoins(postgres, tmp_path):
    async with Cluster(tmp_path, postgres.create().url) as cluster:
        taker, maker = [await node.desk() for node in await cluster.grow(2)]
        conv = await taker.talk_to(maker)
        quote = await maker.quote(conv)
        postgres.kill()
        for line in taker, maker:
            await line.closed()
            async with line.relay.http.get(line.relay.url + "/readyz") as reply:
                assert reply.status == 503
        postgres.start()
        await cluster.whole()
        await (await taker.connect()).refused("no_such_quote", conv, "MINE", quote)
        await deal(taker, await maker.connect(), conv)
