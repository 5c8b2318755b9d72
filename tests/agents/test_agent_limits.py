"""Each limit refuses alike on every interface: which limit, by how much, and that nothing was sent."""

import asyncio
import time

import pytest
from client import eventually, now
from client.agent import verbs, waiting
from client.chain import collar

OFFER = {"offer": 3345, "qty": 5, "ttl_s": 600}
BUY = {"qty": 5, "max_price": 3346, "wait_s": 0}


async def refused(agent, limit, saying, method, **params):
    for reply in await agent.everywhere(method, **params):
        assert (reply["outcome"], reply["code"]) == ("refused", limit), reply
        for words in limit.replace("_", "-") + " limit", saying, "Nothing was sent":
            assert words in reply["message"], reply


@pytest.mark.parametrize(
    ("grant", "limit", "saying"),
    [
        ({"per_deal": 16700}, "per_deal", "25.00 over"),
        ({"per_day": 16600}, "per_day", "125.00 over"),
        ({"position": "XAU-USD=3"}, "position", "2 over"),
        ({"band": "XAU-USD=3300..3340"}, "price_band", "5.00 above"),
        ({"band": "XAU-USD=3350..3400"}, "price_band", "below the band"),
        ({"band": None}, "price_band", "there is none"),
        ({"instrument": "ETH-BTC", "band": "ETH-BTC=1..4000"}, "per_deal", "cannot be valued"),
    ],
    ids=["per_deal", "per_day", "position", "above_band", "below_band", "no_band", "unvaluable"],
)
async def test_a_limit_stops_a_quote_and_a_hit(hire, bot, grant, limit, saying):
    ada = await hire(**grant)
    conv = await ada.ring(bot, instrument=grant.get("instrument", "XAU-USD"))
    await ada.shown(bot, conv)
    await refused(ada, limit, saying, "quote", line=conv, **OFFER)
    await refused(ada, limit, saying, "mine", line=conv, **BUY)
    assert await verbs(bot, conv, ada) == ["CALL"]


async def test_a_deal_at_the_very_edge_of_every_limit_passes(hire, bot):
    ada = await hire(per_deal=16725, per_day=16725, position="XAU-USD=5", band="XAU-USD=3345..3345")
    assert (await ada.offer(await ada.ring(bot)))["outcome"] == "ok"


@pytest.mark.parametrize(
    ("grant", "instrument", "limit", "saying"),
    [({}, "BTC-USD", "instrument", "BTC-USD"), ({"counterparty": "GOLD"}, "XAU-USD", "counterparty", "BOT is not")],
)
async def test_an_agent_neither_calls_nor_answers_outside_its_mandate(hire, bot, grant, instrument, limit, saying):
    ada = await hire(**grant)
    await refused(ada, limit, saying, "call", code="BOT", instrument=instrument)
    assert await bot.drain("frame") == []
    conv = await ada.rung_by(bot, instrument=instrument)
    await refused(ada, limit, saying, "pickup", line=conv)
    assert await verbs(bot, conv, ada) == []


async def test_free_form_terms_need_leave(ada, bot, conv):
    await refused(ada, "free_terms", "free-form", "quote", line=conv, set=["multiplier=1000"], **OFFER)
    theirs = await ada.rung_by(bot, product={"multiplier": 1000})
    await ada.ask("pickup", line=theirs)
    await ada.shown(bot, theirs, product={"multiplier": 1000})
    await refused(ada, "free_terms", "free-form", "mine", line=theirs, **BUY)
    assert [await verbs(bot, line, ada) for line in (conv, theirs)] == [["CALL"], ["PICKUP"]]


async def test_an_expired_mandate_deals_nothing(anna, ada, bot, conv):
    await ada.shown(bot, conv)
    await anna("agent", "renew", "ada", "--for", "1ms")
    await ada.limits(lambda left: left["valid_until"] < now())
    await refused(ada, "mandate", "ended at", "quote", line=conv, **OFFER)
    await refused(ada, "mandate", "ended at", "mine", line=conv, **BUY)
    assert await verbs(bot, conv, ada) == ["CALL"]


@pytest.mark.parametrize(("age_s", "saying"), [(0, "12.00 above"), (120, "stale")])
async def test_a_band_follows_the_oracle_unless_it_is_stale(chain, anna, hire, bot, age_s, saying):
    await chain.configure(anna)
    ada = await hire(band="XAU-USD=1%")
    conv = await ada.ring(bot)
    await ada.shown(bot, conv)
    chain.hermes.ticks[int(time.time()) - age_s] = 3300
    await refused(ada, "price_band", saying, "quote", line=conv, **OFFER)
    await refused(ada, "price_band", saying, "mine", line=conv, **BUY)
    assert await verbs(bot, conv, ada) == ["CALL"]
    assert (await ada.offer(conv, price=3333))["outcome"] == ("refused" if age_s else "ok")


async def test_escrow_counts_the_deposit(relay, chain, anna, gold, hire):
    await chain.configure(anna)
    seller, ada = await chain.equip(gold), await hire(escrow="USDC=700")
    await chain.fund(ada.made["wallet"])
    conv = await ada.call(seller, *collar())
    await seller.quote(ada, "/3345")
    await refused(ada, "escrow", "75 over", "quote", line=conv, **OFFER)
    await refused(ada, "escrow", "25 over", "mine", line=conv, **BUY)
    assert [row["pk"] for row in await relay.transcript(conv, ada.key)].count(ada.pk) == 1


async def test_an_approval_serves_one_request_once(anna, hire, bot):
    ada = await hire(approve_above="10k")
    conv = await ada.ring(bot)
    for reply in await ada.everywhere("quote", line=conv, **OFFER):
        assert reply["outcome"] == "needs_approval"
        assert all(words in reply["message"] for words in ("16,725.00", "10,000.00", "Nothing was sent"))
    question = await waiting(anna)
    assert "BOT in 5 XAU-USD: sell at 3345" in question["what"] and await verbs(bot, conv, ada) == ["CALL"]
    await anna("approve", question["id"])
    await ada.hears("approval")
    outcomes = [(await ada.offer(conv, qty))["outcome"] for qty in (6, 5, 5)]
    assert outcomes == ["needs_approval", "ok", "needs_approval"]
    assert await verbs(bot, conv, ada) == ["CALL", "QUOTE"]


async def test_a_denial_stands(anna, hire, bot):
    ada = await hire(approve_above="10k")
    conv = await ada.ring(bot)
    await ada.shown(bot, conv)
    assert (await ada.ask("mine", line=conv, **BUY))["outcome"] == "needs_approval"
    await anna("approve", (await waiting(anna))["id"], "--deny")
    await ada.hears("approval")
    await refused(ada, "approval", "said no", "mine", line=conv, **BUY)
    assert await verbs(bot, conv, ada) == ["CALL"]
    await eventually(lambda: anna("approve"), lambda reply: reply["waiting"] == [])


async def test_a_quote_is_pulled_when_the_oracle_moves_its_band_away(chain, anna, hire, bot):
    await chain.configure(anna)
    ada = await hire(band="XAU-USD=1%")
    conv = await ada.ring(bot)
    chain.hermes.ticks[int(time.time()) - 1] = 3300
    assert (await ada.offer(conv, price=3310))["outcome"] == "ok"
    await asyncio.sleep(2.5)
    assert await verbs(bot, conv, ada) == ["CALL", "QUOTE"]
    chain.hermes.ticks[int(time.time())] = 3600
    await bot.hears("OFF")
