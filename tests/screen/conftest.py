from collections.abc import AsyncIterator

import pytest
from agents.conftest import ada, hire  # noqa: F401
from client import Line, Profile
from client.terminal import Terminal


@pytest.fixture
async def screen(anna: Profile) -> AsyncIterator[Terminal]:
    """ANNA's dealing screen, 80 by 24."""
    async with Terminal.desk(anna) as terminal:
        await terminal.shows("ANNA  LIVE")
        yield terminal


@pytest.fixture
async def conv(anna: Profile, bot: Line, screen: Terminal) -> str:
    """Line 1, which is chosen: BOT rang, and ANNA picked up on the screen."""
    conv = await bot.ring(anna.key, qty=5)
    await screen.shows("BOT is calling")
    await screen.press("F5")
    await bot.hears("PICKUP")
    await screen.shows("BOT>", without="RINGING")
    return conv
