"""Who may do what: desks, mandates, supervisors and halts."""

import pytest
from client import TERMS, Key, confirmation, deal, firm, new_conv, now


def call(callee, **fields):
    return {"callee": callee.pk, "instrument": "XAU-USD"} | fields


def halt(operator, agent, halted=True):
    return operator.key.document("halt1", agent_pk=agent.pk, halted=halted)


async def supervised(relay, **mandate):
    operator, taker = await relay.desk(supervise=True), await relay.desk()
    agent = await relay.agent(operator, **mandate)
    return operator, agent, taker, await taker.talk_to(agent)


async def test_a_key_deals_only_as_a_desk_or_a_desks_agent(relay):
    maker, stranger = await relay.desk(), await relay.line()
    await stranger.refused("unregistered", new_conv(), "CALL", call(maker))
    for operator in (stranger.key, Key()):
        mandate = operator.mandate(stranger.key)
        await stranger.refused("unregistered", new_conv(), "CALL", call(maker, mandate=mandate))
        await relay.register(stranger.key.document("agent1", mandate=mandate), refused="unregistered")


async def test_a_self_authorized_key_is_a_desk(relay):
    taker, maker = await relay.desk(), await relay.desk()
    await deal(taker, maker, await taker.talk_to(maker, mandate=taker.key.mandate(taker.key)))


async def test_a_key_is_never_both_desk_and_agent(relay):
    operator, agent, desk, _ = await supervised(relay)
    await relay.register(agent.key.document("desk1", code="FREE"), refused="wrong_state")
    mandate = operator.key.mandate(desk.key)
    await relay.register(desk.key.document("agent1", mandate=mandate), refused="mandate_invalid")
    await desk.refused("mandate_invalid", new_conv(), "CALL", call(agent, mandate=mandate))
    child = Key()
    await relay.register(child.document("agent1", mandate=agent.key.mandate(child)), refused="unregistered")


async def test_a_mandate_in_an_accepted_call_binds_the_agent(relay):
    operator, maker, agent = await relay.desk(supervise=True), await relay.desk(), await relay.line()
    mandate = operator.key.mandate(agent.key)
    await agent.refused("unknown_callee", new_conv(), "CALL", call(Key(), mandate=mandate))
    assert (await relay.read("/pub/mandates"))["rows"] == []
    conv = await agent.talk_to(maker, mandate=mandate)
    assert (await operator.hears("CALL"))["conv"] == conv
    assert (await relay.read("/pub/mandates"))["rows"] == [mandate]


async def test_a_mandate_must_be_genuine_current_and_name_its_bearer(relay):
    operator, maker, agent = await relay.desk(), await relay.desk(), await relay.line()
    await relay.register(operator.key.document("revoke1", mandate_nonce="early"))
    for mandate in [
        operator.key.mandate(agent.key) | {"max_notional_usd": 10**9},
        operator.key.mandate(agent.key, valid_until=now() - 1),
        operator.key.mandate(agent.key, nonce="early"),
        operator.key.mandate(Key()),
    ]:
        await agent.refused("mandate_invalid", new_conv(), "CALL", call(maker, mandate=mandate))
        await relay.register(agent.key.document("agent1", mandate=mandate), refused="mandate_invalid")


async def test_a_strangers_mandate_gains_nothing(relay):
    taker, victim, conv = await relay.pair()
    stranger = await relay.desk()
    mandate = stranger.key.mandate(victim.key)
    await relay.register(stranger.key.document("agent1", agent_pk=victim.pk, mandate=mandate), refused="bad_signature")
    spy = await relay.line(stranger.key, mandate=mandate, supervise=True)
    assert spy.welcome["convs"] == []
    await spy.refused("unknown_conv", conv, "HALT", {"scope": "all"})
    await relay.register(halt(stranger, victim), refused="not_supervisor")
    assert (await relay.get(f"/pub/cdp_msg?conv={conv}", stranger.key))[1]["code"] == "unknown_conv"
    await deal(taker, victim, conv)
    assert await spy.drain() == []


async def test_a_second_operator_gains_nothing(relay):
    operator, agent, taker, conv = await supervised(relay, nonce="one")
    rival = await relay.desk()
    mandate = rival.key.mandate(agent.key)
    await relay.register(agent.key.document("agent1", mandate=mandate), refused="mandate_invalid")
    await agent.refused("mandate_invalid", new_conv(), "CALL", call(taker, mandate=mandate))
    await agent.refused("mandate_invalid", await taker.ring(agent), "PICKUP", {"mandate": mandate})
    await relay.register(rival.key.document("revoke1", mandate_nonce="one"))
    await deal(taker, agent, conv)
    await relay.register(halt(operator, agent))
    await relay.register(halt(rival, agent, False), refused="not_supervisor")
    await agent.refused("halted", conv, "QUOTE", firm())


