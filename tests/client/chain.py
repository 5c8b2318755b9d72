"""A chain of the test's own: anvil on loopback, with the templates, practice tokens, an oracle and Hermes."""

from __future__ import annotations

import contextlib
import functools
import json
import subprocess
from datetime import UTC, datetime, timedelta
from typing import Any

import aiohttp
from eth_abi.abi import decode, encode
from eth_utils.address import to_checksum_address
from eth_utils.crypto import keccak

from .chain_services import Hermes, Provider
from .cli import Profile
from .encoding import Json
from .process import ROOT, free_address
from .waiting import PATIENCE_S, eventually

CHAIN_ID = 31337
DEPLOYER = "0x4e59b44847b379578588920cA78FbF26c0B4956C"
STRANGER = "0x" + "57" * 20
DECIMALS = {"USDC": 6, "WETH": 18}
START = 100_000
"""How much of each token a funded wallet has."""

_soon = datetime.now(UTC).replace(hour=15, minute=0, second=0, microsecond=0) + timedelta(days=2)
EXPIRY = int((_soon + timedelta(days=(2 - _soon.weekday()) % 7)).timestamp())
"""A Wednesday, when gold trades, in seconds."""
VOID_AT = EXPIRY + 30 * 86_400 + 1
"""The first second at which an unsettled collar can be voided."""


def terms(**settings: object) -> list[str]:
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def collar(**changes: object) -> list[str]:
    """The flags of the example collar. At 3345 for 5, the buyer posts 725 and the seller 775."""
    return terms(**{"schema": "collar1", "strike_low": 3200, "strike_high": 3500, "expiry": EXPIRY * 1000} | changes)


@functools.cache
def artifact(name: str) -> Json:
    loaded: Json = json.loads((ROOT / "crates/odw-chain/artifacts" / f"{name}.json").read_text())
    return loaded


def init_code(name: str, *arguments: Any) -> bytes:
    inputs = [kind for item in artifact(name)["abi"] if item["type"] == "constructor" for kind in _kinds(item)]
    return bytes.fromhex(artifact(name)["bytecode"][2:]) + encode(inputs, arguments)


def _kinds(item: Json, part: str = "inputs") -> list[str]:
    return [f"({','.join(_kinds(one, 'components'))})" if "components" in one else one["type"] for one in item[part]]


class Contract:
    """An artifact, at the address that the standard deployer gives it."""

    def __init__(self, chain: Chain, name: str, *arguments: Any) -> None:
        self.chain, self.name, self.init_code = chain, name, init_code(name, *arguments)
        digest = keccak(b"\xff" + bytes.fromhex(DEPLOYER[2:]) + bytes(32) + keccak(self.init_code))
        self.address: str = to_checksum_address(digest[12:])

    async def deploy(self) -> Contract:
        await self.chain.send(STRANGER, DEPLOYER, "0x" + (bytes(32) + self.init_code).hex())
        return self

    def _function(self, name: str) -> Json:
        abi: list[Json] = artifact(self.name)["abi"]
        return next(item for item in abi if item.get("name") == name)

    def data(self, function: str, *arguments: Any) -> str:
        kinds = _kinds(self._function(function))
        return "0x" + (keccak(text=f"{function}({','.join(kinds)})")[:4] + encode(kinds, arguments)).hex()

    async def view(self, function: str, *arguments: Any) -> Any:
        output = await self.chain.rpc("eth_call", {"to": self.address, "data": self.data(function, *arguments)})
        values = decode(_kinds(self._function(function), "outputs"), bytes.fromhex(output[2:]))
        return values[0] if len(values) == 1 else values

    async def send(self, sender: str, function: str, *arguments: Any, value: int = 0) -> Json:
        return await self.chain.send(sender, self.address, self.data(function, *arguments), value)


