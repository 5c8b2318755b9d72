"""Form, size, skew, and which refusal wins when several apply."""

import pytest
from client import TERMS, Key, canonical, deal, firm, new_conv, now


async def test_a_badly_formed_envelope_is_malformed_and_the_line_carries_on(relay):
    taker, maker, conv = await relay.pair()
    for wrong in [{"v": 2}, {"n": "9"}, {"n": -1}, {"n": 2.5}, {"ts": "now"}, {"type": "chat"}, {"body": []}]:
        await taker.refused("malformed", conv, "CHAT", {"text": "hi"}, **wrong)
    for missing in ["v", "conv", "n", "ts", "from", "type", "body"]:
        envelope = taker.envelope(conv, "CHAT", {"text": "hi"})
        del envelope[missing]
        await taker.refused_frame("malformed", taker.key.wrap(canonical(envelope)))
    for verb, body in [
        ("CALL", {"callee": maker.pk}),
        ("CHAT", {}),
        ("MINE", {"quote_seq": "3"}),
        ("DONE", {"terms": "five"}),
        ("CONFIRM", {"terms": TERMS}),
        ("HALT", {"scope": "world"}),
    ]:
        await taker.refused("malformed", conv, verb, body)
    await deal(taker, maker, conv)
    assert len(await relay.transcript(conv, taker.key)) == 6


async def test_a_signed_string_may_hold_4000_bytes_not_characters(relay):
    taker, _, conv = await relay.pair()

    def sized(size):
        text = canonical(taker.envelope(conv, "CHAT", {"text": "@"})).replace("@", "金@")
        return taker.key.wrap(text.replace("@", "x" * (size - len(text.encode()) + 1)))

    await taker.refused_frame("too_large", sized(4001))
    assert len((await taker.submit(sized(4000)))["body"].encode()) == 4000


async def test_pk_from_and_the_sockets_key_must_agree(relay):
    taker, maker, conv = await relay.pair()
    await taker.refused("wrong_sender", conv, "END", **{"from": maker.pk})
    await taker.refused_frame("wrong_sender", maker.frame(conv, "END", {}))
    await taker.refused_frame("wrong_sender", maker.frame(conv, "END", {}, **{"from": taker.pk}))
    await deal(taker, maker, conv)


@pytest.mark.parametrize("direction", [-1, 1])
async def test_a_clock_may_be_off_by_five_minutes(relay, direction):
    taker, _, conv = await relay.pair()
    await taker.refused("clock_skew", conv, "CHECKING", ts=now() + direction * 330_000)
    await taker.say(conv, "CHECKING", ts=now() + direction * 270_000)


async def test_checks_run_size_signature_form_sender_skew_conversation_n_closed(relay):
    taker, maker, conv = await relay.pair()
    await maker.say(conv, "END")
    faults = {
        "too_large": {"pad": "x" * 4000},
        "bad_signature": {},
        "malformed": {"v": 2},
        "wrong_sender": {"from": maker.pk},
        "clock_skew": {"ts": 1},
        "unknown_conv": {"conv": new_conv()},
        "stale_n": {"n": 1},
        "closed": {},
    }
    for code in list(faults):
        frame = taker.frame(conv, "PICKUP", {}, **{k: v for fault in faults.values() for k, v in fault.items()})
        if "bad_signature" in faults:
            frame["sig"] = Key().sign(frame["body"])
        await taker.refused_frame(code, frame)
        del faults[code]


async def test_an_unregistered_sender_comes_before_skew(relay):
    stranger = await relay.line()
    await stranger.refused("unregistered", new_conv(), "CALL", {"callee": Key().pk, "instrument": "XAU-USD"}, ts=1)


async def test_checks_run_state_sealing_halt(relay):
    taker, maker = await relay.desk(), await relay.desk()
    conv = await taker.ring(maker, sealed=True, x25519_pk=taker.key.x25519_pk)
    await taker.say(conv, "HALT", {"scope": "conv"})
    await taker.refused("not_picked_up", conv, "QUOTE", firm())
    await maker.say(conv, "PICKUP", {"x25519_pk": maker.key.x25519_pk})
    await taker.refused("not_sealed", conv, "QUOTE", firm())


@pytest.mark.relay_flags("--rate-limit", "1")
async def test_checks_run_halt_mandate_quote_rate(relay):
    operator, maker = await relay.desk(), await relay.desk()
    agent = await relay.agent(operator, nonce="one")
    conv = await agent.talk_to(maker)
    await agent.refused("rate_limited", conv, "QUOTE", firm())
    await agent.refused("no_such_quote", conv, "MINE", {"quote_seq": 1})
    await relay.register(operator.key.document("revoke1", mandate_nonce="one"))
    await agent.refused("mandate_invalid", conv, "MINE", {"quote_seq": 1})
    await operator.say(conv, "HALT", {"scope": "conv"})
    await agent.refused("halted", conv, "MINE", {"quote_seq": 1})


async def test_naming_another_relay_comes_before_registration_and_skew(relay):
    taker, maker = await relay.desk(), await relay.desk()
    call = {"callee": maker.pk, "instrument": "XAU-USD", "relay_pk": Key().pk}
    await taker.refused("malformed", new_conv(), "CALL", call, ts=1)
    await (await relay.line()).refused("malformed", new_conv(), "CALL", call)
