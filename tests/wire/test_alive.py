"""Pings, silence and readers that stall."""

import asyncio

import aiohttp
import pytest
from client import deal


@pytest.mark.sqlite_only
async def test_a_silent_socket_is_pinged_then_dropped_and_a_long_poll_is_capped(relay):
    """Both limits are 30 s of real time, so they share one wait."""
    taker, maker, conv = await relay.pair()
    poll = asyncio.create_task(relay.read(f"/pub/cdp_msg?conv={conv}&after=2&wait=3600", taker.key))
    mute, _ = await relay.challenge(autoping=False)
    silent, challenge = await relay.challenge(autoping=False)
    await silent.send_json(relay.hello(taker.key, challenge))
    async with asyncio.timeout(90):
        pings = [m.data.decode("ascii") async for m in silent if m.type == aiohttp.WSMsgType.PING]
        assert [m async for m in mute if m.type == aiohttp.WSMsgType.TEXT] == []
        assert await poll == {"rows": [], "next": None}
    assert pings and all(ping.isdigit() for ping in pings)
    times = [challenge["now"], *map(int, pings), (await relay.read("/status"))["now"]]
    assert times == sorted(times)
    assert times[-1] - times[0] >= 30_000, "dropped early, by the relay's own clock"
    await deal(taker, maker, conv)  # These two said nothing either, but they answered the pings.


@pytest.mark.relay_flags("--rate-limit", "0")
async def test_a_stalled_reader_is_disconnected_and_delays_nobody(relay):
    taker, maker, conv = await relay.pair()
    await taker.close()
    await maker.next("presence", connected=False)
    stalled, _ = await relay.greet(taker.key)
    for _ in range(200):  # At most 70 MB, far past any socket buffer.
        for _ in range(50):
            await maker.ws.send_json(maker.frame(conv, "CHAT", {"text": '"' * 1800}))
        await stalled.pong()  # It is not silent; it only fails to read.
        heard = await maker.drain()
        acknowledged = [m for m in heard if m["op"] == "frame"]
        assert len(acknowledged) >= 50
        if any(m.get("connected") is False for m in heard):
            break
    else:
        pytest.fail("the stalled reader was never disconnected")
    await taker.connect()
    assert (await taker.resume(conv, acknowledged[-2]["seq"]))[0] == acknowledged[-1:]
    await deal(taker, maker, conv)
