from collections.abc import AsyncIterator
from pathlib import Path

import pytest
from client import Home, Line, Relay
from client.chain import Chain, Dealer
from client.chain_party import Party
from client.chain_services import Provider


@pytest.fixture
async def provider(chain: Chain) -> Provider:
    """ANNA's way to the chain."""
    return await chain.provider()


@pytest.fixture
async def watched(chain: Chain) -> Provider:
    """The relay's way to the chain."""
    return await chain.provider()


@pytest.fixture
async def relay(watched: Provider, tmp_path: Path, stores: tuple[str, ...]) -> AsyncIterator[Relay]:
    """A relay that watches the chain, and counts a block as final under three others."""
    async with Relay(tmp_path, "--chain", watched.url, "--confirmations", "3", stores=stores) as running:
        yield running


@pytest.fixture
async def anna(chain: Chain, provider: Provider, relay: Relay, home: Home) -> Dealer:
    """The buyer."""
    return await chain.equip(await home.init("ANNA", relay.url), rpc=provider.url)


@pytest.fixture
async def gold(chain: Chain, relay: Relay, home: Home) -> Dealer:
    """A seller with a handset."""
    return await chain.equip(await home.init("GOLD", relay.url))


@pytest.fixture
async def party(chain: Chain, bot: Line) -> Party:
    """A seller in Python, as desk BOT."""
    return await Party(chain, bot).join()


@pytest.fixture
async def tid(anna: Dealer, party: Party) -> str:
    """A collar that both have funded, whose seller will do nothing more."""
    await party.approve()
    tid = (await party.sell(anna)).tid
    await anna.progress(tid, stage="ACTIVE")
    return tid
