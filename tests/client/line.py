"""One key's socket, and the moves of a deal."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import aiohttp

from .encoding import Json, canonical, check_signatures, kind, new_conv, now, tid
from .keys import Key
from .waiting import PATIENCE_S

if TYPE_CHECKING:
    from .relay import Relay

TERMS: Json = {"schema": "freeform1", "instrument": "XAU-USD", "qty": 5, "price": 3345.0}


class Line:
    """Reads in the background, so it answers pings. Signatures and receipts are checked as messages are taken."""

    def __init__(self, relay: Relay, key: Key) -> None:
        self.relay, self.key, self.pk = relay, key, key.pk
        self.counters: dict[str, int] = {}
        self.unread: list[Json] = []
        self._arrived = asyncio.Event()

    async def connect(self, **hello: Any) -> Line:
        """Opens a socket, or a new one after the last has closed."""
        self.ws, self.welcome = await self.relay.greet(self.key, **hello)
        self.unread = []
        self._reader = asyncio.create_task(self._read(self.ws, self.unread))
        self._reader.add_done_callback(lambda _: self._arrived.set())
        self.relay.lines.append(self)
        return self

    async def _read(self, ws: aiohttp.ClientWebSocketResponse, unread: list[Json]) -> None:
        with contextlib.suppress(aiohttp.ClientError):  # A pong can meet a socket that has just died.
            async for message in ws:
                if message.type == aiohttp.WSMsgType.TEXT:
                    unread.append(json.loads(message.data))
                    self._arrived.set()

    async def close(self) -> None:
        await self.ws.close()
        await self.closed()

    async def closed(self) -> None:
        """Waits for the socket to close."""
        await asyncio.wait_for(self._reader, PATIENCE_S)

    async def until(self, wanted: Callable[[Json], bool]) -> Json:
        """Takes the first message that is wanted, and leaves the others unread."""
        seen = 0
        async with asyncio.timeout(PATIENCE_S):
            while True:
                for index in range(seen, len(self.unread)):
                    if wanted(self.unread[index]):
                        check_signatures(self.relay.pk, self.unread[index])
                        return self.unread.pop(index)
                if self._reader.done():
                    raise ConnectionError("the socket closed before the message came")
                seen = len(self.unread)
                self._arrived.clear()
                await self._arrived.wait()

    async def next(self, op: str, **fields: Any) -> Json:
        """Takes the first `op` message that has these field values."""
        return await self.until(lambda m: m["op"] == op and all(m.get(k) == v for k, v in fields.items()))

    async def hears(self, verb: str) -> Json:
        """Takes the first frame with this verb that someone else sent."""
        return await self.until(lambda m: m["op"] == "frame" and m["pk"] != self.pk and kind(m) == verb)

    async def drain(self, *ops: str) -> list[Json]:
        """Takes all that the relay has sent so far, and returns the `ops` messages, or all of them.

        A socket's messages keep their order, so one refused request marks the end. That shows that nothing came.
        """
        marker = new_conv()
        await self.ws.send_json({"op": "resume", "conv": marker, "after": 0})
        await self.next("reject", conv=marker)
        taken = [message for message in self.unread if not ops or message["op"] in ops]
        self.unread.clear()
        for message in taken:
            check_signatures(self.relay.pk, message)
        return taken

    async def resume(self, conv: str, after: int = 0) -> tuple[list[Json], Json]:
        """The frames after a `seq`, and the sync. What was unread is dropped."""
        await self.drain()
        await self.ws.send_json({"op": "resume", "conv": conv, "after": after})
        *frames, sync = await self.drain("frame", "sync", "reject")
        assert sync["op"] == "sync", sync
        return frames, sync

    def envelope(self, conv: str, verb: str, body: Any, /, **fields: Any) -> Json:
        n = self.counters[conv] = self.counters.get(conv, 0) + 1
        base = {"v": 1, "conv": conv, "n": n, "prev": None, "ts": now(), "from": self.pk, "type": verb, "body": body}
        return base | fields

    def frame(self, conv: str, verb: str, body: Any, /, **fields: Any) -> Json:
        return self.key.wrap(canonical(self.envelope(conv, verb, body, **fields)))

    async def submit(self, frame: Json) -> Json:
        """Sends a frame, and returns its acknowledgement or its refusal."""
        await self.ws.send_json(frame)
        return await self.until(lambda m: m["op"] == "reject" or m.get("sig") == frame["sig"])

    async def say(self, conv: str, verb: str, body: Json | None = None, /, **fields: Any) -> Json:
        answer = await self.submit(self.frame(conv, verb, body or {}, **fields))
        assert answer["op"] == "frame", f"{verb} was refused: {answer}"
        return answer

    async def refused(self, code: str, conv: str, verb: str, body: Json | None = None, /, **fields: Any) -> Json:
        return await self.refused_frame(code, self.frame(conv, verb, body or {}, **fields))

    async def refused_frame(self, code: str, frame: Json) -> Json:
        answer = await self.submit(frame)
        assert answer.get("code") == code, f"expected {code}, got {str(answer)[:300]}"
        assert " " in answer["error"], f"a refusal needs a readable reason: {answer}"
        return answer

    async def ring(self, callee: Line | Key, **fields: Any) -> str:
        conv = new_conv()
        await self.say(conv, "CALL", {"callee": callee.pk, "instrument": "XAU-USD"} | self.restore | fields)
        return conv

    @property
    def restore(self) -> Json:
        """The field by which a CALL or a lift names the relay's last restore, if it has had one."""
        return {"restored_at": json.loads(self.welcome["restored"])["ts"]} if "restored" in self.welcome else {}

    async def talk_to(self, callee: Line, **fields: Any) -> str:
        conv = await self.ring(callee, **fields)
        await callee.say(conv, "PICKUP")
        return conv

    async def quote(self, conv: str, **fields: Any) -> Json:
        """Sends a firm quote, and returns the body of a hit on it."""
        return {"quote_seq": (await self.say(conv, "QUOTE", firm(**fields)))["seq"]}

    async def sync(self, conv: str) -> Json:
        """Where the conversation stands now, with its `deals`."""
        status = await self.relay.read(f"/status?conv={conv}", self.key)
        check_signatures(self.relay.pk, status)
        return status


def firm(valid_ms: int = 120_000, **fields: Any) -> Json:
    """The body of a two-way firm quote."""
    return {"bid": 3344.5, "offer": 3345.0, "qty": 5, "firm": True, "valid_until": now() + valid_ms} | fields


def confirmation(hit: Json, done: Json) -> Json:
    """The body of the CONFIRM that answers a DONE whose terms are canonical."""
    terms = json.loads(done["body"])["body"]["terms"]
    return {"terms": terms, "transcript_hash": hit["chain"], "tid": tid(hit["conv"], done["seq"], hit["chain"])}


async def deal(taker: Line, maker: Line, conv: str) -> str:
    """QUOTE, MINE, DONE and CONFIRM. Returns the `tid`."""
    hit = await taker.say(conv, "MINE", await maker.quote(conv))
    done = await maker.say(conv, "DONE", {"terms": TERMS})
    await taker.say(conv, "CONFIRM", confirmation(hit, done))
    return tid(conv, done["seq"], hit["chain"])
