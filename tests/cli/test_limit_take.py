"""The dealer states a limit, and the handset hits only what was asked for."""

import pytest
from client import TERMS, body, firm, now

BUY = {"line": "BOT", "qty": 5, "max_price": 3345, "wait_s": 15}
NOW = ("mine", "BOT", "--qty", 5, "--max", 3345, "--wait", 0)


async def test_a_take_waits_for_the_next_quote_within_its_limit(anna, bot, conv):
    async with anna.socket() as rpc:
        taking = await rpc.begin("mine", **BUY)
        await bot.quote(conv, offer=3345.01)
        good = await bot.quote(conv, offer=3345.0)
        assert body(await bot.hears("MINE")) == good
        await bot.say(conv, "DONE", {"terms": TERMS})
        assert (await rpc.result(taking))["deal"]["price"] == "3345"


async def test_a_take_looks_at_three_quotes_at_most(anna, bot, conv):
    async with anna.socket() as rpc:
        taking = await rpc.begin("mine", **BUY)
        for offer in (3348, 3347, 3346, 3345):
            await bot.quote(conv, offer=offer)
            await anna.hears("quote")
        reply = await rpc.result(taking)
    assert reply["outcome"] == "no_deal" and "3346.00 is outside your limit" in reply["message"]
    assert await anna.deals() == []


async def test_a_quote_that_is_not_what_was_asked_for_is_never_hit(anna, bot, conv):
    for fields, why in [
        ({"qty": 6}, "for 6, not 5"),
        ({"qty": 4.999}, "for 4.999, not 5"),
        ({"offer": 3345.0001}, "outside your limit"),
        ({"offer": -1}, "no offer"),
        ({"firm": False}, "indicative"),
        ({"valid_until": now() - 60_000}, "no firm quote"),
        ({"product": {"delivery": "never"}}, "other terms"),
        ({"product": {"price": 1}}, "other terms"),
        ({"product": {"schema": "other1"}}, "other terms"),
    ]:
        await bot.quote(conv, **fields)
        await anna.hears("quote")
        assert why in (await anna(*NOW, exit=4))["message"], fields
    assert await anna.deals() == []


async def test_a_sale_keeps_to_its_floor(anna, bot, conv):
    await bot.quote(conv, bid=3344.49)
    await anna.hears("quote")
    assert "bid of 3344.49" in (await anna("yours", "BOT", "--qty", 5, "--min", 3344.5, "--wait", 0, exit=4))["message"]


async def test_a_pinned_take_hits_that_quote_or_none(anna, gold):
    await anna.call(gold)
    old, new = await gold.quote(anna), await gold.quote(anna, "3340/3341")
    take = ("mine", "GOLD", "--qty", 5, "--max", 3346, "--quote-seq")
    assert "not live" in (await anna(*take, old, exit=4))["message"]
    assert (await anna(*take, new))["deal"]["price"] == "3341"


@pytest.mark.parametrize("change", ["strike=3401", "strike=", "feed=other"])
async def test_only_the_product_that_was_stated_is_hit(anna, gold, change):
    await anna.call(gold, "--set", "strike=3400")
    take = ("mine", "GOLD", "--qty", 5, "--max", 3346, "--wait", 0)
    await gold.quote(anna, "/3345", 5, "--set", change)
    assert "other terms" in (await anna(*take, exit=4))["message"]
    assert (await anna(*take, "--set", change))["outcome"] == "dealt"


async def test_a_waiting_take_keeps_its_own_product(anna, bot, conv):
    async with anna.socket() as rpc:
        taking = await rpc.begin("mine", **BUY, set=["strike=3400"])
        await anna("quote", "BOT", "1/", "--qty", 5, "--indic", "--set", "strike=9999")
        for _ in range(3):
            await bot.submit(bot.frame(conv, "QUOTE", firm(product={"strike": 9999})))
            await anna.status()
        assert (await rpc.result(taking))["outcome"] == "no_deal"


async def test_a_hit_that_loses_its_race_takes_the_next_quote(proxy, anna, bot, conv):
    await bot.quote(conv)
    held = proxy.hold("up", "MINE")
    buying = anna.begin("mine", "BOT", "--qty", 5, "--max", 3345, "--wait", 15)
    await held.sprung()
    second = await bot.quote(conv)
    await held.release()
    assert body(await bot.hears("MINE")) == second
    await bot.say(conv, "DONE", {"terms": TERMS})
    assert (await buying).code == 0 and len(await anna.deals()) == 1


async def test_a_take_whose_client_has_gone_hits_nothing(anna, bot, conv):
    async with anna.socket() as rpc:
        await rpc("quote", line="BOT", bid=1, qty=1, ttl_s=600)
        await rpc.begin("mine", **BUY)
    await bot.hears("OFF")  # The handset has seen the client go.
    await bot.quote(conv)
    await anna.hears("quote", lambda event: not event["ours"])
    await anna("checking", "BOT")
    assert await anna.deals() == []
