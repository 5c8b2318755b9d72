"""Axes are signed, indicative and in code order."""

import asyncio
from urllib.parse import quote

from client import Key, eventually, now
from client.agent import Mcp
from client.keys import axe


async def test_an_axe_is_replaced_and_pulled_and_the_pull_is_published(relay, bot, feed):
    for posted in axe(bot.key), axe(bot.key, side="SELL", indic_price=3345.5):
        await relay.register(posted)
        assert await feed("axes") == [{"code": "BOT", "axe": posted}]
    pull = bot.key.document("axe1", instrument="XAU-USD", side="PULL", nonce="1")
    await relay.register(pull)
    assert (await feed("axes"), await feed("revocations")) == ([], [pull])


async def test_an_axe_expires(relay, bot, feed):
    await relay.register(axe(bot.key, "AAA", valid_until=now() + 300))
    await relay.register(axe(bot.key, "BBB"))
    await eventually(lambda: feed("axes"), lambda rows: [row["axe"]["instrument"] for row in rows] == ["BBB"])


async def test_axes_are_in_code_order_whatever_the_price(relay, feed):
    for code, price in [("mm", 1), ("ZZ", 2), ("AA-B", 4), ("AA", 3)]:
        await relay.register(axe((await relay.desk(code)).key, indic_price=price))
    assert [row["code"] for row in await feed("axes")] == ["AA", "AA-B", "mm", "ZZ"]


async def test_stale_forged_and_unregistered_axes_are_refused(relay, bot, feed):
    old, new = axe(bot.key), axe(bot.key)
    await relay.register(new)
    for document, code in [
        (old, "stale_document"),
        (new, "stale_document"),
        (axe(bot.key, "B", ts=now() - 400_000), "clock_skew"),
        (axe(bot.key) | {"side": "SELL"}, "bad_signature"),
        (axe(bot.key, qty_band=None), "malformed"),
        (axe(Key()), "unregistered"),
        (axe((await relay.agent(bot)).key), "unregistered"),
    ]:
        await relay.register(document, code)
    assert [row["axe"] for row in await feed("axes")] == [new]


async def test_a_desk_has_a_cap_and_the_feed_and_the_command_page(relay, anna):
    cap = (await relay.read("/status"))["limits"]["axes_max_per_desk"]
    desks = [await relay.desk(f"D{n}") for n in range(500 // cap + 1)]
    for desk in desks:
        await asyncio.gather(*(relay.register(axe(desk.key, f"I{n:03}")) for n in range(cap)))
    await relay.register(axe(desks[0].key, "MORE"), "wrong_state")
    await relay.register(axe(desks[0].key, "I000", side="SELL"))
    first = await relay.read("/pub/axes")
    rest = await relay.read(f"/pub/axes?after={quote(first['next'])}")
    places = [(row["code"], row["axe"]["instrument"]) for row in first["rows"] + rest["rows"]]
    assert places == sorted(set(places)) and (len(places), rest["next"]) == (cap * len(desks), None)
    shown = await anna("axe", "list")
    more = await anna("axe", "list", "--after", shown["after"])
    assert [(row["code"], row["instrument"]) for row in shown["axes"] + more["axes"]] == places[:100]
    assert len((await anna("axe", "list", "I007"))["axes"]) == len(desks)


async def test_the_command_shows_only_a_band_and_an_agent_reads_it(anna, ada, feed):
    await anna("axe", "post", "xau/usd", "--side", "sell", "--qty", 37, "--price", "3,345.50")
    (row,) = await feed("axes")
    assert (row["axe"]["instrument"], row["axe"]["qty_band"], row["axe"]["side"]) == ("XAU-USD", "10-100", "SELL")
    (seen,) = (await (await Mcp.start(ada))("cdp_axes"))["axes"]
    assert (seen["code"], float(seen["indic_price"]), seen["untrusted_text"]) == ("ANNA", 3345.5, {"text": "10-100"})
    await anna("axe", "pull", "XAU-USD")
    assert await feed("axes") == []
