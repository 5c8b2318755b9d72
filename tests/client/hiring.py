"""Hired work: the parties on MCP, the verifiers, and an escrow as the chain shows it."""

from __future__ import annotations

import asyncio
import json
from decimal import Decimal
from typing import Any

from eth_abi.abi import encode
from eth_utils.crypto import keccak

from .agent import Mcp
from .chain import START, Chain, Contract, Dealer
from .cli import Profile
from .encoding import Json
from .waiting import PATIENCE_S, eventually

TASK, CHECK, GOOD, BAD = "Write a note on gold", "grep -q gold", "gold is up\n", "silver is up\n"
REWARD, FEE = 40, 2
STATES = (
    *("NOT_CREATED", "WAITING_ACCEPT", "WAITING_CLAIM", "WAITING_CONFIRM", "VERIFYING", "SETTLING"),
    *("COMPLETED", "VIOLATED", "CANCELLED", "FORFEITED"),
)


def units(amount: object) -> int:
    return int(Decimal(str(amount)).scaleb(6))


def guide_of(reply: Json) -> Json:
    """The action guide, which every result about a task must have."""
    guide: Json = reply.get("guide", {})
    assert guide.get("role") in ("hirer", "worker") and guide["state"] in STATES and guide["if_you_do_nothing"], reply
    assert f"You are the {guide['role']}" in reply["message"] or reply.get("code") != "wrong_state", reply
    return guide


class Verifier(Dealer):
    """A desk that can run `odw verifier serve`."""

    async def serve(self, *flags: object, fee: object = FEE) -> Verifier:
        """With no flags, it runs `grep -q` for any word. The home checks its log for a panic."""
        await self.kill()
        args = ("--as", self.code, "--json", "verifier", "serve", "--fee", fee, *(flags or ("--allow", "grep -q {}")))
        with (self.folder / "line.log").open("a") as log:
            self.process = process = await self.home.spawn(*args, stderr=log)
        assert process.stdout
        assert json.loads(await asyncio.wait_for(process.stdout.readline(), PATIENCE_S))["outcome"] == "ok"
        await self.status()
        return self


async def allow(profile: Profile, *verifiers: Dealer) -> None:
    await profile("chain", "set", *(f"--verifier={verifier.code}={verifier.address}" for verifier in verifiers))


class Hand:
    """A hirer or a worker, as a model drives it. `profile` is its command line."""

    def __init__(self, profile: Profile, address: str, mcp: Mcp) -> None:
        self.profile, self.code, self.address, self.mcp = profile, profile.code, address, mcp

    async def act(self, deal: Escrow, action: str = "status", outcome: str = "ok", **more: Any) -> Json:
        """`task_act`, which must have this outcome and give the guide."""
        reply = await self.mcp("task_act", tid=deal.tid, action=action, **more)
        assert reply["outcome"] == outcome, reply
        guide_of(reply)
        return reply

    async def sees(self, deal: Escrow, state: str, **fields: object) -> Json:
        """Waits for the keeper's guide to show this. Unlike `task_act`, it does not prompt the keeper."""
        wanted = fields | {"state": state}
        async with self.profile.socket() as rpc:
            reply = await eventually(
                lambda: rpc("deals", tid=deal.tid), lambda now: wanted.items() <= now.get("guide", {}).items()
            )
        return guide_of(reply)

    async def quote_for(self, worker: Hand, check: str = CHECK, **more: Any) -> str:
        """The id of the cheapest verifier's quote."""
        reply = await self.mcp("request_sign", worker=worker.code, params=check, **more)
        assert reply["outcome"] == "ok", reply
        return str(reply["quotes"][0]["quote"])

    async def pick_up(self) -> Json:
        """Answers the next call."""
        conv = (await self.profile.hears("ring"))["conv"]
        reply = await self.mcp("cdp_pickup", line=conv)
        assert reply["outcome"] == "ok", reply
        return reply

    async def ask_price(self, conv: str, price: object = REWARD) -> Json:
        return await self.mcp("cdp_quote", line=conv, offer=price, qty=1, ttl_s=60, token=await self.mcp.token(conv))


