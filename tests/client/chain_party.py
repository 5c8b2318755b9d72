"""A stranger's client that settles on chain, written from docs/protocol.md with eth-account."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import Any

from eth_account import Account
from eth_account.messages import encode_defunct, encode_typed_data
from eth_account.signers.local import LocalAccount

from .chain import Chain, Dealer, collar
from .encoding import Json, body, canonical, tid
from .keys import Key
from .line import Line, firm

COLLAR_TICKET = (
    "bytes32 tid,bytes32 transcriptHash,address buyer,address seller,address token,uint8 tokenDecimals,address oracle,"
    "bytes32 feedId,uint128 qty,uint128 price,uint128 strikeLow,uint128 strikeHigh,uint64 expiry,uint64 fundBy"
)


def sign_text(account: LocalAccount, text: str) -> str:
    return account.sign_message(encode_defunct(text=text)).signature.to_0x_hex()


def sign_typed(account: LocalAccount, typed_data: Json) -> str:
    return account.sign_message(encode_typed_data(full_message=typed_data)).signature.to_0x_hex()


def link(key: Key, account: LocalAccount, **fields: str) -> Json:
    message = {"v": "evmlink1", "ed_pk": key.pk, "evm_addr": account.address} | fields
    return message | {"sig_ed": key.sign(canonical(message)), "sig_evm": sign_text(account, canonical(message))}


class Ticket:
    """The `CollarDealV2` ticket of confirmed terms."""

    def __init__(self, terms: Json, tid: str) -> None:
        on = terms["settlement"]
        self.terms, self.tid, self.fund_by = terms, tid, on["fund_by"] // 1000
        self.fields: tuple[Any, ...] = (
            *(bytes.fromhex(tid), bytes.fromhex(on["transcript_hash"]), terms["buyer"]["evm"], terms["seller"]["evm"]),
            *(on["token"]["address"], on["token"]["decimals"], on["oracle"], bytes.fromhex(on["pyth_id"][2:])),
            *(int(Decimal(str(terms[name])).scaleb(18)) for name in ("qty", "price", "strike_low", "strike_high")),
            *(terms["expiry"] // 1000, self.fund_by),
        )
        self.signatures: list[bytes] = []
        """The buyer's and the seller's, if a `Party` dealt it."""

    @classmethod
    def of(cls, deal: Json) -> Ticket:
        return cls(json.loads(deal["untrusted_text"]["terms"]), deal["tid"])

    @property
    def typed_data(self) -> Json:
        on, members = self.terms["settlement"], [member.split() for member in COLLAR_TICKET.split(",")]
        domain = {"name": "ODW CollarDealV2", "version": "1", "chainId": on["chain_id"]}
        return {
            "types": {"CollarTicket": [{"type": kind, "name": name} for kind, name in members]},
            "domain": domain | {"verifyingContract": on["address"]},
            "message": {name: value for (_, name), value in zip(members, self.fields, strict=True)},
        }

    def signer(self, signature: str) -> str:
        return str(Account.recover_message(encode_typed_data(full_message=self.typed_data), signature=signature))


class Party:
    """A desk that sells the example collar, and does nothing on chain until it is told to."""

    def __init__(self, chain: Chain, line: Line) -> None:
        self.chain, self.line, self.account = chain, line, Account.create()
        self.address: str = self.account.address

    async def join(self) -> Party:
        await self.line.relay.register(link(self.line.key, self.account))
        await self.chain.fund(self.address)
        return self

    async def answer(self, caller: Dealer, *flags: str, instrument: str = "XAU-USD") -> tuple[str, Json]:
        """Is called and picks up. Returns the `conv` and the product."""
        await caller("call", self.line.pk, instrument, "--wait", 0, *(flags or collar()))
        call = await self.line.hears("CALL")
        await self.line.say(call["conv"], "PICKUP")
        await caller.hears("pickup", lambda event: event["conv"] == call["conv"])
        return call["conv"], body(call)["product"]

    async def sell(self, buyer: Dealer, *flags: str) -> Ticket:
        """Quotes, is hit, sends DONE, and exchanges wallet signatures."""
        conv, product = await self.answer(buyer, *flags)
        await self.line.say(conv, "QUOTE", firm(product=product))
        taking = buyer.begin("mine", conv, "--qty", 5, "--max", 3345)
        hit = await self.line.hears("MINE")
        fund_by = (hit["rts"] + product["settlement"]["funding_ms"]) // 1000 * 1000
        terms = product | {
            "settlement": product["settlement"] | {"fund_by": fund_by, "transcript_hash": hit["chain"]},
            "instrument": "XAU-USD",
            "qty": 5,
            "price": 3345.0,
            "notional_usd": 16725,
            "deal_id": f"{conv}:{hit['seq']}",
            "conv": conv,
            "buyer": {"ed_pk": buyer.pk, "evm": buyer.address},
            "seller": {"ed_pk": self.line.pk, "evm": self.address},
        }
        done = await self.line.say(conv, "DONE", {"terms": terms})
        ticket = Ticket(terms, tid(conv, done["seq"], hit["chain"]))
        theirs, ours = body(await self.line.hears("CONFIRM"))["evm_sig"], sign_typed(self.account, ticket.typed_data)
        ticket.signatures = [bytes.fromhex(signature[2:]) for signature in (theirs, ours)]
        await self.line.say(conv, "CHAT", {"kind": "evm_sig", "text": ours, "tid": ticket.tid})
        assert (await taking).code == 0
        return ticket

    async def approve(self, amount: int = 775) -> None:
        await self.chain.tokens["USDC"].send(self.address, "approve", self.chain.collars.address, amount * 10**6)

    async def send(self, function: str, ticket: Ticket, *arguments: Any, value: int = 0) -> Json:
        """Calls `CollarDealV2`, with the signatures where it takes them."""
        signatures = ticket.signatures if function.startswith("open") else []
        return await self.chain.collars.send(
            self.address, function, ticket.fields, *signatures, *arguments, value=value
        )
