from collections.abc import AsyncIterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("client")

from client import Home, Line, Profile, Proxy, Relay  # noqa: E402


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "relay_flags(*flags): extra flags for the `relay` fixture's `odw relay serve`")


@pytest.fixture
async def relay(request: pytest.FixtureRequest, tmp_path: Path) -> AsyncIterator[Relay]:
    """A fresh relay, which must not panic."""
    marker = request.node.get_closest_marker("relay_flags")
    async with Relay(tmp_path, *(marker.args if marker else ())) as running:
        yield running
    assert "panicked" not in running.log.read_text()


@pytest.fixture
async def home() -> AsyncIterator[Home]:
    async with Home() as made:
        yield made


@pytest.fixture
async def proxy(relay: Relay) -> AsyncIterator[Proxy]:
    async with Proxy(relay) as running:
        yield running


@pytest.fixture
async def anna(proxy: Proxy, home: Home) -> Profile:
    """A profile behind the proxy, which usually takes."""
    return await home.init("ANNA", proxy.url)


@pytest.fixture
async def gold(proxy: Proxy, home: Home) -> Profile:
    """A profile behind the proxy, which usually quotes."""
    return await home.init("GOLD", proxy.url)


@pytest.fixture
async def bot(relay: Relay) -> Line:
    """The Python client as desk BOT, straight on the relay."""
    return await relay.desk("BOT")


@pytest.fixture
async def conv(anna: Profile, bot: Line) -> str:
    """A line on which ANNA has called BOT, and has heard it pick up."""
    conv = (await anna("call", "BOT", "XAU-USD", "--wait", 0))["line"]["conv"]
    await bot.say(conv, "PICKUP")
    await anna.hears("pickup")
    return conv
