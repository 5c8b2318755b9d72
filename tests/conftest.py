from collections.abc import AsyncIterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("client")

from client import Relay  # noqa: E402


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "relay_flags(*flags): extra flags for the `relay` fixture's `odw relay serve`")


@pytest.fixture
async def relay(request: pytest.FixtureRequest, tmp_path: Path) -> AsyncIterator[Relay]:
    """A fresh relay, which must not panic."""
    marker = request.node.get_closest_marker("relay_flags")
    async with Relay(tmp_path, *(marker.args if marker else ())) as running:
        yield running
    assert "panicked" not in running.log.read_text()
