"""Calls, quotes, the race rule and confirmation."""

import asyncio

import pytest
from client import TERMS, Key, canonical, confirmation, deal, firm, new_conv, now, tid


async def agreed(relay):
    taker, maker, conv = await relay.pair()
    return taker, maker, conv, await taker.say(conv, "MINE", await maker.quote(conv))


async def test_a_line_moves_through_every_state_and_deals_again(relay):
    taker, maker = await relay.desk(), await relay.desk()
    conv = await taker.ring(maker)

    async def state():
        return (await taker.sync(conv))["state"]

    assert await state() == "RINGING"
    await maker.say(conv, "PICKUP")
    await maker.quote(conv, firm=False)
    assert await state() == "OPEN"
    quote = await maker.quote(conv)
    assert await state() == "QUOTED"
    hit = await taker.say(conv, "YOURS", quote)
    done = await taker.say(conv, "DONE", {"terms": TERMS})
    assert await state() == "AGREED"
    await maker.say(conv, "CONFIRM", confirmation(hit, done))
    assert await state() == "OPEN"
    await deal(maker, taker, conv)
    await taker.say(conv, "END", {"reason": "thanks"})
    assert await state() == "CLOSED"
    await maker.refused("closed", conv, "CHAT", {"text": "hello?"})
    await maker.refused("closed", conv, "END")


async def test_the_callee_is_a_registered_key_other_than_the_caller(relay):
    taker, maker, conv = await relay.desk(), await relay.desk(), new_conv()
    for callee in [{}, {"callee": taker.pk}, {"callee": Key().pk}, {"callee": "GOLD"}]:
        await taker.refused("unknown_callee", conv, "CALL", {"instrument": "XAU-USD"} | callee)
    await taker.say(conv, "CALL", {"instrument": "XAU-USD", "callee": maker.pk})


async def test_only_a_call_creates_a_conversation(relay):
    taker = await relay.desk()
    for verb, body in [("PICKUP", {}), ("QUOTE", firm()), ("HALT", {"scope": "all"}), ("END", {})]:
        await taker.refused("unknown_conv", new_conv(), verb, body)


async def test_a_conversation_id_is_never_reused(relay):
    taker, maker, conv = await relay.pair()
    other, call = await relay.desk(), {"callee": maker.pk, "instrument": "XAU-USD"}
    await taker.refused("conv_exists", conv, "CALL", call)
    await taker.say(conv, "END")
    await relay.shipped()
    await relay.restart(other)
    await other.refused("conv_exists", conv, "CALL", call)


async def test_only_the_callee_picks_up_or_declines(relay):
    taker, maker = await relay.desk(), await relay.desk()
    conv, declined = await taker.ring(maker), await taker.ring(maker)
    await taker.refused("wrong_state", conv, "PICKUP")
    await taker.refused("wrong_state", conv, "DECLINE")
    await maker.say(conv, "PICKUP")
    await maker.refused("wrong_state", conv, "PICKUP")
    await maker.say(declined, "DECLINE", {"reason": "busy"})
    await maker.refused("closed", declined, "PICKUP")


async def test_nothing_is_negotiated_while_it_rings(relay):
    taker, maker = await relay.desk(), await relay.desk()
    conv = await taker.ring(maker)
    moves = {"CHAT": {"text": "hi"}, "CHECKING": {}, "QUOTE": firm(), "OFF": {}, "MINE": {"quote_seq": 1}}
    for line in (taker, maker):
        for verb, body in moves.items():
            assert (await line.refused("not_picked_up", conv, verb, body))["error"] == "not picked up"
    assert (await maker.say(conv, "PICKUP"))["seq"] == 2


async def test_an_outsider_cannot_tell_a_conversation_from_none(relay):
    _, _, conv = await relay.pair()
    for outsider in (await relay.desk(supervise=True), await relay.line()):
        real = await outsider.refused("unknown_conv", conv, "END")
        assert real["error"] == (await outsider.refused("unknown_conv", new_conv(), "END"))["error"]
        await outsider.ws.send_json({"op": "resume", "conv": conv, "after": 0})
        assert [m.get("code") for m in await outsider.drain()] == ["unknown_conv"]