async def test_leaving_the_mandate_out_escapes_nothing(relay):
    operator, maker, agent = await relay.desk(), await relay.desk(), await relay.line()
    await agent.ring(maker, mandate=operator.key.mandate(agent.key))
    conv = await agent.talk_to(maker)
    await operator.say(conv, "HALT", {"scope": "conv"})
    await agent.refused("halted", conv, "QUOTE", firm())


@pytest.mark.parametrize("ending", ["revoked", "expired"])
async def test_when_a_mandate_ends_its_quote_dies_and_the_agent_can_only_leave(relay, ending):
    operator, agent, taker, conv = await supervised(relay)
    ringing = await taker.ring(agent)
    last = operator.key.mandate(agent.key, valid_until=now() + (3000 if ending == "expired" else 600_000))
    await relay.register(agent.key.document("agent1", mandate=last))
    quote = await agent.quote(conv)
    if ending == "revoked":
        await relay.register(operator.key.document("revoke1", mandate_nonce=last["nonce"]))
    assert (await taker.next("sync", conv=conv))["quotes"] == []
    await taker.refused("no_such_quote", conv, "MINE", quote)
    await relay.restart(agent, taker)
    await agent.refused("mandate_invalid", new_conv(), "CALL", call(taker))
    await agent.refused("mandate_invalid", ringing, "PICKUP")
    await agent.refused("mandate_invalid", conv, "QUOTE", firm())
    await agent.refused("mandate_invalid", conv, "YOURS", await taker.quote(conv))
    await agent.say(conv, "OFF")
    await agent.say(conv, "END")
    await agent.say(ringing, "PICKUP", {"mandate": operator.key.mandate(agent.key)})
    await deal(taker, agent, ringing)


async def test_a_replaced_mandate_never_returns(relay):
    operator, maker, agent = await relay.desk(), await relay.desk(), await relay.line()
    wide, narrow = operator.key.mandate(agent.key), operator.key.mandate(agent.key, max_notional_usd=1)
    for mandate in (wide, narrow):
        await relay.register(agent.key.document("agent1", mandate=mandate))
    await relay.register(agent.key.document("agent1", mandate=wide), refused="mandate_invalid")
    await agent.refused("mandate_invalid", new_conv(), "CALL", call(maker, mandate=wide))
    await agent.ring(maker, mandate=narrow)


async def test_a_quote_dies_with_the_mandate_that_is_replaced(relay):
    operator, agent, taker, conv = await supervised(relay)
    quote = await agent.quote(conv)
    await relay.register(agent.key.document("agent1", mandate=operator.key.mandate(agent.key)))
    assert (await taker.next("sync"))["quotes"] == []
    await taker.refused("no_such_quote", conv, "MINE", quote)


async def test_the_relay_never_compares_instrument_or_notional_with_a_mandate(relay):
    _, agent, taker, conv = await supervised(relay, instruments=["BEANS"], max_notional_usd=1)
    assert await deal(taker, agent, conv) == (await agent.sync(conv))["deals"][0]["tid"]


async def test_a_supervisor_hears_its_agents_only_if_its_hello_asks(relay):
    operator, agent, _, conv = await supervised(relay)
    by_mandate = await relay.line(operator.key, mandate=operator.key.mandate(agent.key))
    plain = await relay.line(operator.key)
    assert ([s["conv"] for s in by_mandate.welcome["convs"]], plain.welcome["convs"]) == ([conv], [])
    quote = await agent.say(conv, "QUOTE", firm())
    assert await operator.hears("QUOTE") == await by_mandate.hears("QUOTE") == quote
    assert await plain.drain() == []
    assert (await operator.resume(conv, 2))[0] == [quote]


async def test_a_supervisor_sends_halt_and_nothing_else(relay):
    operator, _, taker, conv = await supervised(relay)
    moves = {"CHAT": {"text": "hi"}, "QUOTE": firm(), "MINE": await taker.quote(conv), "OFF": {}, "END": {}}
    for verb, body in moves.items():
        await operator.refused("wrong_state", conv, verb, body)
    assert await operator.say(conv, "HALT", {"scope": "conv"}) == (await relay.transcript(conv, taker.key))[-1]


