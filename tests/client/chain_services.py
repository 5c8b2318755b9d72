"""What stands between a handset and the chain, on loopback: a JSON-RPC provider that can misbehave, and Hermes."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from typing import Self

import aiohttp
from aiohttp import web
from eth_abi.abi import encode

from .encoding import Json
from .waiting import PATIENCE_S

GOLD_FEED = "765d2ba906dbc32ca17cc11f5310a89e9ee1f6420508c63861f2f8ba4ee34bb2"


class Service:
    async def handle(self, request: web.BaseRequest) -> web.Response:
        raise NotImplementedError

    async def __aenter__(self) -> Self:
        self._runner = web.ServerRunner(web.Server(self.handle, access_log=None), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.origin = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()


class Hermes(Service):
    """Pyth's price service for gold. Its updates are those that `PracticeOracle` takes."""

    KEY = "hermes-key-5ec2e7"

    def __init__(self) -> None:
        self.key = self.KEY
        self.refusal = "Unauthorized"
        self.ticks: dict[int, int] = {1: 3345}
        """Whole dollars, by publish time in seconds."""

    def update(self, time: int) -> bytes:
        previous = max((at for at in self.ticks if at < time), default=0)
        fields = [bytes.fromhex(GOLD_FEED), self.ticks[time] * 1000, -3, time, previous]
        return encode(["bytes32", "int64", "int32", "uint64", "uint64"], fields)

    async def handle(self, request: web.BaseRequest) -> web.Response:
        route, _, when = request.path.rpartition("/")
        if request.headers.get("Authorization") != f"Bearer {self.key}":
            return web.Response(status=401, text=self.refusal)
        if route != "/v2/updates/price":
            return web.Response(status=404)
        ids = [feed.removeprefix("0x") for feed in request.query.getall("ids[]", [])]
        if ids != [GOLD_FEED]:
            return web.Response(status=404, text=f"Price ids not found: {', '.join(ids)}")
        time = max(self.ticks) if when == "latest" else min((at for at in self.ticks if at >= int(when)), default=None)
        if time is None:
            return web.Response(status=404, text="Update data not found")
        price = {"price": str(self.ticks[time] * 1000), "conf": "0", "expo": -3, "publish_time": time}
        parsed = [{"id": GOLD_FEED, "price": price, "ema_price": price}]
        return web.json_response({"binary": {"encoding": "hex", "data": [self.update(time).hex()]}, "parsed": parsed})


class Provider(Service):
    """Passes JSON-RPC on to a node. Like a hosted provider's, its URL holds a secret."""

    SECRET = "rpc-key-9d41c0"

    def __init__(self, node: str, http: aiohttp.ClientSession) -> None:
        self._node, self._http = node, http
        self.is_down = False
        self.log_range: int | None = None
        """The most blocks that one `eth_getLogs` may span."""
        self.answers: dict[str, Json] = {}
        """By method, the `result` or `error` to give in place of the node's."""
        self.refused = 0
        self._hold: tuple[Callable[[Json], bool], bool, asyncio.Future[Json]] | None = None

    @property
    def url(self) -> str:
        return f"{self.origin}/v2/{self.SECRET}"

    def hold(self, method: str, *, skip: int = 0, deliver: bool = False) -> asyncio.Task[Json]:
        """Never answers one call of `method`, after `skip` others. The node gets it only with `deliver`.

        The task ends, with the call, once it is held.
        """
        turns = iter(range(skip, -1, -1))
        held: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._hold = (lambda call: call["method"] == method and next(turns) == 0), deliver, held
        return asyncio.create_task(asyncio.wait_for(held, PATIENCE_S))

    async def _forward(self, call: Json) -> Json:
        async with self._http.post(self._node, json=call) as reply:
            answer: Json = await reply.json()
            return answer

    def _own_answer(self, call: Json) -> Json | None:
        if call["method"] == "eth_getLogs" and self.log_range:
            first, last = (int(call["params"][0][end], 16) for end in ("fromBlock", "toBlock"))
            if last - first >= self.log_range:
                return {"error": {"code": -32005, "message": f"the range is limited to {self.log_range} blocks"}}
        return self.answers.get(call["method"])

    async def handle(self, request: web.BaseRequest) -> web.Response:
        with contextlib.suppress(ConnectionError, aiohttp.ClientError):  # Either end may have been killed.
            call = await request.json()
            if self.is_down or not request.path.endswith(self.SECRET):
                self.refused += 1
            elif self._hold and self._hold[0](call):
                (_, deliver, held), self._hold = self._hold, None
                if deliver:
                    await self._forward(call)
                held.set_result(call)
                await asyncio.Event().wait()
            elif answer := self._own_answer(call):
                self.refused += 1
                return web.json_response({"jsonrpc": "2.0", "id": call["id"]} | answer)
            else:
                return web.json_response(await self._forward(call))
        return web.Response(status=502, text="Bad Gateway")
