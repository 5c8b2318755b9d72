from collections.abc import AsyncIterator
from pathlib import Path

import pytest
from client import Home, Profile, Relay
from client.agent import Mcp
from client.chain import Chain, Contract
from client.market import Market


@pytest.fixture
async def market(chain: Chain, relay: Relay, tmp_path: Path) -> AsyncIterator[Market]:
    async with Market(tmp_path, chain, "--relay", relay.url) as running:
        yield running


@pytest.fixture
async def spec(market: Market) -> str:
    """The address of `CommandSpec`."""
    return (await Contract(market.chain, "CommandSpec").deploy()).address


@pytest.fixture
async def anna(market: Market, relay: Relay, home: Home) -> Profile:
    """A profile that has joined the market, and is not listed."""
    profile = await home.init("ANNA", relay.url)
    mcp = await Mcp.start(profile, "--market", market.url)
    assert (await mcp("register"))["outcome"] == "ok"
    await mcp.kill()
    return profile