class Escrow:
    """A confirmed task. Its ticket is rebuilt from the terms as docs/protocol.md says."""

    def __init__(self, chain: Chain, deal: Json) -> None:
        self.chain, self.tid, self.conv = chain, str(deal["tid"]), str(deal["conv"])
        terms = self.terms = json.loads(deal["untrusted_text"]["terms"])
        on, quote = terms["settlement"], terms["quote"]
        self.contract = Contract(chain, "TaskDeal", terms["treasury"], terms["protocol_fee"])
        assert on["address"] == self.contract.address
        self.ticket = (
            *(bytes.fromhex(self.tid), bytes.fromhex(on["transcript_hash"]), terms["buyer"]["evm"]),
            *(terms["seller"]["evm"], on["token"]["address"], units(terms["qty"] * terms["price"])),
            *(keccak(text=terms["task"]), quote["verifier"], quote["spec"]),
            *(keccak(encode(["string"], [terms["params"]])), units(quote["fee"])),
            *(terms["timeouts"][step] for step in ("accept", "deliver", "review", "verify", "settle")),
        )

    async def status(self) -> Json:
        state, deadline, delivered, _, proposer, to_worker, *_ = await self.contract.view("status", self.ticket)
        proposal = (proposer, to_worker) if int(proposer, 16) else None
        return {"state": STATES[state], "deadline": deadline, "delivered": delivered, "proposal": proposal}

    async def reaches(self, state: str) -> Json:
        return await eventually(self.status, lambda now: now["state"] == state)

    async def warp(self, state: str, seconds: int = 1) -> None:
        """Waits for a state, and mines a block this long after its deadline."""
        await self.chain.warp((await self.reaches(state))["deadline"] + seconds)

    async def send(self, sender: str, function: str, *arguments: Any) -> None:
        """Calls the contract without a handset. anvil's own estimate has no margin, and now and then falls short."""
        data = self.contract.data(function, self.ticket, *arguments)
        await self.chain.send(sender, self.contract.address, data, gas=hex(500_000))

    async def reason(self) -> str:
        """The words that the verifier published with its verdict."""
        topic = "0x" + keccak(text="ResultReported(bytes32,address,bytes32,int8,string)").hex()
        query = {"address": self.contract.address, "fromBlock": "0x0", "topics": [topic, "0x" + self.tid]}
        (log,) = await eventually(lambda: self.chain.rpc("eth_getLogs", query))
        return bytes.fromhex(log["data"][2:])[128:].rstrip(b"\0").decode()


class Job:
    """A hirer, a worker and a verifier that both allow."""

    def __init__(self, chain: Chain, hirer: Hand, worker: Hand, judge: Verifier) -> None:
        self.chain, self.hirer, self.worker, self.judge = chain, hirer, worker, judge

    def begin_hire(self, quote: str, **more: Any) -> int:
        order = {"worker": self.worker.code, "task": TASK, "max_reward": 50, "quote": quote} | more
        return self.hirer.mcp.begin("task_hire", **order)

    async def try_hire(self, quote: str, **more: Any) -> Json:
        """`task_hire`, to which the worker does nothing."""
        return await self.hirer.mcp.answer(self.begin_hire(quote, **more))

    async def haggle(self, quote: str, price: object = REWARD, **more: Any) -> Json:
        """`task_hire`, to which the worker answers with its price."""
        hiring = self.begin_hire(quote, **more)
        asked = await self.worker.ask_price((await self.worker.pick_up())["line"]["conv"], price)
        assert asked["outcome"] == "ok", asked
        return await self.hirer.mcp.answer(hiring)

    async def struck(self) -> Escrow:
        """Waits until both sides have the next deal."""
        await self.worker.profile.deal()
        return Escrow(self.chain, await self.hirer.profile.deal())

    async def hire(self, quote: str | None = None, **more: Any) -> Escrow:
        reply = await self.haggle(quote or await self.hirer.quote_for(self.worker), **more)
        assert reply["outcome"] == "dealt" and guide_of(reply)["role"] == "hirer", reply
        return await self.struck()

    async def started(self, quote: str | None = None, **more: Any) -> Escrow:
        deal = await self.hire(quote, **more)
        await self.worker.sees(deal, "WAITING_CLAIM")
        return deal

    async def delivered(self, text: str = GOOD, quote: str | None = None, **more: Any) -> Escrow:
        deal = await self.started(quote, **more)
        await self.worker.act(deal, "deliver", text=text)
        await self.hirer.sees(deal, "WAITING_CONFIRM", has_file=True)
        return deal

    async def unresolved(self) -> Escrow:
        """A delivery on which the verifier, by hand, has reported that it cannot decide."""
        deal = await self.delivered()
        await self.judge.kill()
        await self.hirer.act(deal, "verify")
        await deal.reaches("VERIFYING")
        await deal.send(self.judge.address, "reportResult", 0, "")
        for hand in self.hirer, self.worker:
            await hand.sees(deal, "SETTLING")
        return deal

    async def gains(self, hirer: int = 0, worker: int = 0, judge: int = 0) -> None:
        """Waits until each wallet has gained this much USDC since the start."""

        async def read() -> list[int]:
            return [await self.chain.balance(one.address) - START for one in (self.hirer, self.worker, self.judge)]

        await eventually(read, lambda now: now == [hirer, worker, judge])