async def test_call_and_pickup_may_name_this_relay_and_no_other(relay):
    taker, maker = await relay.desk(), await relay.desk()
    call = {"callee": maker.pk, "instrument": "XAU-USD", "relay_pk": Key().pk}
    await taker.refused("malformed", new_conv(), "CALL", call)
    conv = await taker.ring(maker, relay_pk=relay.pk)
    await maker.refused("malformed", conv, "PICKUP", {"relay_pk": Key().pk})
    await maker.say(conv, "PICKUP", {"relay_pk": relay.pk})


async def test_call_and_quote_may_carry_a_product(relay):
    taker, maker = await relay.desk(), await relay.desk()
    product = {"schema": "anything9", "strike": 3200.0}
    conv = await taker.talk_to(maker, product=product)
    await maker.quote(conv, product=product)
    assert canonical(product) in (await maker.hears("CALL"))["body"]
    assert canonical(product) in (await taker.hears("QUOTE"))["body"]


async def test_n_must_rise_may_skip_and_advances_only_on_accepted_frames(relay):
    taker, maker, conv = await relay.pair()
    await taker.refused("no_such_quote", conv, "MINE", {"quote_seq": 1}, n=50)
    frame = taker.frame(conv, "CHECKING", {}, n=9)
    assert (await taker.submit(frame))["seq"] == 3
    assert (await taker.refused_frame("stale_n", frame))["error"] == "stale n"
    await taker.refused("stale_n", conv, "CHECKING", n=8)
    await maker.say(conv, "CHECKING", n=2, prev="0" * 64)  # Each sender counts alone, and `prev` decides nothing.


async def test_a_quote_replaces_and_off_withdraws_only_the_senders_own(relay):
    taker, maker, conv = await relay.pair()
    first, theirs = await maker.quote(conv), await taker.quote(conv)
    indicative = await maker.quote(conv, firm=False)
    await taker.refused("no_such_quote", conv, "MINE", first)
    await taker.refused("quote_not_firm", conv, "MINE", indicative)
    withdrawn = await maker.quote(conv)
    await maker.say(conv, "OFF")
    await taker.refused("no_such_quote", conv, "MINE", withdrawn)
    await maker.say(conv, "OFF")  # There is nothing to withdraw.
    await maker.say(conv, "MINE", theirs)


async def test_a_good_hit_clears_both_quotes(relay):
    taker, maker, conv = await relay.pair()
    own, theirs = await taker.quote(conv), await maker.quote(conv)
    assert sorted((await taker.sync(conv))["quotes"]) == [3, 4]
    hit = await taker.say(conv, "MINE", theirs)
    await taker.say(conv, "CONFIRM", confirmation(hit, await maker.say(conv, "DONE", {"terms": TERMS})))
    await maker.refused("no_such_quote", conv, "MINE", own)
    await taker.refused("no_such_quote", conv, "MINE", theirs)


@pytest.mark.parametrize(("missing", "bad", "good"), [("bid", "YOURS", "MINE"), ("offer", "MINE", "YOURS")])
async def test_a_hit_needs_the_other_sides_quote_and_that_side_of_it(relay, missing, bad, good):
    taker, maker, conv = await relay.pair()
    one_way = {key: value for key, value in firm().items() if key != missing}
    quote = {"quote_seq": (await maker.say(conv, "QUOTE", one_way))["seq"]}
    await maker.refused("no_such_quote", conv, good, quote)
    await taker.refused("no_such_quote", conv, bad, quote)
    await taker.say(conv, good, quote)


async def test_a_bad_hit_is_no_such_quote_then_not_firm_then_expired_and_the_quoter_never_learns(relay):
    taker, maker, conv = await relay.pair()
    await maker.drain()
    worst = await maker.quote(conv, valid_ms=-1, firm=False, offer=None)
    await taker.refused("no_such_quote", conv, "MINE", worst)
    await taker.refused("quote_not_firm", conv, "YOURS", worst)
    await taker.refused("quote_expired", conv, "YOURS", await maker.quote(conv, valid_ms=-1))
    assert await maker.drain() == []


async def test_validity_is_judged_by_relay_time_not_the_senders(relay):
    taker, maker, conv = await relay.pair()
    await taker.refused("quote_expired", conv, "MINE", await maker.quote(conv, valid_ms=-1), ts=now() - 60_000)
    await taker.say(conv, "MINE", await maker.quote(conv), ts=now() + 200_000)


