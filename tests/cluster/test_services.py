"""The chain watcher among several nodes, and the market on PostgreSQL."""

import asyncio

import aiohttp
import pytest
from client import PATIENCE_S, eventually
from client.chain_party import Party
from client.chain_services import Provider
from client.market import Market, task_deal
from settlement.test_watcher import ACTIVE, feed, shows, ticket  # noqa: F401

# ruff: noqa: F811


class SlowProvider(Provider):
    """Counts requests, and keeps back its logs while `gate` is shut."""

    def __init__(self, *args):
        super().__init__(*args)
        self.asked, self.gate, self.kept = 0, asyncio.Event(), asyncio.Event()
        self.gate.set()

    async def handle(self, request):
        self.asked += 1
        answer = await super().handle(request)
        if "eth_getLogs" in await request.text() and not self.gate.is_set():
            self.kept.set()
            await self.gate.wait()
        return answer


@pytest.fixture
async def providers(cluster, chain):
    """One for each of two nodes."""
    made, http = [], await cluster.enter_async_context(aiohttp.ClientSession())
    for _ in range(2):
        made.append(await cluster.enter_async_context(SlowProvider(chain.url, http)))
        cluster.flags = ("--chain", made[-1].url, "--confirmations", "0")
        await cluster.add()
    await cluster.whole()
    return made


@pytest.fixture
async def anna(chain, cluster, providers, home):
    return await chain.equip(await home.init("ANNA", cluster.nodes[0].url))


@pytest.fixture
async def party(chain, cluster, providers):
    return await Party(chain, await cluster.nodes[1].desk("BOT")).join()


async def test_one_node_watches_and_the_next_goes_on_when_it_dies(cluster, providers, party, ticket):
    await party.send("open", ticket)
    await shows(party, ticket, ACTIVE[:2])
    before = await feed(cluster.nodes[1])
    assert providers[0].asked > 0 == providers[1].asked
    cluster.nodes[0].kill()
    await party.send("fund", ticket)
    await shows(party, ticket, ACTIVE[:3])
    assert [row["event"] for row in await feed(cluster.nodes[1], before[-1]["cursor"])] == ["FUNDED"]


async def test_a_deposed_watcher_does_not_undo_the_work_of_the_next(database, cluster, providers, party, ticket):
    await party.send("open", ticket)
    await shows(party, ticket, ACTIVE[:2])
    providers[0].gate.clear()
    await party.chain.mine(1)
    await asyncio.wait_for(providers[0].kept.wait(), PATIENCE_S)
    database.cut_off_leader()
    await party.send("fund", ticket)
    await shows(party, ticket, ACTIVE[:3])
    providers[0].gate.set()
    # Nothing announces that the old watcher has finished, so give it several of the new one's polls.
    asked = providers[1].asked
    await eventually(lambda: asyncio.sleep(0, providers[1].asked), lambda now: now > asked + 5)
    assert [row["event"] for row in await feed(cluster.nodes[1])] == ["OPENED", "FUNDED"]


async def test_a_market_keeps_its_members_in_postgresql_across_restarts_of_either(postgres, chain, tmp_path):
    async def finds(name):
        status, answer = await market.request("POST", "search_traders", member.token, json={"query": "gold dealer"})
        return status == 200 and name in str(answer["results"])

    async with Market(tmp_path, chain, "--store", postgres.create().url) as market:
        member = await market.join("Early", "We deal in gold")
        assert await finds("Early") and not (market.data / "market.db").exists()
        odd = await market.request("POST", "register", json=await market.login(member.account) | {"name": "a\0b"})
        assert odd[0] < 500, odd
        member = await market.join("Before", "We deal in gold coins")
        postgres.kill()
        await task_deal(chain)
        postgres.start()
        await eventually(lambda: finds("Before"))
        await market.caught_up()
        await market.join("Late", "We deal in gold bars")
        listed = await member.search("contract", "task")
        await market.restart()
        assert await finds("Before") and await finds("Late")
        assert await member.search("contract", "task") == listed != []
