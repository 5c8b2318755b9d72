"""The real `odw` command under a temporary `ODW_HOME`, and the background handsets that it starts."""

from __future__ import annotations

import asyncio
import contextlib
import json
import shutil
import socket
import struct
import tempfile
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from .encoding import Json
from .keys import Key
from .process import clean_env, kill_detached, odw_binary
from .rpc import Rpc
from .waiting import PATIENCE_S, POLL_S


@dataclass
class Run:
    """A command that has ended."""

    code: int
    out: str
    err: str

    @property
    def rows(self) -> list[Json]:
        return [json.loads(line) for line in self.out.split("\n") if line]

    @property
    def reply(self) -> Json:
        (reply,) = self.rows
        return reply


class Home:
    """An `ODW_HOME`. Leaving it kills its handsets and commands, and fails if a handset panicked."""

    def __init__(self) -> None:
        # A socket's path is short, and pytest's folders are not.
        self.path = Path(tempfile.mkdtemp(prefix="odw-"))
        self.env = clean_env() | {"ODW_HOME": str(self.path)}
        self._processes: list[asyncio.subprocess.Process] = []

    async def __aenter__(self) -> Home:
        return self

    async def __aexit__(self, *_: object) -> None:
        for process in self._processes:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        for path in self.path.glob("*/line.sock"):
            await Profile(self, path.parent.name).kill()
        logs = "".join(log.read_text() for log in self.path.glob("*/line.log"))
        shutil.rmtree(self.path)
        assert "panicked" not in logs, logs

    async def spawn(self, *args: object, env: dict[str, str] | None = None, **io: Any) -> asyncio.subprocess.Process:
        options: Json = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE, "env": self.env | (env or {})} | io
        self._processes.append(await asyncio.create_subprocess_exec(odw_binary(), *map(str, args), **options))
        return self._processes[-1]

    async def run(self, *args: object, env: dict[str, str] | None = None) -> Run:
        process = await self.spawn(*args, env=env)
        out, err = await asyncio.wait_for(process.communicate(), PATIENCE_S)
        run = Run(await process.wait(), out.decode(), err.decode())
        assert "panicked" not in run.err, run
        return run

    async def init(self, code: str, url: str, *flags: str, env: dict[str, str] | None = None) -> Profile:
        """Makes the profile that is named after `code`. Its handset starts with its first command."""
        profile = Profile(self, code)
        profile.env = env or {}
        profile.pk = (await profile("init", code, "--relay", url, *flags))["pk"]
        return profile


class Profile:
    """One dealer's command line."""

    def __init__(self, home: Home, code: str) -> None:
        self.home, self.code, self.folder = home, code, home.path / code.lower()
        self.pk = ""
        self.env: dict[str, str] = {}
        self._taken: set[int] = set()

    async def run(self, *args: object) -> Run:
        """Runs a command as a person would, without `--json`."""
        return await self.home.run("--as", self.code, *args, env=self.env)

    async def __call__(self, *args: object, exit: int = 0) -> Json:
        """Runs a command with `--json`, checks its exit code, and returns its reply."""
        run = await self.run("--json", *args)
        assert run.code == exit, f"odw {' '.join(map(str, args))}: {run.out}{run.err}"
        return run.reply

    def begin(self, *args: object) -> asyncio.Task[Run]:
        """Runs a command with `--json` while the test goes on."""
        return asyncio.create_task(self.run("--json", *args))

    @property
    def key(self) -> Key:
        """The dealing key, if it is not encrypted."""
        return Key.read(self.folder / "key.json")

    @property
    def pid(self) -> int:
        """The process that serves this profile's socket. Raises `OSError` if none does."""
        with socket.socket(socket.AF_UNIX) as probe:
            probe.connect(str(self.folder / "line.sock"))
            return int(struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])

    async def kill(self) -> None:
        """SIGKILLs the handset, if it is running, and waits for its end."""
        with contextlib.suppress(OSError):
            await kill_detached(self.pid)

    @contextlib.asynccontextmanager
    async def socket(self) -> AsyncIterator[Rpc]:
        """A JSON-RPC client of the handset, which is started if need be."""
        path = self.folder / "line.sock"
        try:
            reader, writer = await asyncio.open_unix_connection(path, limit=1 << 24)
        except OSError:
            await self("status")
            reader, writer = await asyncio.open_unix_connection(path, limit=1 << 24)
        try:
            yield Rpc(reader, writer)
        finally:
            writer.close()

    async def hears(self, kind: str, wanted: Callable[[Json], bool] = lambda _: True) -> Json:
        """Takes the first event of this kind that is wanted, past or future."""
        cursor = 0
        async with asyncio.timeout(PATIENCE_S), self.socket() as rpc:
            while True:
                page = await rpc("tail", since=cursor, wait_s=PATIENCE_S)
                events: list[Json] = page["events"]
                for event in events:
                    if event["kind"] == kind and event["cursor"] not in self._taken and wanted(event):
                        self._taken.add(event["cursor"])
                        return event
                cursor = page["cursor"]

    async def deal(self, status: str = "confirmed") -> Json:
        """Waits for the next deal that reaches this status."""
        deal: Json = (await self.hears("deal", lambda event: event["deal"]["status"] == status))["deal"]
        return deal

    async def deals(self) -> list[Json]:
        deals: list[Json] = (await self("deals"))["deals"]
        return deals

    async def status(self, wanted: Callable[[Json], bool] = lambda status: status["connected"]) -> Json:
        """Waits for a status that is wanted. No event announces a change in the link."""
        async with asyncio.timeout(PATIENCE_S), self.socket() as rpc:
            while True:
                status: Json = (await rpc("status"))["status"]
                if wanted(status):
                    return status
                await asyncio.sleep(POLL_S)

    async def call(self, callee: Profile, *flags: object, instrument: str = "XAU-USD") -> str:
        """Calls another profile, and has it pick up. Returns the `conv`."""
        conv: str = (await self("call", callee.code, instrument, "--wait", 0, *flags))["line"]["conv"]
        await callee.hears("ring", lambda event: event["conv"] == conv)
        await callee("pickup", conv)
        await self.hears("pickup", lambda event: event["conv"] == conv)
        return conv

    async def quote(self, taker: Profile, prices: str = "3344.5/3345.5", qty: object = 5, *flags: object) -> int:
        """Quotes firm for longer than any test, waits until the taker has it, and returns its `seq`."""
        line = (await self("quote", taker.code, prices, "--qty", qty, "--firm", "10m", *flags))["line"]
        seq: int = line["our_quote"]["seq"]
        await taker.hears("quote", lambda event: (event["conv"], event["quote"]["seq"]) == (line["conv"], seq))
        return seq
