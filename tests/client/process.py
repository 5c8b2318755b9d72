"""The binary under test, and the processes that run it."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import select
import signal
import socket
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import aiohttp

from .waiting import PATIENCE_S

ROOT = Path(__file__).parents[2]


def odw_binary() -> Path:
    return Path(os.environ.get("ODW_BIN") or ROOT / "target" / "debug" / "odw").resolve()


def clean_env() -> dict[str, str]:
    """Without the developer's own settings, which could name a real home or database."""
    return {name: value for name, value in os.environ.items() if not name.startswith("ODW_")}


def _own_ports() -> Iterator[int]:
    """This worker's share of some ports below those that the system hands out for port 0 and for connections."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(20_000 + worker, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
    return itertools.islice(itertools.cycle(ports), os.getpid() * 97 % len(ports), None)


_PORTS = _own_ports()


def free_address() -> str:
    """No other test takes it, even before its server has started, or while that restarts."""
    for port in itertools.islice(_PORTS, 1_000):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return f"127.0.0.1:{port}"
    raise RuntimeError("no loopback port is free")


async def kill_detached(pid: int) -> None:
    """SIGKILLs a process that is not this one's child, and waits for its end."""
    with open(os.pidfd_open(pid), "rb", buffering=0) as handle:
        os.kill(pid, signal.SIGKILL)
        await asyncio.to_thread(select.select, [handle], [], [], PATIENCE_S)


class Server(ABC):
    """Serves while it is entered, and must not panic. Its `data` folder and `log` file outlast restarts."""

    def __init__(self, folder: Path, name: str) -> None:
        self.data, self.log = folder / name, folder / f"{name}.log"
        self.env = clean_env()

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def _end(self) -> None: ...

    async def __aenter__(self) -> Self:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        # A kept-alive connection would outlive a restart.
        self.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True))
        try:
            await self.start()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._end()
        await self.http.close()
        assert "panicked" not in self.log.read_text(), self.log.read_text()
