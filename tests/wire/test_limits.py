"""The rate limit and the edge limit."""

import asyncio

import aiohttp
import pytest
from client import TERMS, Key, confirmation, firm, new_conv


async def test_thirty_frames_pass_per_key_and_conversation_call_and_pickup_included(relay):
    taker, maker, conv = await relay.pair()
    for line in (taker, maker):
        for _ in range(30):
            await line.ws.send_json(line.frame(conv, "CHECKING", {}))
        assert [(m["code"], m["n"]) for m in await line.drain("reject")] == [("rate_limited", 31)]
    await maker.quote(await taker.talk_to(maker))


@pytest.mark.relay_flags("--rate-limit", "2")
async def test_only_accepted_frames_count_on_any_transport(relay):
    taker, _, conv = await relay.pair()
    for _ in range(5):
        await taker.refused("no_such_quote", conv, "MINE", {"quote_seq": 1})
    await taker.say(conv, "CHECKING")
    await (await relay.line(taker.key)).refused("rate_limited", conv, "CHECKING", n=99)
    status, answer = await relay.post("/send", taker.frame(conv, "CHECKING", {}), taker.key)
    assert (status, answer["code"]) == (429, "rate_limited")


@pytest.mark.relay_flags("--rate-limit", "1")
@pytest.mark.sqlite_only
async def test_a_frame_stops_counting_after_ten_seconds(relay):
    taker, maker, conv = await relay.pair()
    call = await maker.hears("CALL")
    async with asyncio.timeout(30):
        while (answer := await taker.submit(taker.frame(conv, "CHECKING", {}))).get("code") == "rate_limited":
            await asyncio.sleep(0.25)  # No message announces that the window has moved.
    assert answer["rts"] - call["rts"] >= 10_000


@pytest.mark.relay_flags("--rate-limit", "2")
async def test_the_rate_limit_never_blocks_the_off_of_a_live_quote_a_new_halt_or_end(relay):
    _, maker, conv = await relay.pair()
    await maker.quote(conv)
    await maker.refused("rate_limited", conv, "QUOTE", firm())
    await maker.say(conv, "OFF")
    await maker.refused("rate_limited", conv, "OFF")
    await maker.say(conv, "HALT", {"scope": "conv"})
    await maker.refused("rate_limited", conv, "HALT", {"scope": "conv"})
    await maker.say(conv, "END")


@pytest.mark.relay_flags("--rate-limit", "2")
async def test_the_rate_limit_never_blocks_a_rounds_done_or_confirm(relay):
    taker, maker, conv = await relay.pair()
    hit = await taker.say(conv, "MINE", await maker.quote(conv))
    await maker.refused("rate_limited", conv, "CHECKING")
    await taker.refused("rate_limited", conv, "CHECKING")
    await taker.say(conv, "CONFIRM", confirmation(hit, await maker.say(conv, "DONE", {"terms": TERMS})))


@pytest.mark.relay_flags("--rate-limit", "0", "--edge-limit", "0")
async def test_a_limit_of_zero_is_no_limit(relay):
    taker, maker, conv = await relay.pair()
    for _ in range(120):
        await taker.ring(maker)
        await taker.say(conv, "CHECKING")
    assert (await taker.sync(conv))["seq"] == 122


@pytest.mark.relay_flags("--edge-limit", "3")
async def test_the_edge_limits_connections_per_address(relay):
    for _ in range(3):
        await relay.line()
    with pytest.raises(aiohttp.WSServerHandshakeError) as refusal:
        await relay.line()
    assert refusal.value.status == 429


@pytest.mark.relay_flags("--edge-limit", "3")
async def test_the_edge_limits_calls_per_key(relay):
    taker, maker = await relay.desk(), await relay.desk()
    for _ in range(3):
        await taker.ring(maker)
    conv = new_conv()
    await taker.refused("rate_limited", conv, "CALL", {"callee": maker.pk, "instrument": "XAU-USD"})
    await maker.say(conv, "CALL", {"callee": taker.pk, "instrument": "XAU-USD"})


@pytest.mark.relay_flags("--edge-limit", "3")
async def test_the_edge_limits_registry_posts_but_never_a_halt(relay):
    operator, maker = await relay.desk(), await relay.desk()
    agent = await relay.agent(operator)
    await relay.register(Key().document("desk1", code="LATE"), refused="rate_limited")
    await relay.register(operator.key.document("halt1", agent_pk=agent.pk, halted=True))
    await agent.refused("halted", await agent.talk_to(maker), "QUOTE", firm())


@pytest.mark.parametrize(("flags", "from_another"), [(["--behind-proxy"], 200), ([], 429)])
async def test_only_behind_a_proxy_does_the_edge_count_the_last_forwarded_address(relay, flags, from_another):
    async def status(forwarded):
        async with relay.http.post(relay.url + "/tunnel", headers={"X-Forwarded-For": forwarded}) as reply:
            return reply.status

    relay.kill()
    await relay.start("--edge-limit", "1", *flags)
    assert await status("192.0.2.1, 192.0.2.9") == 200
    assert await status("192.0.2.2, 192.0.2.9") == 429
    assert await status("192.0.2.1, 192.0.2.8") == from_another
