"""A proxy on loopback in front of a test's relay, which the test can make lie, hold or drop messages."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import aiohttp
from aiohttp import web
from yarl import URL

from .encoding import Json, kind
from .relay import Relay
from .waiting import PATIENCE_S

Direction = Literal["up", "down"]
"""`up` is towards the relay."""
Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse
Change = Callable[[Json], list[Json]]


@dataclass
class Trap:
    """Springs on the first message of one kind."""

    direction: Direction
    kind: str
    change: Change | None
    message: Json | None = None
    held: list[tuple[Socket, Json]] = field(default_factory=list)
    _sprung: asyncio.Event = field(default_factory=asyncio.Event)

    async def sprung(self) -> Json:
        await asyncio.wait_for(self._sprung.wait(), PATIENCE_S)
        assert self.message
        return self.message

    async def release(self) -> None:
        """Passes on what was held. What was meant for a socket that has closed is lost."""
        while self.held:
            await _send(*self.held.pop(0))
        self.change = lambda message: [message]


async def _send(socket: Socket, message: Json) -> None:
    if not socket.closed:
        with contextlib.suppress(ConnectionError):
            await socket.send_json(message)


@dataclass
class _Pair:
    client: web.WebSocketResponse
    relay: aiohttp.ClientWebSocketResponse
    pk: str = ""


class Proxy:
    def __init__(self, relay: Relay, *, blocks_sockets: bool = False) -> None:
        self.relay, self._blocks_sockets = relay, blocks_sockets
        self.down: Change = lambda message: [message]
        """Replaces every message from the relay."""
        self.http: Callable[[str, Json], Json] = lambda _path, answer: answer
        """Replaces every HTTP answer."""
        self.delay_s: Callable[[bytes], float] = lambda _body: 0
        """How long to keep each HTTP request from the relay."""
        self.clock_shift_ms = 0
        """Added to the relay time in challenges and pings."""
        self.requests: list[str] = []
        """The paths of the HTTP requests that await the relay's answer."""
        self._traps: list[Trap] = []
        self._pairs: list[_Pair] = []

    async def __aenter__(self) -> Proxy:
        app = web.Application()
        app.add_routes([web.get("/ws", self._socket), web.route("*", "/{path:.*}", self._request)])
        # A long poll must end at the relay when its client hangs up.
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=self._blocks_sockets)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.cut()
        await self._runner.cleanup()

    def hold(self, direction: Direction, kind: str) -> Trap:
        """Holds the next message of this kind, and all that follow in that direction, until `release`."""
        self._traps.append(Trap(direction, kind, None))
        return self._traps[-1]

    def swap(self, direction: Direction, kind: str, change: Change) -> Trap:
        """Replaces the next message of this kind with any number of others."""
        self._traps.append(Trap(direction, kind, change))
        return self._traps[-1]

    async def inject(self, message: Json) -> None:
        """Sends a message to every client, as if from the relay."""
        for pair in list(self._pairs):
            await _send(pair.client, message)

    async def cut(self, pk: str | None = None) -> None:
        """Closes one key's sockets, or all."""
        for pair in list(self._pairs):
            if pk in (None, pair.pk):
                await pair.relay.close()
                await pair.client.close()

    async def _request(self, request: web.Request) -> web.Response:
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type") if name in request.headers}
        url, body = URL(self.relay.url + request.raw_path, encoded=True), await request.read()
        self.requests.append(request.path)
        try:
            await asyncio.sleep(self.delay_s(body))
            async with self.relay.http.request(request.method, url, headers=headers, data=body) as reply:
                return web.json_response(self.http(request.raw_path, await reply.json()), status=reply.status)
        except aiohttp.ClientError:
            return web.Response(status=502)
        finally:
            self.requests.remove(request.path)

    async def _socket(self, request: web.Request) -> web.StreamResponse:
        if self._blocks_sockets:
            return web.Response(status=403)
        try:
            upstream = await self.relay.http.ws_connect(self.relay.url + "/ws", autoping=False)
        except aiohttp.ClientError:
            return web.Response(status=502)
        pair = _Pair(web.WebSocketResponse(timeout=0.1), upstream)
        await pair.client.prepare(request)
        self._pairs.append(pair)
        await asyncio.gather(self._pump(pair, "up"), self._pump(pair, "down"))
        self._pairs.remove(pair)
        return pair.client

    async def _pump(self, pair: _Pair, direction: Direction) -> None:
        ends: list[Socket] = [pair.client, pair.relay]
        source, sink = ends if direction == "up" else reversed(ends)
        with contextlib.suppress(ConnectionError):
            async for received in source:
                if received.type == aiohttp.WSMsgType.PING:
                    await source.pong(received.data)
                    await sink.ping(b"%d" % (int(received.data) + self.clock_shift_ms))
                elif received.type == aiohttp.WSMsgType.TEXT:
                    message = json.loads(received.data)
                    if kind(message) == "hello":
                        pair.pk = message["pk"]
                    if kind(message) == "challenge":
                        message["now"] += self.clock_shift_ms
                    for passed in self._filter(direction, sink, message):
                        await _send(sink, passed)
        await sink.close()

    def _filter(self, direction: Direction, sink: Socket, message: Json) -> list[Json]:
        for trap in (trap for trap in self._traps if trap.direction == direction):
            if springs := trap.message is None and trap.kind == kind(message):
                trap.message = message
                trap._sprung.set()
            if trap.message and not trap.change:
                trap.held.append((sink, message))
                return []
            if springs and trap.change:
                return trap.change(message)
        return self.down(message) if direction == "down" else [message]
