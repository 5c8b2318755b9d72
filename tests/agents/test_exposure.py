"""How an agent's handset counts what could still bind it."""

import pytest
from client import TERMS, kind
from client.agent import verbs, waiting

TWO_DEALS = [({"per_day": "34k"}, "per_day"), ({"position": "XAU-USD=10"}, "position")]


@pytest.mark.parametrize(("grant", "limit"), TWO_DEALS)
async def test_live_quotes_on_parallel_lines_count_as_if_hit(hire, bot, grant, limit):
    ada = await hire(**grant)
    convs = [await ada.ring(bot) for _ in range(4)]
    async with ada.socket() as rpc:
        sent = [rpc.send("quote", line=conv, offer=3345, qty=5, ttl_s=600) for conv in convs]
        assert [(await rpc.result(one)).get("code") for one in sent] == [None, None, limit, limit]
        await ada.shown(bot, convs[2])
        assert (await rpc("yours", line=convs[2], qty=5, min_price=3344, wait_s=0))["code"] == limit
        assert (await ada.offer(convs[0], price=3346))["outcome"] == "ok", "a requote counts once"
        await rpc("off", line=convs[1])
        assert (await ada.offer(convs[3]))["outcome"] == "ok"


@pytest.mark.parametrize(("grant", "limit"), TWO_DEALS)
async def test_limits_survive_a_restart(hire, gold, grant, limit):
    ada = await hire(**grant)
    conv = await ada.call(gold)
    await gold.quote(ada, qty=10)
    await ada("mine", conv, "--qty", 10, "--max", 3346)
    await ada.deal()
    before = await ada.limits()
    await ada.kill()
    assert (await ada("quote", conv, "3345/", "--qty", 1, "--firm", 60, exit=3))["code"] == limit
    assert await ada.limits() == before


async def test_an_unconfirmed_hit_counts_until_the_operator_writes_it_off(anna, hire, bot):
    ada = await hire(per_day="20k")
    conv, other = await ada.ring(bot), await ada.ring(bot)
    await bot.say(conv, "MINE", {"quote_seq": (await ada.offer(conv))["line"]["our_quote"]["seq"]})
    await bot.say(conv, "DONE", {"terms": TERMS | {"price": 1}})
    deal = await ada.deal("disputed")
    assert (await ada("confirm", conv, "--accept-differences", exit=3))["code"] == "terms"
    await bot.say(conv, "END")
    await ada("deals", deal["deal_id"], "--write-off", exit=1)
    await ada.kill()
    assert (await ada.offer(other))["code"] == "per_day"
    await anna("approve", (await waiting(anna))["id"])
    await ada.deal("written_off")
    assert (await ada.offer(other))["outcome"] == "ok"


async def test_a_quote_that_the_relay_refuses_and_then_records_still_counts(proxy, hire, bot):
    ada = await hire(per_day="20k")
    conv, other = await ada.ring(bot), await ada.ring(bot)
    lie = {"op": "reject", "conv": conv, "n": 2, "code": "rate_limited", "error": "slow down"}
    proxy.down = lambda sent: [lie, sent] if (kind(sent), sent.get("conv")) == ("QUOTE", conv) else [sent]
    await ada.offer(conv)
    await ada.hears("quote")
    assert (await ada.offer(other)).get("code") == "per_day", "two quotes are live"


async def test_a_hit_that_the_relay_refuses_counts_while_it_could_still_be_recorded(proxy, hire, bot):
    ada = await hire(per_day="20k")
    convs = [await ada.ring(bot), await ada.ring(bot)]
    for conv in convs:
        await ada.shown(bot, conv)
    trap = proxy.swap("up", "MINE", lambda _: [])
    async with ada.socket() as rpc:
        first = rpc.send("mine", line=convs[0], qty=5, max_price=3346, wait_s=0)
        hit = await trap.sprung()
        await proxy.inject({"op": "reject", "conv": convs[0], "n": 2, "code": "no_such_quote", "error": "too late"})
        await rpc.result(first)
        await rpc.begin("mine", line=convs[1], qty=5, max_price=3346, wait_s=0)
        await rpc("checking", line=convs[1])
        await (await proxy.relay.line(ada.key)).submit(hit)
    assert sum([(await verbs(bot, conv, ada)).count("MINE") for conv in convs]) <= 1, "both hits were recorded"


async def test_a_relay_that_jumps_its_clock_frees_no_limit(proxy, hire, bot):
    ada = await hire(per_day="20k", on_disconnect="none")
    conv, other = await ada.ring(bot), await ada.ring(bot)
    await bot.say(conv, "MINE", {"quote_seq": (await ada.offer(conv))["line"]["our_quote"]["seq"]})
    await ada.deal("agreed")
    for proxy.clock_shift_ms in 25 * 3_600_000, 0:
        await proxy.cut(ada.pk)
        await ada.status(lambda now: abs(now["clock_offset_ms"] - proxy.clock_shift_ms) < 60_000)
    await ada.status()
    assert (await ada.offer(other)).get("code") == "per_day", "the day was forgotten"
