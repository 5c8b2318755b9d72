"""JSON-RPC, one message to a line, as the handset's socket and `odw mcp` speak it."""

import asyncio
import json
from typing import Any

from .encoding import Json
from .waiting import PATIENCE_S


class JsonRpc:
    """Responses may come in any order."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer, self._sent = reader, writer, 0
        self._responses: dict[int, Json] = {}

    def notify(self, method: str, **members: Any) -> None:
        self._writer.write(json.dumps({"jsonrpc": "2.0", "method": method} | members).encode() + b"\n")

    def _request(self, method: str, params: Json) -> int:
        self._sent += 1
        self.notify(method, id=self._sent, params=params)
        return self._sent

    async def response(self, sent: int) -> Json:
        while sent not in self._responses:
            response = json.loads(await asyncio.wait_for(self._reader.readline(), PATIENCE_S))
            self._responses[response.get("id")] = response
        return self._responses[sent]


class Rpc(JsonRpc):
    """One connection to a handset's socket. Its requests start in the order in which they are sent."""

    def send(self, method: str, /, **params: Any) -> int:
        return self._request(method, params)

    async def result(self, sent: int) -> Json:
        response = await self.response(sent)
        assert "result" in response, response
        result: Json = response["result"]
        return result

    async def __call__(self, method: str, /, **params: Any) -> Json:
        return await self.result(self.send(method, **params))

    async def begin(self, method: str, /, **params: Any) -> int:
        """Sends a request, and returns once the handset has started on it."""
        sent = self.send(method, **params)
        await self("status")
        return sent
