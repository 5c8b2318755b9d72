"""A market process of the test's own, on loopback, and its HTTP interface."""

from __future__ import annotations

import asyncio
import contextlib
import json
import sqlite3
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from eth_account import Account
from eth_account.signers.local import LocalAccount
from eth_utils.address import to_checksum_address

from .chain import STRANGER, Chain, Contract, init_code
from .chain_party import sign_text
from .encoding import Json
from .process import Server, odw_binary
from .waiting import eventually

START_PATIENCE_S = 600
"""The first start on a machine downloads the model."""

NOBODY = "0x000000000000000000000000000000000000dEaD"


async def task_deal(chain: Chain, fee: int = 0) -> Contract:
    """Deploys a `TaskDeal`. With no fee it is the one that every market lists, and each other fee gives another."""
    return await Contract(chain, "TaskDeal", NOBODY, fee).deploy()


async def another_spec(chain: Chain) -> str:
    """Deploys a copy of `CommandSpec` at a new address."""
    receipt = await chain.send(STRANGER, None, "0x" + init_code("CommandSpec").hex())
    return to_checksum_address(receipt["contractAddress"])


class Market(Server):
    """Follows `chain`, where each block is final at once and USDC counts, with no edge limit, unless a flag differs.

    It takes a free port, and keeps it across restarts.
    """

    def __init__(self, folder: Path, chain: Chain, *flags: object, env: dict[str, str] | None = None) -> None:
        super().__init__(folder, "market")
        self.chain, self.flags = chain, [str(flag) for flag in flags]
        self.env |= env or {}
        self.url = ""
        self.process: asyncio.subprocess.Process | None = None

    async def _end(self) -> None:
        await self.kill()

    async def start(self) -> None:
        """Raises `RuntimeError`, with all that the market said, if it does not start."""
        defaults = {
            "--data": str(self.data),
            "--listen": self.url.removeprefix("http://") or "127.0.0.1:0",
            "--chain": self.chain.url,
            "--token": self.chain.tokens["USDC"].address,
            "--confirmations": "0",
            "--from-block": "1",
            "--edge-limit": "0",
        }
        flags = [word for pair in defaults.items() if pair[0] not in self.flags for word in pair] + self.flags
        with self.log.open("ab") as log:
            self.process = await asyncio.create_subprocess_exec(
                odw_binary(), "--json", "market", "serve", *flags, stdin=DEVNULL, stdout=PIPE, stderr=log, env=self.env
            )
        assert self.process.stdout
        said = (await asyncio.wait_for(self.process.stdout.readline(), START_PATIENCE_S)).decode()
        if "url" not in json.loads(said or "{}"):
            raise RuntimeError(f"the market exited with {await self.process.wait()}: {said}{self.log.read_text()}")
        self.url = json.loads(said)["url"].rstrip("/")

    async def kill(self) -> None:
        """SIGKILL: the market gets no chance to tidy up."""
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                self.process.kill()
            await self.process.wait()

    async def restart(self) -> None:
        await self.kill()
        await self.start()

    def sql(self, statement: str, *values: object) -> list[Any]:
        """Runs a statement on the market's database, behind its back."""
        with contextlib.closing(sqlite3.connect(self.data / "market.db")) as database, database:
            return database.execute(statement, values).fetchall()

    async def request(self, method: str, route: str, token: str = "", **options: Any) -> tuple[int, Json]:
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | options.pop("headers", {})
        async with self.http.request(method, f"{self.url}/{route}", headers=headers, **options) as reply:
            return reply.status, await reply.json(content_type=None)

    async def __call__(self, route: str, token: str = "", /, **body: Any) -> Json:
        """A POST that must succeed."""
        status, answer = await self.request("POST", route, token, json=body)
        assert status == 200, f"{route}: {status} {answer}"
        return answer

    async def refusal(self, route: str, token: str = "", /, **body: Any) -> tuple[int, str]:
        """The status and code of a POST that must fail, with a reason."""
        status, answer = await self.request("POST", route, token, json=body)
        assert status != 200 and answer["error"], f"{route}: {status} {answer}"
        return status, answer["code"]

    async def status(self) -> Json:
        return (await self.request("GET", "status"))[1]

    async def caught_up(self) -> None:
        """Waits until the statistics hold every block that has been mined."""
        head = int(await self.chain.rpc("eth_blockNumber"), 16)
        await eventually(self.status, lambda status: status["indexed_block"] >= head)

    async def login(self, account: LocalAccount) -> Json:
        """A new challenge, answered: the body of a `register` or a `recover_token`."""
        challenge = await self("get_nonce", wallet_address=account.address)
        signature = sign_text(account, challenge["message_to_sign"])
        return {"address": account.address, "signature": signature, "nonce": challenge["nonce"]}

    async def join(self, name: str = "Someone", description: str | None = None, **more: Any) -> Member:
        """Registers a new wallet. With a description, it is listed as a trader."""
        account = Account.create()
        session = await self("register", **await self.login(account), name=name, description=description, **more)
        return Member(self, account, session["auth_token"])


class Member:
    """A wallet that has logged in."""

    def __init__(self, market: Market, account: LocalAccount, token: str) -> None:
        self.market, self.account, self.token = market, account, token
        self.address: str = account.address

    async def __call__(self, route: str, /, **body: Any) -> Json:
        return await self.market(route, self.token, **body)

    async def refusal(self, route: str, /, **body: Any) -> tuple[int, str]:
        return await self.market.refusal(route, self.token, **body)

    async def search(self, kind: str, query: str | None = None, **more: Any) -> list[Json]:
        """`kind` is `trader`, `contract` or `verifier`."""
        results: list[Json] = (await self(f"search_{kind}s", query=query, **more))["results"]
        return results
