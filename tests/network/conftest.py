import shutil

import pytest
from agents.conftest import ada, hire  # noqa: F401
from client import Line, Profile, Relay
from client.sealed import SealedEnd
from playwright.async_api import async_playwright


@pytest.fixture
async def end(anna: Profile, bot: Line) -> SealedEnd:
    """BOT's end of a sealed line on which ANNA called."""
    return await SealedEnd.called_by(anna, bot)


@pytest.fixture
def feed(relay: Relay):
    """Reads the first page of a public feed, once the record has caught up."""

    async def rows(name):
        await relay.shipped()
        return (await relay.read(f"/pub/{name}"))["rows"]

    return rows


@pytest.fixture
def suspend(relay: Relay, home):
    """Runs `odw relay suspend` as the carrier."""

    async def run(code, ground="sanctions", *flags, exit=0):
        ran = await home.run("relay", "suspend", code, "--data", relay.data, "--ground", ground, *flags)
        assert ran.code == exit, ran
        return ran

    return run


@pytest.fixture
async def page():
    """A page of headless Chromium that can resolve no name, and so reaches only loopback."""
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=[*flags, "--no-proxy-server"])
        yield await browser.new_page()
        await browser.close()
