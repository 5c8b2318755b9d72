"""The Python client's end of a sealed line."""

from __future__ import annotations

import json
from typing import Any

from .cli import Profile
from .encoding import Json, body, tid
from .keys import seal, unseal
from .line import TERMS, Line, firm


class SealedEnd:
    def __init__(self, line: Line, conv: str, their_greeting: Json) -> None:
        self.line, self.conv, self.their_greeting = line, conv, their_greeting
        self.key = line.key.conversation_key(their_greeting["x25519_pk"], conv)

    @classmethod
    async def called_by(cls, caller: Profile, line: Line, *flags: object, **pickup: Any) -> SealedEnd:
        conv = (await caller("call", line.pk, "XAU-USD", "--sealed", "--wait", 0, *flags))["line"]["conv"]
        call = await line.next("frame", conv=conv, seq=1)
        await line.say(conv, "PICKUP", {"x25519_pk": line.key.x25519_pk} | pickup)
        await caller.hears("pickup", lambda event: event["conv"] == conv)
        return cls(line, conv, body(call))

    @classmethod
    async def calling(cls, callee: Profile, line: Line) -> SealedEnd:
        conv = await line.ring(callee.key, sealed=True, x25519_pk=line.key.x25519_pk)
        await callee.hears("ring", lambda event: event["conv"] == conv)
        await callee("pickup", conv)
        return cls(line, conv, body(await line.next("frame", conv=conv, seq=2)))

    def sealed(self, verb: str, plaintext: Json) -> Json:
        return seal(self.key, self.conv, verb, self.line.pk, plaintext)

    async def say(self, verb: str, plaintext: Json, **clear: Any) -> Json:
        return await self.line.say(self.conv, verb, self.sealed(verb, plaintext) | clear)

    async def hears(self, verb: str) -> tuple[Json, Json]:
        """The other side's next frame with this verb, and its plaintext."""
        frame = await self.line.hears(verb)
        return frame, unseal(self.key, frame)

    async def buy(self) -> str:
        """Hits their next quote, and confirms. Returns the `tid`."""
        quote, _ = await self.hears("QUOTE")
        hit = await self.say("MINE", {"quote_seq": quote["seq"]})
        done, said = await self.hears("DONE")
        deal = tid(self.conv, done["seq"], hit["chain"])
        confirm = {"terms": said["terms"], "transcript_hash": hit["chain"], "tid": deal}
        await self.say("CONFIRM", confirm, done_seq=done["seq"], hit_seq=hit["seq"])
        return deal

    async def sell(self, buyer: Profile) -> str:
        """Quotes, has `buyer` hit, and sends DONE. Returns the `tid`."""
        quote = await self.say("QUOTE", firm())
        taking = buyer.begin("mine", self.conv, "--qty", 5, "--max", 3345)
        hit, said = await self.hears("MINE")
        assert said == {"quote_seq": quote["seq"]}
        done = await self.say("DONE", {"terms": TERMS})
        confirm, said = await self.hears("CONFIRM")
        assert (said["terms"], said["transcript_hash"]) == (TERMS, hit["chain"])
        assert (body(confirm)["done_seq"], body(confirm)["hit_seq"]) == (done["seq"], hit["seq"])
        assert (await taking).code == 0
        return tid(self.conv, done["seq"], hit["chain"])

    async def flush(self, listener: Profile) -> None:
        """Returns once `listener` has acted on all that this end has said."""
        marker = json.dumps(self.line.counters)
        await self.say("CHAT", {"text": marker})
        await listener.hears("chat", lambda event: event["untrusted_text"]["text"] == marker)


async def buy(taker: Profile, maker: Profile, conv: str, price: object = 3345, qty: object = 5) -> str:
    """One handset buys from another, on a clear or a sealed line. Returns the `tid`."""
    await maker("quote", conv, f"/{price}", "--qty", qty, "--firm", "10m")
    await taker("mine", conv, "--qty", qty, "--max", price)
    deal: str = (await taker.deal())["tid"]
    assert (await maker.deal())["tid"] == deal
    return deal
