"""A client with no manners, for servers that the test has started on this machine."""

import asyncio
import contextlib
import json
import os
import resource
import socket
import ssl
import struct
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from client import PATIENCE_S

KIB, MIB = 1 << 10, 1 << 20
CAPS_MIB = {"relay": 64, "handset": 16, "mcp": 64, "mcp with a thread for each call": 512, "demo": 64, "market": 256}
ENDLESS_BYTES = 512 * MIB
"""More than any cap, so a server that keeps it all dies."""

NESTED = {"lists": b"[" * 30_000 + b"]" * 30_000, "objects": b'{"a":' * 10_000 + b"0" + b"}" * 10_000}
"""Valid JSON that fits in a message."""

CONTINUATION, TEXT, CLOSE, PING = 0, 1, 8, 9


def cap(pid, kind):
    """Caps the private memory of a process that has started, thread stacks included. Beyond that, it aborts."""
    resource.prlimit(pid, resource.RLIMIT_DATA, (CAPS_MIB[kind] * MIB,) * 2)


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


@dataclass
class Target:
    """A listener: a loopback URL or a Unix socket, a path that takes a GET, and one that takes a POST."""

    where: str | Path
    get: str = "/status"
    post: str = "/reg/desk"
    tls: ssl.SSLContext | None = None
    source: str = "127.0.0.1"

    async def connect(self):
        if isinstance(self.where, Path):
            return Peer(*await asyncio.open_unix_connection(self.where, limit=MIB))
        url = urlsplit(self.where)
        assert url.hostname == "127.0.0.1" and url.port
        return Peer(*await asyncio.open_connection(url.hostname, url.port, ssl=self.tls, local_addr=(self.source, 0)))

    async def send(self, data):
        peer = await self.connect()
        peer.writer.write(data)
        return peer

    async def ask(self, data):
        with await self.send(data) as peer:
            return await peer.response()

    async def serves(self):
        assert (await self.ask(head("GET", self.get)))[0] == 200

    def posting(self, body, *headers, length=None):
        size = f"Content-Length: {length or len(body)}"
        return head("POST", self.post, "Content-Type: application/json", size, *headers) + body

    async def websocket(self):
        """A socket, and its challenge."""
        key = "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ=="
        upgrade = head("GET", "/ws", "Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", key)
        peer = await self.send(upgrade)
        assert (await peer.response())[0] == 101
        return peer, await peer.message()


def head(method, path, *headers):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: 127.0.0.1", *headers, "", ""]).encode()


def frame(opcode, payload, is_last=True, length=None):
    """A WebSocket frame with a mask of zeros. `length` is what it claims to hold."""
    length = length or len(payload)
    size = bytes([128 | length]) if length < 126 else b"\xff" + struct.pack(">Q", length)
    return bytes([128 * is_last | opcode]) + size + bytes(4) + payload


class Peer:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.writer.transport.abort()

    def stop_reading(self):
        self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KIB)
        self.writer.transport.pause_reading()

    def is_held(self):
        """Whether the server's end of this TCP connection exists. A client that reads nothing is told late."""
        ports = (self.writer.get_extra_info(end)[1] for end in ("peername", "sockname"))
        return ":{:04X} 0100007F:{:04X} 01 ".format(*ports) in Path("/proc/net/tcp").read_text()

    async def pour(self, piece, total=ENDLESS_BYTES, stall_s=PATIENCE_S):
        """Repeats `piece`, and returns how that ended: `sent`, `stalled` or `cut off`."""
        try:
            for _ in range(total // len(piece)):
                self.writer.write(piece)
                await asyncio.wait_for(self.writer.drain(), stall_s)
                await asyncio.sleep(0)
        except TimeoutError:
            return "stalled"
        except OSError:
            return "cut off"
        return "sent"

    async def response(self):
        """The status and body of an HTTP response."""
        async with asyncio.timeout(PATIENCE_S):
            first, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().lower().strip().split("\r\n")
            length = dict(line.split(": ", 1) for line in lines).get("content-length", 0)
            return int(first.split()[1]), await self.reader.readexactly(int(length))

    async def message(self):
        """The next WebSocket text message. A close frame reads as `{"closed": code}`."""
        async with asyncio.timeout(PATIENCE_S):
            while True:
                kind, length = await self.reader.readexactly(2)
                if length >= 126:
                    length = int.from_bytes(await self.reader.readexactly(2 if length == 126 else 8))
                payload = await self.reader.readexactly(length)
                if kind & 15 in (TEXT, CLOSE):
                    return json.loads(payload) if kind & 15 == TEXT else {"closed": int.from_bytes(payload[:2])}

    async def line(self):
        return json.loads(await asyncio.wait_for(self.reader.readline(), PATIENCE_S))

    async def rest(self, patience_s=PATIENCE_S):
        """All that comes until the server hangs up."""
        heard = b""
        async with asyncio.timeout(patience_s):
            with contextlib.suppress(ConnectionError, ssl.SSLError):
                while part := await self.reader.read(MIB):
                    heard += part
        return heard
