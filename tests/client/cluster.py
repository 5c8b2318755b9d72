"""Several nodes on one journal, and dealers who keep dealing through whatever happens to them."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import random
from collections import Counter
from pathlib import Path

import aiohttp

from .cli import Home
from .encoding import Json, body, kind, new_conv
from .keys import Key
from .line import TERMS, Line, confirmation, firm
from .process import free_address
from .record import recorded
from .relay import Relay
from .waiting import PATIENCE_S, POLL_S, eventually

SEED = int(os.environ.get("ODW_SEED") or 8)


class Node(Relay):
    def __init__(self, folder: Path, *flags: str, stores: tuple[str, ...]) -> None:
        self.metrics = free_address()
        super().__init__(folder, "--metrics-listen", self.metrics, *flags, stores=stores)

    async def gauge(self, name: str) -> int | None:
        async with self.http.get(f"http://{self.metrics}/metrics") as reply:
            rows = [row.split() for row in (await reply.text()).splitlines()]
        return next((int(row[1]) for row in rows if row[0] == f"odw_{name}"), None)

    async def shows(self, name: str, value: int) -> None:
        await eventually(lambda: self.gauge(name), lambda shown: shown == value)


class Cluster(contextlib.AsyncExitStack):
    """Its nodes share a key and a journal."""

    def __init__(self, folder: Path, journal: str, *flags: str, record: str | None = None) -> None:
        super().__init__()
        self.folder, self.flags = folder, flags
        self.stores = ("--journal", journal, "--key", str(folder / "key"), *(("--record", record) if record else ()))
        self.nodes: list[Node] = []

    async def add(self, *stores: str) -> Node:
        """Returns as soon as the new node answers. `stores` are in place of the cluster's."""
        node = Node(self.folder / f"node{len(self.nodes)}", *self.flags, stores=stores or self.stores)
        self.nodes.append(node)
        await self.enter_async_context(node)
        return node

    async def grow(self, count: int) -> list[Node]:
        """Adds nodes, the first of which leads, and waits until they know each other."""
        for _ in range(count):
            await self.add()
        await self.whole()
        return self.nodes

    async def whole(self) -> None:
        for node in self.nodes:
            await node.shows("nodes", len(self.nodes))
            await node.shows("record_up", 1)


class Roamer:
    """A key that connects to any node, and keeps every frame that it hears. It resumes only on a new socket."""

    def __init__(self, nodes: list[Node], key: Key, rng: random.Random) -> None:
        self.nodes, self.rng, self.line = nodes, rng, Line(nodes[0], key)
        self.heard: dict[str, dict[int, Json]] = {}
        self.is_connected = False
        self.connections = 0

    def _keep(self, *messages: Json) -> None:
        for frame in (message for message in messages if message["op"] == "frame"):
            first = self.heard.setdefault(frame["conv"], {}).setdefault(frame["seq"], frame)
            assert first == frame, f"a seq was given twice: {first} and {frame}"

    def harvest(self) -> None:
        self._keep(*self.line.unread)
        self.line.unread.clear()

    async def _connect(self) -> None:
        self.line.relay = self.rng.choice(self.nodes)
        await self.line.connect()
        self.connections += 1
        for conv, frames in list(self.heard.items()):
            after = next(seq for seq in range(len(frames) + 1) if seq + 1 not in frames)
            if after == 0 or kind(frames[after]) != "END":
                await self.line.ws.send_json({"op": "resume", "conv": conv, "after": after})
                end = await self.line.until(lambda m: m["op"] == "reject" or bool(m.get("resumed")))
                if end.get("code") == "unavailable":
                    await self.line.close()
                    raise ConnectionError("the node could not replay")
        self.is_connected = True

    async def connect(self) -> None:
        async with asyncio.timeout(3 * PATIENCE_S):
            while not self.is_connected or self.line.ws.closed:
                self.harvest()
                self.is_connected = False
                # A node that has lost the journal says no welcome.
                with contextlib.suppress(aiohttp.ClientError, ConnectionError, TypeError, AssertionError):
                    await self._connect()
                    return
                await asyncio.sleep(5 * POLL_S)

    async def catch_up(self) -> None:
        """Takes all that has been decided so far: a refusal comes after it."""
        while (await self.say(new_conv(), "CHECKING"))["code"] in ("lost", "unavailable"):
            await asyncio.sleep(POLL_S)
        self.harvest()

    async def say(self, conv: str, verb: str, body: Json | None = None) -> Json:
        """The acknowledgement or the refusal, whose code is `lost` if the socket closed first."""
        await self.connect()
        self.harvest()
        frame = self.line.frame(conv, verb, body or {})
        try:
            answer = await self.line.submit(frame)
        except (aiohttp.ClientError, ConnectionError):
            self.is_connected, answer = False, {"op": "reject", "code": "lost"}
        self._keep(answer)
        return answer


