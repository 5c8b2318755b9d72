"""The relay's WebSocket, and the tunnel that stands in for it."""

import asyncio
import contextlib
import json

import pytest
from client import PATIENCE_S, Key, deal
from limits.rough import CONTINUATION, KIB, MIB, NESTED, PING, TEXT, frame


@pytest.fixture(params=["before the hello", "after the hello"])
async def ws(request, relay, public):
    peer, challenge = await public.websocket()
    with peer:
        if request.param == "after the hello":
            peer.writer.write(frame(TEXT, json.dumps(relay.hello(Key(), challenge)).encode()))
            assert (await peer.message())["op"] == "welcome"
        yield peer


@pytest.mark.parametrize("shape", ["one frame", "fragments"])
async def test_an_oversized_message_is_told_so(relay, ws, shape):
    fragments = frame(TEXT, bytes(40 * KIB), False) + frame(CONTINUATION, bytes(40 * KIB), False)
    ws.writer.write(fragments if shape == "fragments" else frame(TEXT, b"", length=1 << 40))
    said = await ws.message()
    assert said.get("code") == "too_large" or said == {"closed": 1009}
    await ws.rest()
    await deal(*await relay.pair())


async def test_a_nested_message_is_malformed(relay, ws):
    ws.writer.write(frame(TEXT, b'{"op":"hello","mandate":%s}' % NESTED["objects"]))
    assert (await ws.message())["code"] == "malformed"
    await deal(*await relay.pair())


async def test_pongs_that_are_never_read_do_not_pile_up(relay, ws):
    ws.stop_reading()
    await ws.pour(frame(PING, bytes(125)) * 1000, 80 * MIB, stall_s=2)
    await deal(*await relay.pair())


async def test_a_flood_whose_refusals_are_never_read_is_cut_off(relay, public):
    taker, maker, conv = await relay.pair()
    peer, challenge = await public.websocket()
    with peer:
        peer.stop_reading()
        peer.writer.write(frame(TEXT, json.dumps(relay.hello(Key(), challenge)).encode()))
        # The relay slows the flood first, so its queue takes a while to fill.
        flood = asyncio.create_task(peer.pour(frame(TEXT, b"?") * 1000, 16 * MIB, stall_s=6 * PATIENCE_S))
        await deal(taker, maker, conv)
        assert await flood == "cut off"
    await deal(taker, maker, conv)


async def test_a_crowd_of_half_sent_messages_shuts_nobody_out(relay, public):
    with contextlib.ExitStack() as crowd:
        for _ in range(200):
            peer, _ = await public.websocket()
            crowd.enter_context(peer).writer.write(frame(TEXT, bytes(60 * KIB), length=64 * KIB))
        await deal(*await relay.pair())


async def tunnel(relay):
    """Opens a session, says hello, and returns a function that posts to it."""
    token = "Bearer " + (await relay.request("POST", "/tunnel"))[1]["session"]

    async def post(verb, data=b""):
        return await asyncio.wait_for(relay.request("POST", "/tunnel/" + verb, token, data=data), PATIENCE_S)

    _, (challenge,) = await post("poll")
    await post("send", json.dumps([relay.hello(Key(), challenge)]))
    assert (await post("poll"))[1][0]["op"] == "welcome"
    return post


async def test_a_tunnel_refuses_what_is_oversized_or_nested_and_stays_open(relay):
    post = await tunnel(relay)
    assert (await post("send", bytes(64 * KIB + 1)))[1]["code"] == "too_large"
    for nested in NESTED.values():
        assert (await post("send", b"[%s]" % nested))[0] == 200
        assert (await post("poll"))[1][0]["code"] == "malformed"


@pytest.mark.parametrize(
    "messages", [[0] * 20_000, [{"op": "x" * 60_000}], ["\x7f" * 10_000]], ids=["many", "op", "text"]
)
async def test_tunnels_that_flood_and_never_poll_are_ended(relay, messages):
    taker, maker, conv = await relay.pair()

    async def flood():
        post, data = await tunnel(relay), json.dumps(messages)
        async with asyncio.timeout(PATIENCE_S):
            while (answer := await post("send", data))[0] == 200:
                pass
        assert (answer[0], answer[1]["code"]) == (410, "no_session")

    await asyncio.gather(deal(taker, maker, conv), *(flood() for _ in range(4)))
    await deal(taker, maker, conv)