class Chain:
    """Mines each transaction at once. `send` speaks for any address, so tests need keys only to sign messages."""

    async def __aenter__(self) -> Chain:
        anvil = next(ROOT.glob("contracts/node_modules/@foundry-rs/anvil-*/bin/anvil"), None)
        assert anvil, "anvil is missing; contracts/install.sh installs it"
        host, port = free_address().split(":")
        self.url = f"http://{host}:{port}"
        flags = ["--host", host, "--port", port, "--auto-impersonate", "--accounts", "1", "--quiet"]
        async with contextlib.AsyncExitStack() as stack:
            process = stack.enter_context(subprocess.Popen([str(anvil), *flags], stdout=subprocess.DEVNULL))
            stack.callback(process.kill)
            self._http = await stack.enter_async_context(aiohttp.ClientSession())
            self.hermes = await stack.enter_async_context(Hermes())
            await eventually(self._is_up)
            await self.give_gas(STRANGER)
            self.tokens = {
                symbol: await Contract(self, "PracticeToken", symbol, symbol, places).deploy()
                for symbol, places in DECIMALS.items()
            }
            self.oracle = await Contract(self, "PracticeOracle").deploy()
            self.collars = await Contract(self, "CollarDealV2").deploy()
            self.swaps = await Contract(self, "SwapDeal").deploy()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def _is_up(self) -> bool:
        with contextlib.suppress(aiohttp.ClientConnectionError):
            return bool(await self.rpc("eth_chainId"))
        return False

    async def provider(self) -> Provider:
        """A new proxy of this chain, which lasts as long as the chain."""
        return await self._stack.enter_async_context(Provider(self.url, self._http))

    async def rpc(self, method: str, *params: Any) -> Any:
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        async with self._http.post(self.url, json=call) as reply:
            answer = await reply.json()
        assert "error" not in answer, f"{method}: {answer['error']}"
        return answer["result"]

    async def send(self, sender: str, to: str | None, data: str, value: int = 0, **more: str) -> Json:
        """Returns the receipt of a transaction, which must succeed."""
        call = {"from": sender, "to": to, "data": data, "value": hex(value)} | more
        sent = await self.rpc("eth_sendTransaction", call)
        receipt: Json = await eventually(lambda: self.rpc("eth_getTransactionReceipt", sent))
        assert receipt["status"] == "0x1", receipt
        return receipt

    async def mine(self, blocks: int = 1) -> None:
        await self.rpc("anvil_mine", hex(blocks))

    async def warp(self, time: int) -> None:
        """Mines a block at this time, in seconds. A deal struck afterwards has lapsed already."""
        await self.rpc("evm_mine", time)

    async def expire(self, price: int) -> None:
        self.hermes.ticks[EXPIRY] = price
        await self.warp(EXPIRY)

    async def give_gas(self, address: str, wei: int = 10**20) -> None:
        await self.rpc("anvil_setBalance", address, hex(wei))

    async def fund(self, address: str, amount: int = START) -> None:
        await self.give_gas(address)
        for symbol, token in self.tokens.items():
            await token.send(STRANGER, "mint", address, amount * 10 ** DECIMALS[symbol])

    async def balance(self, address: str, symbol: str = "USDC") -> int:
        return _whole(await self.tokens[symbol].view("balanceOf", address), symbol)

    async def allowance(self, address: str) -> int:
        """The USDC that `CollarDealV2` may take."""
        return _whole(await self.tokens["USDC"].view("allowance", address, self.collars.address), "USDC")

    async def sent(self, address: str) -> int:
        """How many transactions an address has had mined."""
        return int(await self.rpc("eth_getTransactionCount", address, "latest"), 16)

    async def sender_of(self, tx: str) -> str:
        return to_checksum_address((await self.rpc("eth_getTransactionByHash", tx))["from"])

    async def configure(self, profile: Profile, *, limit: int = START, rpc: str | None = None) -> None:
        """Gives a profile this chain and this Hermes, with an escrow limit for each token."""
        flags = ["--rpc", rpc or self.url, "--oracle", self.oracle.address, "--confirmations", "2"]
        for symbol, token in self.tokens.items():
            flags += ["--token", f"{symbol}={token.address}", "--escrow-limit", f"{symbol}={limit}"]
        await profile("chain", "set", *flags, "--hermes", self.hermes.origin, "--hermes-key", Hermes.KEY)

    async def equip(self, profile: Profile, *, limit: int = START, rpc: str | None = None) -> Dealer:
        """Configures a profile, and gives it a new wallet, linked and funded."""
        await self.configure(profile, limit=limit, rpc=rpc)
        dealer = Dealer(profile, (await profile("wallet", "new"))["address"])
        await self.fund(dealer.address)
        return dealer


def _whole(units: int, symbol: str) -> int:
    whole, rest = divmod(units, int(10 ** DECIMALS[symbol]))
    assert rest == 0, f"{units} is not a whole number of {symbol}"
    return whole


class Dealer(Profile):
    """A profile with a linked wallet."""

    def __init__(self, profile: Profile, address: str) -> None:
        super().__init__(profile.home, profile.code)
        self.pk, self.env, self.address = profile.pk, profile.env, address

    async def buy(self, seller: Profile, *flags: str, instrument: str = "XAU-USD") -> Json:
        """Buys 5 at 3345 on a new line, by default as the example collar. Returns the deal once both have it."""
        conv = await self.call(seller, *(flags or collar()), instrument=instrument)
        await seller("quote", conv, "/3345", "--qty", 5, "--firm", "10m")
        await self("mine", conv, "--qty", 5, "--max", 3345, "--wait", PATIENCE_S)
        await seller.hears("deal", lambda event: event["conv"] == conv and event["deal"]["tid"])
        deal: Json = (await self.hears("deal", lambda event: event["conv"] == conv and event["deal"]["tid"]))["deal"]
        return deal

    async def progress(self, tid: str, saying: str = "", **fields: object) -> Json:
        """Waits until the keeper's progress with a deal has these fields, and says this of what is next."""
        async with self.socket() as rpc:

            async def read() -> Json:
                found = [deal.get("settlement") for deal in (await rpc("deals"))["deals"] if deal["tid"] == tid]
                return dict(found[0]["progress"]) if found and found[0] else {"next": ""}

            return await eventually(read, lambda now: saying in now["next"] and now | fields == now)