class Load:
    """Agents quote, and each hit races an OFF or a supervisor's halt. It runs for as long as it is entered."""

    def __init__(self, nodes: list[Node], tables: int = 4) -> None:
        self.nodes, self.tables, self.rng = nodes, tables, random.Random(SEED)
        self.convs: dict[str, tuple[Roamer, Roamer, Roamer]] = {}
        self.counts: Counter[str] = Counter()
        self._is_over = False

    async def __aenter__(self) -> Load:
        tables = []
        for _ in range(self.tables):
            taker, operator = await self.nodes[0].desk(), await self.nodes[0].desk()
            lines = [taker, await self.nodes[0].agent(operator), operator]
            tables.append([Roamer(self.nodes, line.key, random.Random(self.rng.random())) for line in lines])
            await asyncio.gather(*(line.close() for line in lines))
        self._tasks = [asyncio.create_task(self._run(*table)) for table in tables]
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        self._is_over = True
        for task in self._tasks if failure else ():
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=bool(failure))

    async def deals_go_on(self, more: int = 10) -> None:
        target = self.counts["deals"] + more

        async def count() -> int:
            for task in self._tasks:
                assert not task.done(), task.result()
            return self.counts["deals"]

        await eventually(count, lambda deals: deals >= target)

    async def _run(self, taker: Roamer, maker: Roamer, operator: Roamer) -> None:
        while not self._is_over:
            conv = new_conv()
            self.convs[conv] = taker, maker, operator
            taker.heard[conv], maker.heard[conv] = {}, {}
            if "seq" in await taker.say(conv, "CALL", {"callee": maker.line.pk, "instrument": "XAU-USD"}):
                await maker.say(conv, "PICKUP")
                for _ in range(10):
                    if not await self._round(conv, taker, maker, operator):
                        break
            while (await taker.say(conv, "END")).get("code") in ("lost", "unavailable"):
                await asyncio.sleep(POLL_S)

    async def _round(self, conv: str, taker: Roamer, maker: Roamer, operator: Roamer) -> bool:
        """Returns whether the line is fit for another."""
        if "seq" not in (quote := await maker.say(conv, "QUOTE", firm())):
            return False
        halts = maker.rng.random() < 0.2

        async def soon(who: Roamer, verb: str, body: Json) -> Json:
            await asyncio.sleep(who.rng.random() / 100)
            return await who.say(conv, verb, body)

        rival = soon(operator, "HALT", {"scope": "conv"}) if halts else soon(maker, "OFF", {})
        hit, _ = await asyncio.gather(soon(taker, "MINE", {"quote_seq": quote["seq"]}), rival)
        self.counts[hit.get("code", "hits")] += 1
        if "seq" in hit:
            if "seq" not in (done := await maker.say(conv, "DONE", {"terms": TERMS})):
                return False
            self.counts["deals"] += "seq" in await taker.say(conv, "CONFIRM", confirmation(hit, done))
        return not halts

    async def audit(self, home: Home) -> None:
        """Holds what each client heard against the transcripts, the record, the bills and `odw relay check`."""
        for roamer in {roamer for table in self.convs.values() for roamer in table}:
            await roamer.catch_up()
        frames: list[Json] = []
        for conv, (taker, maker, operator) in self.convs.items():
            node = self.rng.choice(self.nodes)
            exists = (await node.get(f"/status?conv={conv}"))[0] != 404
            rows = await node.transcript(conv, taker.line.key) if exists else []
            by_seq = {row["seq"]: row for row in rows}
            assert operator.heard.get(conv, {}).items() <= by_seq.items(), "an acknowledged halt was lost"
            for party in taker, maker:
                assert party.heard[conv].items() <= by_seq.items(), "an acknowledged frame was lost"
                assert sorted(party.heard[conv]) == sorted(by_seq), "a connected client missed a frame"
            live = None
            for row in rows:
                if kind(row) == "MINE":
                    assert body(row)["quote_seq"] == live, f"a hit on a dead quote: {row}"
                live = {"QUOTE": row["seq"], "OFF": None, "HALT": None, "MINE": None}.get(kind(row), live)
            frames += rows
        self.counts["frames"] = len(frames)
        await self._audit_record(home, frames)

    async def _audit_record(self, home: Home, frames: list[Json]) -> None:
        node = self.nodes[0]
        await node.shipped()
        stored = [json.loads(message) for (message,) in recorded(node, "SELECT message FROM cdp_msg")]
        ours = [frame["sig"] for frame in stored if frame["conv"] in self.convs]
        assert sorted(ours) == sorted(frame["sig"] for frame in frames)
        verbs = Counter(kind(frame) for frame in stored)
        deals = recorded(node, "SELECT count(*) AS hits, count(tid) AS confirmed FROM confirm_record")
        assert deals == [(verbs["MINE"], verbs["CONFIRM"])]
        bills = (await home.run("--json", "relay", "usage", *node.storage)).reply["usage"]
        assert [sum(bill[name] for bill in bills) for name in ("lines", "messages")] == [verbs["CALL"], len(stored)]
        checked = await home.spawn("relay", "check", *node.storage)
        said = await asyncio.wait_for(checked.communicate(), 10 * PATIENCE_S)
        assert checked.returncode == 0, said
