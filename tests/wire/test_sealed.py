"""What the relay does on a line that it cannot read."""

import pytest
from client import TERMS, firm, new_conv, seal, tid, unseal


class Sealed:
    """A sealed line that has been picked up."""

    @classmethod
    async def between(cls, taker, maker):
        self = cls()
        self.conv = await taker.ring(maker, sealed=True, x25519_pk=taker.key.x25519_pk)
        await maker.say(self.conv, "PICKUP", {"x25519_pk": maker.key.x25519_pk})
        self.key = taker.key.conversation_key(maker.key.x25519_pk, self.conv)
        return self

    def body(self, line, verb, plaintext=None):
        return seal(self.key, self.conv, verb, line.pk, plaintext or {})

    async def say(self, line, verb, plaintext=None, **clear):
        return await line.say(self.conv, verb, self.body(line, verb, plaintext) | clear)

    async def refused(self, code, line, verb, **clear):
        await line.refused(code, self.conv, verb, self.body(line, verb) | clear)


async def sealed_pair(relay):
    taker, maker = await relay.desk(), await relay.desk()
    return taker, maker, await Sealed.between(taker, maker)


async def test_both_halves_of_the_key_agreement_are_needed_and_the_instrument_is_not(relay):
    taker, maker, conv = await relay.desk(), await relay.desk(), new_conv()
    call = {"callee": maker.pk, "sealed": True}
    await taker.refused("malformed", conv, "CALL", call)
    await taker.say(conv, "CALL", call | {"x25519_pk": taker.key.x25519_pk})
    await maker.refused("not_sealed", conv, "PICKUP")
    assert (await relay.read(f"/status?conv={conv}"))["sealed"] is True


async def test_the_other_side_opens_what_the_relay_only_carries(relay):
    taker, maker, line = await sealed_pair(relay)
    await line.say(taker, "CHAT", {"text": "quietly now"})
    key = maker.key.conversation_key(taker.key.x25519_pk, line.conv)
    assert unseal(key, await maker.hears("CHAT")) == {"text": "quietly now"}


async def test_a_clear_negotiation_body_is_not_sealed_but_halt_and_end_stay_clear(relay):
    taker, _, line = await sealed_pair(relay)
    hit, terms = {"quote_seq": 1}, {"terms": TERMS, "transcript_hash": "0" * 64}
    moves = {"QUOTE": firm(), "MINE": hit, "YOURS": hit, "DONE": terms, "CONFIRM": terms, "CHAT": {"text": "hi"}}
    for verb, body in (moves | {"OFF": {}, "CHECKING": {}}).items():
        await taker.refused("not_sealed", line.conv, verb, body)
    await taker.say(line.conv, "HALT", {"scope": "conv"})
    await taker.say(line.conv, "END")


async def test_a_sealed_body_has_a_fixed_form_and_no_place_on_a_clear_line(relay):
    taker, maker, line = await sealed_pair(relay)
    for wrong in [{"sealed": 2}, {"n": "00"}, {"n": 7}, {"ct": 7}]:
        await line.refused("malformed", taker, "CHAT", **wrong)
    await line.refused("malformed", taker, "CONFIRM")  # It lacks `done_seq`.
    await taker.refused("malformed", await taker.talk_to(maker), "CHAT", line.body(taker, "CHAT"))


async def test_a_sealed_nonce_is_lowercase_hex_without_a_prefix(relay):
    taker, _, line = await sealed_pair(relay)
    for nonce in ["AB" * 12, "0x" + "ab" * 12]:
        await line.refused("malformed", taker, "CHAT", n=nonce)


async def test_nobody_hits_a_side_that_has_not_quoted_since_its_off_or_since_its_quotes_died(relay):
    taker, maker, line = await sealed_pair(relay)
    await line.say(taker, "QUOTE")
    await line.refused("no_such_quote", taker, "MINE")
    await line.say(maker, "QUOTE")
    await line.say(maker, "OFF")
    await line.refused("no_such_quote", taker, "YOURS")
    await line.say(maker, "QUOTE")
    await line.say(maker, "KEY")  # A frame that saves the line's state, with the quote in it.
    await relay.restart(taker, maker)
    await line.refused("no_such_quote", taker, "MINE")
    await line.say(maker, "QUOTE")
    await line.say(taker, "MINE")


async def test_halts_hold_by_verb(relay):
    taker, maker, line = await sealed_pair(relay)
    await line.say(maker, "QUOTE")
    await line.say(taker, "QUOTE")
    await maker.say(line.conv, "HALT", {"scope": "conv"})
    for verb in ("QUOTE", "MINE", "YOURS"):
        await line.refused("halted", maker, verb)
    await line.refused("no_such_quote", taker, "MINE")
    await line.say(maker, "CHAT")


@pytest.mark.parametrize("names_the_hit", [True, False])
async def test_hits_leave_the_line_open_and_the_tid_follows_from_done_seq_and_hit_seq(relay, names_the_hit):
    taker, maker, line = await sealed_pair(relay)
    await line.say(maker, "QUOTE", firm())
    first, last = await line.say(taker, "MINE"), await line.say(taker, "MINE")
    assert (await taker.sync(line.conv))["state"] == "OPEN"
    done = await line.say(maker, "DONE", {"terms": TERMS})
    await line.refused("wrong_state", maker, "CONFIRM", done_seq=done["seq"])
    await line.refused("wrong_state", taker, "CONFIRM", done_seq=last["seq"])
    await line.refused("wrong_state", taker, "CONFIRM", done_seq=done["seq"], hit_seq=1)
    named = {"hit_seq": first["seq"], "print": {"instrument": "XAU-USD"}} if names_the_hit else {}
    await line.say(taker, "CONFIRM", done_seq=done["seq"], **named)
    await line.refused("wrong_state", taker, "CONFIRM", done_seq=done["seq"], **named)
    expected = tid(line.conv, done["seq"], (first if names_the_hit else last)["chain"])
    assert [row["tid"] for row in (await maker.sync(line.conv))["deals"]] == [expected]


@pytest.mark.relay_flags("--rate-limit", "2")
async def test_the_rate_limit_lets_a_sealed_line_get_out_too(relay):
    taker, maker, line = await sealed_pair(relay)
    await line.say(maker, "QUOTE")
    await line.say(taker, "MINE")
    await line.say(maker, "OFF")
    await line.refused("rate_limited", maker, "OFF")
    done = await line.say(maker, "DONE")
    await line.refused("rate_limited", maker, "DONE")
    await line.say(taker, "CONFIRM", done_seq=done["seq"])


async def test_a_key_frame_is_chained_and_changes_no_state(relay):
    taker, maker, line = await sealed_pair(relay)
    quote = await line.say(maker, "QUOTE")
    key = await maker.say(line.conv, "KEY", {"wrapped": "opaque"})
    assert (await relay.transcript(line.conv, taker.key))[-1] == key and "receipt" in key
    sync = await taker.sync(line.conv)
    assert (sync["state"], sync["quotes"]) == ("OPEN", [quote["seq"]])
