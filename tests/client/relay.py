"""A relay process of the test's own, on loopback, and its HTTP interface."""

from __future__ import annotations

import asyncio
import contextlib
import subprocess
from pathlib import Path
from typing import Any

import aiohttp

from .encoding import Json, check_signatures, now, sha256
from .keys import Key
from .line import Line
from .process import Server, free_address, odw_binary
from .waiting import PATIENCE_S, POLL_S, eventually


class Relay(Server):
    """Keeps its address across restarts, and `stores`, the flags that name its databases and its key.

    The edge limit is off unless a flag sets it.
    """

    def __init__(self, folder: Path, *flags: str, stores: tuple[str, ...] = ()) -> None:
        super().__init__(folder, "relay")
        self.stores, self.flags = stores, flags
        self.address = free_address()
        self.url = f"http://{self.address}"
        self.pk = ""
        self.lines: list[Line] = []
        self.process: subprocess.Popen[bytes] | None = None

    async def _end(self) -> None:
        self.kill()
        for line in self.lines:
            await line.close()

    def _command(self, address: str, flags: tuple[str, ...]) -> list[str]:
        edge = () if "--edge-limit" in flags else ("--edge-limit", "0")
        return [str(odw_binary()), "relay", "serve", *self.storage, "--listen", address, *edge, *flags]

    @property
    def storage(self) -> tuple[str, ...]:
        """The flags with which `odw relay check` and its like find this relay's data."""
        return ("--data", str(self.data), *self.stores)

    async def start(self, *flags: str) -> None:
        """Starts the relay with `flags`, or else with those that it last had."""
        self.flags = flags or self.flags
        command = self._command(self.address, self.flags)
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self.env)
        async with asyncio.timeout(PATIENCE_S):
            while self.process.poll() is None:
                with contextlib.suppress(aiohttp.ClientConnectionError):
                    self.pk = (await self.read("/status"))["relay_pk"]
                    return
                await asyncio.sleep(POLL_S)
        raise RuntimeError(f"the relay exited at start:\n{self.log.read_text()}")

    def refuses_to_start(self, *flags: str) -> str:
        """Runs another relay on this data folder, expects it to fail, and returns what it said."""
        command = self._command(free_address(), flags)
        run = subprocess.run(command, capture_output=True, text=True, env=self.env, timeout=PATIENCE_S)
        assert run.returncode > 0 and "panicked" not in run.stderr, run
        return run.stderr

    def kill(self) -> None:
        """SIGKILL: the relay gets no chance to tidy up."""
        if self.process:
            self.process.kill()
            self.process.wait()

    async def restart(self, *lines: Line) -> None:
        """Kills the relay, starts it on the same port, and reconnects `lines`."""
        self.kill()
        await self.start()
        for line in lines:
            await line.close()
            await line.connect()

    def authorization(self, key: Key, method: str, path: str, ts: int | None = None) -> str:
        ts = ts or now()
        return f"ODW {key.pk}:{ts}:" + key.sign(f"odw-http1|{self.pk}|{method}|{path}|{ts}")

    async def request(self, method: str, path: str, authorization: str | None = None, **body: Any) -> tuple[int, Json]:
        headers = {"Authorization": authorization} if authorization else {}
        async with self.http.request(method, self.url + path, headers=headers, **body) as reply:
            return reply.status, await reply.json(content_type=None)

    async def get(self, path: str, key: Key | None = None) -> tuple[int, Json]:
        return await self.request("GET", path, self.authorization(key, "GET", path) if key else None)

    async def post(self, path: str, body: Json, key: Key | None = None) -> tuple[int, Json]:
        return await self.request("POST", path, self.authorization(key, "POST", path) if key else None, json=body)

    async def read(self, path: str, key: Key | None = None) -> Json:
        """A GET that must succeed."""
        status, answer = await self.get(path, key)
        assert status == 200, f"{path}: {status} {answer}"
        return answer

    async def register(self, document: Json, refused: str | None = None) -> None:
        """Posts a document to the path of its kind. It must be taken, or be `refused` with that code."""
        status, answer = await self.post("/reg/" + document["v"].removesuffix("1"), document)
        if refused:
            assert 400 <= status < 500 and answer["code"] == refused and " " in answer["error"], (status, answer)
        else:
            assert status == 200, answer

    async def challenge(self, **options: Any) -> tuple[aiohttp.ClientWebSocketResponse, Json]:
        """A bare socket, and its first message."""
        ws = await self.http.ws_connect(self.url + "/ws", **options)
        return ws, await ws.receive_json(timeout=PATIENCE_S)

    def hello(self, key: Key, challenge: Json) -> Json:
        return {"op": "hello", "pk": key.pk, "sig": key.sign(f"odw-hello1|{self.pk}|{challenge['nonce']}")}

    async def greet(self, key: Key, **hello: Any) -> tuple[aiohttp.ClientWebSocketResponse, Json]:
        """A bare socket that nobody reads, and its welcome."""
        ws, challenge = await self.challenge()
        await ws.send_json(self.hello(key, challenge) | hello)
        welcome = await ws.receive_json(timeout=PATIENCE_S)
        assert welcome["op"] == "welcome", welcome
        return ws, welcome

    async def line(self, key: Key | None = None, **hello: Any) -> Line:
        """Connects a key without registering it."""
        return await Line(self, key or Key()).connect(**hello)

    async def desk(self, code: str | None = None, **hello: Any) -> Line:
        key = Key()
        await self.register(key.document("desk1", code=code or "D" + key.pk[:10]))
        return await self.line(key, **hello)

    async def agent(self, operator: Line, **mandate: Any) -> Line:
        key = Key()
        await self.register(key.document("agent1", mandate=operator.key.mandate(key, **mandate)))
        return await self.line(key)

    async def pair(self) -> tuple[Line, Line, str]:
        """A caller, a callee, and their conversation, picked up."""
        taker, maker = await self.desk(), await self.desk()
        return taker, maker, await taker.talk_to(maker)

    async def shipped(self) -> None:
        """Waits until the record has caught up. No message announces that."""
        await eventually(lambda: self.read("/status"), lambda status: not status["unshipped"])

    async def transcript(self, conv: str, key: Key) -> list[Json]:
        """The whole conversation, with its numbering, chain, times, signatures and receipts checked."""
        rows: list[Json] = []
        chain, rts, after = sha256("cdp:" + conv), 0, 0
        while after is not None:
            page = await self.read(f"/pub/cdp_msg?conv={conv}&after={after}", key)
            for row in page["rows"]:
                chain = sha256(chain + row["sig"])
                assert (row["conv"], row["seq"], row["chain"]) == (conv, len(rows) + 1, chain), "broken chain"
                assert row["rts"] >= rts, "relay time went back"
                check_signatures(self.pk, row)
                rts = row["rts"]
                rows.append(row)
            after = page["next"]
        return rows
