import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import pytest
from client import Line, Profile
from client.agent import Agent, Mcp, hired

Hire = Callable[..., Awaitable[Agent]]


@pytest.fixture
async def hire(anna: Profile) -> AsyncIterator[Hire]:
    """Makes agents, by default for ANNA. They reach the relay as their operator does, through the proxy."""
    async with contextlib.AsyncExitStack() as stack:
        yield lambda handle="ada", operator=anna, **grant: stack.enter_async_context(hired(operator, handle, **grant))


@pytest.fixture
async def ada(hire: Hire) -> Agent:
    """ANNA's agent: gold from 3300 to 3400, 100k a deal and 1m a day."""
    return await hire()


@pytest.fixture
async def mcp(ada: Agent) -> Mcp:
    return await Mcp.start(ada)


@pytest.fixture
async def conv(ada: Agent, bot: Line) -> str:
    """A line on which the agent has called BOT, and has heard it pick up."""
    return await ada.ring(bot)