async def test_a_halt_stops_its_own_side_on_that_line_until_the_supervisor_lifts_it(relay):
    operator, agent, taker, conv = await supervised(relay)
    own, theirs = await agent.quote(conv), await taker.quote(conv)
    await operator.say(conv, "HALT", {"scope": "conv"})
    sync = await taker.next("sync")
    assert (sync["halted"], sync["quotes"]) == ([agent.pk], [theirs["quote_seq"]])
    for verb, body in [("QUOTE", firm()), ("MINE", theirs), ("YOURS", theirs)]:
        await agent.refused("halted", conv, verb, body)
    await agent.say(conv, "CHAT", {"text": "I am halted"})
    await deal(taker, agent, await taker.talk_to(agent))
    for line in (agent, taker):
        await line.refused("not_supervisor", conv, "HALT", {"lift": True})
    await operator.say(conv, "HALT", {"lift": True})
    assert (await taker.next("sync"))["halted"] == []
    await taker.refused("no_such_quote", conv, "MINE", own)
    await deal(taker, agent, conv)


@pytest.mark.parametrize("agent_sends", ["DONE", "CONFIRM"])
async def test_a_halt_never_undoes_an_agreement(relay, agent_sends):
    operator, agent, taker, conv = await supervised(relay)
    hit = await taker.say(conv, "MINE", await agent.quote(conv))
    await operator.say(conv, "HALT", {"scope": "all"})
    first, second = (agent, taker) if agent_sends == "DONE" else (taker, agent)
    await second.say(conv, "CONFIRM", confirmation(hit, await first.say(conv, "DONE", {"terms": TERMS})))
    assert [row["status"] for row in (await taker.sync(conv))["deals"]] == ["confirmed"]


@pytest.mark.parametrize("by", ["supervisor", "agent", "document"])
async def test_halt_all_covers_every_line_a_restart_a_new_mandate_and_new_calls(relay, by):
    operator, agent, taker, conv = await supervised(relay)
    other = await taker.talk_to(agent)
    quote = await agent.quote(other)
    if by == "document":
        await relay.register(halt(operator, agent))
    else:
        await (agent if by == "agent" else operator).say(conv, "HALT", {"scope": "all"})
    assert (await taker.next("sync", conv=other))["halted"] == [agent.pk]
    await taker.refused("no_such_quote", other, "MINE", quote)
    await relay.restart(operator, agent, taker)
    new = await agent.talk_to(taker, mandate=operator.key.mandate(agent.key))
    await operator.say(new, "HALT", {"lift": True})  # This lifts `conv` only.
    for line in (conv, other, new):
        await agent.refused("halted", line, "QUOTE", firm())
    if by == "document":
        await relay.register(halt(operator, agent, False))
    else:
        await operator.say(conv, "HALT", {"lift": True, "scope": "all"})
    for line in (conv, other, new):
        await deal(taker, agent, line)


async def test_a_halt_on_one_line_survives_a_restart(relay):
    operator, agent, _, conv = await supervised(relay)
    frame = operator.frame(conv, "HALT", {"scope": "conv"})
    await operator.submit(frame)
    await relay.restart(operator, agent)
    await agent.refused("halted", conv, "QUOTE", firm())
    await operator.refused_frame("stale_n", frame)


async def test_an_agent_cannot_lift_its_own_halt_with_a_document(relay):
    operator, agent, _, conv = await supervised(relay)
    await relay.register(halt(operator, agent))
    await relay.register(halt(agent, agent, False), refused="not_supervisor")
    await agent.refused("halted", conv, "QUOTE", firm())


async def test_a_desks_own_halt_covers_that_conversation_only(relay):
    taker, maker, conv = await relay.pair()
    await maker.say(conv, "HALT", {"scope": "all"})
    await maker.refused("halted", conv, "QUOTE", firm())
    await maker.refused("not_supervisor", conv, "HALT", {"lift": True})
    await deal(taker, maker, await taker.talk_to(maker))


async def test_nobody_halts_the_other_side(relay):
    operator, agent, taker, conv = await supervised(relay)
    await taker.refused("not_supervisor", conv, "HALT", {"scope": "conv", "agent": agent.pk})
    await operator.refused("not_supervisor", conv, "HALT", {"scope": "conv", "agent": taker.pk})
    await deal(taker, agent, conv)


async def test_an_operator_of_both_parties_halts_both_unless_it_names_one(relay):
    operator = await relay.desk()
    first, second = await relay.agent(operator), await relay.agent(operator)
    conv = await first.talk_to(second)
    await operator.say(conv, "HALT", {"scope": "conv", "agent": second.pk})
    assert (await first.sync(conv))["halted"] == [second.pk]
    await operator.say(conv, "HALT", {"scope": "conv"})
    assert set((await first.sync(conv))["halted"]) == {first.pk, second.pk}