async def test_seq_decides_a_race_between_off_and_a_hit(relay):
    taker, maker = await relay.desk(), await relay.desk()
    for turn in range(20):
        conv = await taker.talk_to(maker)
        racers = [(taker, taker.frame(conv, "MINE", await maker.quote(conv))), (maker, maker.frame(conv, "OFF", {}))]
        order = -1 if turn % 2 else 1
        hit, off = (await asyncio.gather(*[line.submit(frame) for line, frame in racers[::order]]))[::order]
        outcome = (hit.get("seq") or hit["code"], off["seq"], (await taker.sync(conv))["state"])
        assert outcome in [(4, 5, "AGREED"), ("no_such_quote", 4, "OPEN")]


async def test_a_quotes_types_are_checked_and_never_its_values(relay):
    _, maker, conv = await relay.pair()
    for wrong in [{"bid": "1"}, {"offer": True}, {"qty": None}, {"firm": 1}, {"valid_until": "x"}, {"product": 1}]:
        await maker.refused("malformed", conv, "QUOTE", firm(**wrong))
    for odd in [{"bid": 9, "offer": 1}, {"offer": -1}, {"qty": 0}, {"qty": 1e300}, {"valid_until": 0}]:
        await maker.quote(conv, **odd)


async def test_in_agreed_quotes_and_hits_are_wrong_state_and_chat_goes_on(relay):
    taker, maker, conv, _ = await agreed(relay)
    for line in (taker, maker):
        await line.refused("wrong_state", conv, "QUOTE", firm())
        await line.refused("wrong_state", conv, "MINE", {"quote_seq": 3})
        await line.refused("wrong_state", conv, "YOURS", {"quote_seq": 3})
        await line.say(conv, "CHAT", {"text": "thanks"})


async def test_done_needs_an_agreement_and_confirm_the_other_sides_done(relay):
    taker, maker, conv = await relay.pair()
    await maker.refused("wrong_state", conv, "DONE", {"terms": TERMS})
    hit = await taker.say(conv, "MINE", await maker.quote(conv))
    await taker.refused("wrong_state", conv, "CONFIRM", {"terms": TERMS, "transcript_hash": hit["chain"]})
    confirm = confirmation(hit, await maker.say(conv, "DONE", {"terms": TERMS}))
    await maker.refused("wrong_state", conv, "CONFIRM", confirm)
    await taker.say(conv, "CONFIRM", confirm)
    await taker.refused("wrong_state", conv, "CONFIRM", confirm)


async def test_each_party_sends_one_done_and_crossed_dones_make_one_deal(relay):
    taker, maker, conv, hit = await agreed(relay)
    makers, takers = await maker.say(conv, "DONE", {"terms": TERMS}), await taker.say(conv, "DONE", {"terms": TERMS})
    await maker.refused("wrong_state", conv, "DONE", {"terms": TERMS})
    await maker.say(conv, "CONFIRM", confirmation(hit, takers))
    await taker.refused("wrong_state", conv, "CONFIRM", confirmation(hit, makers))
    assert [row["tid"] for row in (await taker.sync(conv))["deals"]] == [confirmation(hit, takers)["tid"]]


async def test_confirm_must_match_terms_then_transcript_hash_then_tid(relay):
    taker, maker, conv, hit = await agreed(relay)
    done = await maker.say(conv, "DONE", {"terms": TERMS})
    good, bad_tid = confirmation(hit, done), {"tid": "0" * 64}
    bad_hash = bad_tid | {"transcript_hash": done["chain"]}
    await taker.refused("terms_mismatch", conv, "CONFIRM", good | bad_hash | {"terms": TERMS | {"qty": 5.0}})
    spaced = canonical(taker.envelope(conv, "CONFIRM", good)).replace('"qty":5', '"qty": 5')
    await taker.refused_frame("terms_mismatch", taker.key.wrap(spaced))
    await taker.refused("bad_transcript_hash", conv, "CONFIRM", good | bad_hash)
    await taker.refused("bad_tid", conv, "CONFIRM", good | bad_tid)
    await taker.say(conv, "CONFIRM", good)


async def test_an_absent_tid_is_derived_and_terms_are_never_compared_with_the_quote(relay):
    taker, maker, conv, hit = await agreed(relay)
    terms = TERMS | {"price": 1, "instrument": "BEANS"}
    done = await maker.say(conv, "DONE", {"terms": terms})
    await taker.say(conv, "CONFIRM", {"terms": terms, "transcript_hash": hit["chain"]})
    (row,) = (await maker.sync(conv))["deals"]
    assert (row["tid"], row["status"]) == (tid(conv, done["seq"], hit["chain"]), "confirmed")
