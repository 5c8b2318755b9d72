"""An agent that `odw agent new` made, and the three ways to drive it: the command line, the socket and MCP."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from subprocess import PIPE
from typing import Any

from .cli import Home, Profile, Run
from .encoding import Json, kind
from .line import Line
from .rpc import JsonRpc
from .waiting import eventually

GRANT: Json = {"instrument": "XAU-USD", "per_deal": "100k", "per_day": "1m", "band": "XAU-USD=3300..3400"}


def flags(**options: object) -> list[str]:
    """`per_deal=5` is `--per-deal 5`. An option that is `None` is left out."""
    given = {name: value for name, value in options.items() if value is not None}
    return [word for name, value in given.items() for word in ("--" + name.replace("_", "-"), str(value))]


class AgentHome(Home):
    """The home that `odw agent new` made."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path.rmdir()
        self.path, self.env["ODW_HOME"] = path, str(path)


class Mcp(JsonRpc):
    """A raw JSON-RPC client of `odw mcp`."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        super().__init__(process.stdout, process.stdin)
        self.process = process
        self.greeting: Json = {}

    @classmethod
    async def start(cls, profile: Profile, *options: str, revision: str = "2025-06-18") -> Mcp:
        args = ("--as", profile.folder.name, "mcp", *options)
        mcp = cls(await profile.home.spawn(*args, stdin=PIPE, limit=1 << 24))
        hello = {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        mcp.greeting = (await mcp.response(mcp.send("initialize", hello)))["result"]
        mcp.notify("notifications/initialized")
        return mcp

    def send(self, method: str, params: Json) -> int:
        return self._request(method, params)

    def begin(self, tool: str, /, **arguments: Any) -> int:
        return self.send("tools/call", {"name": tool, "arguments": arguments})

    async def answer(self, sent: int) -> Json:
        """A tool's result, read from its text as an older client would."""
        answer: Json = json.loads((await self.response(sent))["result"]["content"][0]["text"])
        return answer

    async def __call__(self, tool: str, /, **arguments: Any) -> Json:
        return await self.answer(self.begin(tool, **arguments))

    async def token(self, conv: str) -> str:
        lines = (await self("cdp_status"))["status"]["lines"]
        return next(str(line["token"]) for line in lines if line["conv"] == conv)

    async def kill(self) -> None:
        self.process.kill()
        await self.process.wait()


class Agent(Profile):
    """`made` is what `odw agent new` printed."""

    def __init__(self, home: Home, made: Json) -> None:
        super().__init__(home, "default")
        self.made, self.code, self.pk = made, made["code"], made["pk"]

    async def run(self, *args: object) -> Run:
        return await self.home.run(*args)

    async def ask(self, method: str, /, **params: Any) -> Json:
        """One request on the socket. A quote outlives it."""
        async with self.socket() as rpc:
            return await rpc(method, detach=True, **params)

    async def ring(self, callee: Line, code: str = "BOT", instrument: str = "XAU-USD", **params: Any) -> str:
        """Calls a Python desk, and has it pick up. Returns the `conv`."""
        conv: str = (await self.ask("call", code=code, instrument=instrument, wait_s=0, **params))["line"]["conv"]
        await callee.say(conv, "PICKUP")
        await self.hears("pickup", lambda event: event["conv"] == conv)
        return conv

    async def rung_by(self, caller: Line, **fields: Any) -> str:
        """Has a Python desk call, and waits for the ring. Returns the `conv`."""
        conv = await caller.ring(self.key, **fields)
        await self.hears("ring", lambda event: event["conv"] == conv)
        return conv

    async def shown(self, maker: Line, conv: str, **fields: Any) -> None:
        """Has a Python desk quote firm, by default 3344.5/3345 for 5, and waits until the handset has it."""
        seq = (await maker.quote(conv, **fields))["quote_seq"]
        await self.hears("quote", lambda event: (event["conv"], event["quote"]["seq"]) == (conv, seq))

    async def offer(self, conv: str, qty: object = 5, price: object = 3345) -> Json:
        return await self.ask("quote", line=conv, offer=price, qty=qty, ttl_s=600)

    async def limits(self, wanted: Callable[[Json], object] = bool) -> Json:
        """Waits until the limits left are as wanted. No event announces new papers or a lost heartbeat."""
        limits: Json = (await eventually(lambda: self.ask("limits"), lambda reply: wanted(reply["limits"])))["limits"]
        return limits

    async def everywhere(self, method: str, /, **params: Any) -> list[Json]:
        """The replies to one request that a limit stops, on the command line, the socket and MCP."""
        rest = dict(params)
        words = [rest.pop(name) for name in ("line", "code", "instrument") if name in rest]
        if method == "quote":
            words.append(f"{rest.pop('bid', '')}/{rest.pop('offer', '')}")
        words += [word for setting in rest.pop("set", []) for word in ("--set", setting)]
        names = {"ttl_s": "firm", "wait_s": "wait", "max_price": "max", "min_price": "min"}
        options = flags(**{names.get(name, name): value for name, value in rest.items()})
        mcp = await Mcp.start(self)
        token = {"token": await mcp.token(params["line"])} if method in ("quote", "mine", "yours") else {}
        return [
            await self(method, *words, *options, exit=3),
            await self.ask(method, **params),
            await mcp("cdp_" + method, **params, **token),
        ]


@contextlib.asynccontextmanager
async def hired(operator: Profile, handle: str, **grant: object) -> AsyncIterator[Agent]:
    """A new agent with `GRANT`, as changed by `grant`. Its handset starts with its first command."""
    made = await operator("agent", "new", handle, *flags(**GRANT | grant))
    async with AgentHome(Path(made["home"])) as home:
        yield Agent(home, made)


async def verbs(reader: Line, conv: str, sender: Profile) -> list[str]:
    """The verbs that the relay has recorded from `sender` on a line."""
    rows = await reader.relay.transcript(conv, reader.key)
    return [kind(row) for row in rows if row["pk"] == sender.pk]


async def waiting(operator: Profile) -> Json:
    """Waits until one thing awaits the operator's answer."""
    (question,) = (await eventually(lambda: operator("approve"), lambda reply: reply["waiting"]))["waiting"]
    return dict(question)
