import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import pytest
from client import Home, Profile, Relay
from client.agent import Mcp, hired
from client.chain import Chain, Contract
from client.hiring import Hand, Job, Verifier, allow
from client.market import task_deal
from settlement.conftest import party  # noqa: F401

GRANT = {"instrument": "TASK-USDC", "band": "TASK-USDC=1..100", "escrow": "USDC=100"}

Enlist = Callable[[str], Awaitable[Verifier]]
Employ = Callable[..., Awaitable[Hand]]


@pytest.fixture
async def enlist(chain: Chain, relay: Relay, home: Home) -> Enlist:
    """Makes desks with funded wallets, on a chain that has the task contracts."""
    await Contract(chain, "CommandSpec").deploy()
    await task_deal(chain)

    async def make(code: str) -> Verifier:
        desk = await chain.equip(await home.init(code, relay.url))
        return Verifier(desk, desk.address)

    return make


@pytest.fixture
async def judge(enlist: Enlist) -> Verifier:
    return await (await enlist("JUDGE")).serve()


@pytest.fixture
async def desks(chain: Chain, enlist: Enlist, judge: Verifier) -> Job:
    """ANNA hires GOLD, each on its own profile."""

    async def make(code: str) -> Hand:
        desk = await enlist(code)
        await allow(desk, judge)
        await desk.status()
        return Hand(desk, desk.address, await Mcp.start(desk, "--no-limits"))

    return Job(chain, await make("ANNA"), await make("GOLD"), judge)


@pytest.fixture
async def operator(chain: Chain, relay: Relay, home: Home, judge: Verifier) -> Profile:
    desk = await home.init("FIRM", relay.url)
    await chain.configure(desk)
    await allow(desk, judge)
    return desk


@pytest.fixture
async def employ(chain: Chain, operator: Profile) -> AsyncIterator[Employ]:
    """Makes agents for the operator, with funded wallets."""
    async with contextlib.AsyncExitStack() as stack:

        async def make(handle: str, **grant: object) -> Hand:
            agent = await stack.enter_async_context(hired(operator, handle, **GRANT | grant))
            await chain.fund(agent.made["wallet"])
            await agent.limits(lambda limits: limits["supervised"])
            return Hand(agent, agent.made["wallet"], await Mcp.start(agent))

        yield make


@pytest.fixture
async def job(chain: Chain, employ: Employ, judge: Verifier) -> Job:
    """Agent ada hires agent bob."""
    return Job(chain, await employ("ada"), await employ("bob"), judge)
