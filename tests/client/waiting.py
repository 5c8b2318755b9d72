"""How long a test waits, and how it waits for what no event announces."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")

# Only a failing test waits this long, so it is generous to a busy machine.
PATIENCE_S = 20
POLL_S = 0.02


async def eventually(read: Callable[[], Awaitable[T]], wanted: Callable[[T], object] = bool) -> T:
    """Polls until a value is wanted. A failure shows the last one."""
    deadline = asyncio.get_running_loop().time() + PATIENCE_S
    async with asyncio.timeout(3 * PATIENCE_S):  # For a read that hangs.
        while not wanted(value := await read()):
            assert asyncio.get_running_loop().time() < deadline, f"still {value}"
            await asyncio.sleep(POLL_S)
    return value
