from collections.abc import AsyncIterator
from pathlib import Path

import pytest
from client.cluster import Cluster, Node
from client.postgres import Database


@pytest.fixture
async def cluster(request: pytest.FixtureRequest, database: Database, tmp_path: Path) -> AsyncIterator[Cluster]:
    """It has no nodes yet."""
    marker = request.node.get_closest_marker("relay_flags")
    async with Cluster(tmp_path, database.url, *(marker.args if marker else ())) as made:
        yield made


@pytest.fixture
async def nodes(cluster: Cluster) -> list[Node]:
    """Two nodes. The first leads."""
    return list(await cluster.grow(2))


@pytest.fixture
async def across(nodes: list[Node]):
    """A taker on the second node, a maker on the first, and their conversation."""
    taker, maker = await nodes[1].desk(), await nodes[0].desk(drop_quotes=True)
    return taker, maker, await taker.talk_to(maker)
