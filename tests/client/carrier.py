"""A carrier's work on one relay's stores, through the real `odw relay` commands."""

from __future__ import annotations

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from .cli import Home, Run
from .encoding import Json
from .postgres import psql
from .relay import Relay
from .waiting import PATIENCE_S, eventually


async def probe(relay: Relay, url: str) -> int:
    async with relay.http.get(url) as reply:
        return reply.status


async def readiness(relay: Relay, status: int = 200) -> None:
    """Waits until `/readyz` answers with this status."""
    await eventually(lambda: probe(relay, relay.url + "/readyz"), lambda now: now == status)


class Carrier:
    def __init__(self, relay: Relay, home: Home) -> None:
        self.relay, self.home = relay, home

    async def run(self, *args: object) -> Run:
        return await self.home.run("--json", "relay", *args, *self.relay.storage)

    async def __call__(self, *args: object) -> Json:
        run = await self.run(*args)
        assert run.code == 0, run
        return run.reply

    async def refuses(self, *args: object) -> str:
        run = await self.run(*args)
        assert run.code > 0, run
        return run.out + run.err

    async def back_up(self, name: str = "backup") -> Path:
        folder = self.relay.data.with_name(name)
        await self("backup", folder)
        return folder

    def sql(self, store: str, statements: str) -> None:
        """Changes the `journal` or the `record` behind the relay's back."""
        if self.relay.stores:
            psql(self.relay.stores[1], f"SET search_path = odw_{store}; {statements}")
        else:
            with closing(sqlite3.connect(self.relay.data / f"{store}.db", timeout=PATIENCE_S)) as database:
                database.executescript(statements)

    def lose(self, *stores: str) -> None:
        """Kills the relay, and destroys these stores. With none, the key goes too, and all else."""
        self.relay.kill()
        for store in stores or ("journal", "record"):
            for file in self.relay.data.glob(f"{store}.db*"):
                file.unlink()
            if self.relay.stores:
                self.sql(store, f"DROP SCHEMA odw_{store} CASCADE")
        if not stores:
            shutil.rmtree(self.relay.data)

    async def restore(self, *backup: Path) -> Json:
        """Restores, serves again, and reconnects every line."""
        restored: Json = (await self("restore", *backup))["restored"]
        await self.relay.restart(*dict.fromkeys(self.relay.lines))
        return restored
