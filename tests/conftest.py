from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("client")

from client import Home, Line, Profile, Proxy, Relay  # noqa: E402
from client.chain import Chain  # noqa: E402
from client.postgres import HOW_TO_GET, Database, Postgres, go_without, programs  # noqa: E402

ON_BOTH_DATABASES = (
    "wire",
    "network/test_axes.py",
    "network/test_directory.py",
    "network/test_suspension.py",
    "network/test_tariff.py",
    "settlement/test_watcher.py",
)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "relay_flags(*flags): extra flags for the `relay` fixture's `odw relay serve`")
    config.addinivalue_line("markers", "both_databases: it runs on both, though `ON_BOTH_DATABASES` lacks its file")
    config.addinivalue_line("markers", "sqlite_only: it handles SQLite's files, or has nothing to do with storage")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    test = metafunc.definition
    is_listed = any(test.path.is_relative_to(Path(__file__).parent / part) for part in ON_BOTH_DATABASES)
    is_wanted = test.get_closest_marker("both_databases") or (is_listed and not test.get_closest_marker("sqlite_only"))
    if is_wanted and "stores" in metafunc.fixturenames:
        metafunc.parametrize("stores", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(scope="session")
def has_postgres() -> None:
    if not programs():
        go_without(HOW_TO_GET)


@pytest.fixture(scope="session")
def shared_postgres(has_postgres: None) -> Iterator[Postgres]:
    with Postgres() as server:
        yield server


@pytest.fixture
def database(shared_postgres: Postgres) -> Iterator[Database]:
    """An empty database, on a server that other tests use too."""
    with shared_postgres.database() as made:
        yield made


@pytest.fixture
def postgres(has_postgres: None) -> Iterator[Postgres]:
    """A server of this test's own, to stop, kill or pause."""
    with Postgres() as server:
        yield server


@pytest.fixture
def stores(request: pytest.FixtureRequest) -> tuple[str, ...]:
    """The flags that put a relay on this test's kind of database."""
    is_postgres = getattr(request, "param", None) == "postgres"
    return ("--journal", request.getfixturevalue("database").url) if is_postgres else ()


@pytest.fixture
async def relay(request: pytest.FixtureRequest, tmp_path: Path, stores: tuple[str, ...]) -> AsyncIterator[Relay]:
    marker = request.node.get_closest_marker("relay_flags")
    async with Relay(tmp_path, *(marker.args if marker else ()), stores=stores) as running:
        yield running


@pytest.fixture
async def home() -> AsyncIterator[Home]:
    async with Home() as made:
        yield made


@pytest.fixture
async def chain() -> AsyncIterator[Chain]:
    async with Chain() as running:
        yield running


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
