"""Handsets behind a proxy that refuses WebSockets."""

import pytest
from client import Proxy, eventually, firm, now
from client.sealed import buy


@pytest.fixture
async def proxy(relay):
    async with Proxy(relay, blocks_sockets=True) as running:
        yield running


@pytest.mark.parametrize("flags", [[], ["--sealed"]])
async def test_a_whole_deal_goes_through(anna, gold, feed, flags):
    deal = await buy(anna, gold, await anna.call(gold, *flags))
    assert (await anna.status())["polling"] and (await gold.status())["polling"]
    assert [row["tid"] for row in await feed("tape")] == [deal]


async def test_quotes_die_with_the_handset(proxy, anna, bot, conv):
    await anna("quote", conv, "/3345", "--qty", 5, "--firm", "10m")
    quote = await bot.hears("QUOTE")

    async def is_waiting():
        # The round trip gives a poll that the proxy has seen the time to reach the relay.
        return "/tunnel/poll" in proxy.requests and await bot.sync(conv) and "/tunnel/poll" in proxy.requests

    await eventually(is_waiting)
    await anna.kill()
    await bot.next("sync", conv=conv, seq=quote["seq"], quotes=[])
    await bot.refused("no_such_quote", conv, "MINE", {"quote_seq": quote["seq"]})


async def test_an_agent_has_its_heartbeat_and_loses_it(anna, ada, bot):
    conv = await ada.ring(bot)
    await ada.limits(lambda left: left["supervised"])
    assert (await ada.status())["polling"] and (await ada.offer(conv))["outcome"] == "ok"
    await anna.kill()
    await bot.hears("OFF")
    assert (await ada.offer(conv))["code"] == "supervision"


async def test_a_tunnel_needs_its_token(relay):
    for path in "/tunnel/poll", "/tunnel/send":
        status, answer = await relay.request("POST", path, "Bearer 00", json=[])
        assert (status, answer["code"]) == (410, "no_session")


async def test_a_session_that_stops_polling_loses_its_quotes(relay, bot):
    maker = await relay.desk()
    conv = await bot.talk_to(maker)
    await maker.close()
    bearer = "Bearer " + (await relay.post("/tunnel", {}))[1]["session"]
    _, (challenge,) = await relay.request("POST", "/tunnel/poll", bearer)
    messages = [relay.hello(maker.key, challenge) | {"drop_quotes": True}, maker.frame(conv, "QUOTE", firm())]
    await relay.request("POST", "/tunnel/send", bearer, json=messages)
    quote = await bot.hears("QUOTE")
    await bot.next("sync", conv=conv, seq=quote["seq"], quotes=[])
    # Well before the silence that would end any socket.
    assert now() - quote["rts"] < 8000
    await bot.refused("no_such_quote", conv, "MINE", {"quote_seq": quote["seq"]})
