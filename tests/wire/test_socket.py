"""The hello, delivery, resume, sync, presence and `drop_quotes`."""

import pytest
from client import PATIENCE_S, Key, deal, firm, new_conv


async def test_the_challenge_comes_first_with_a_fresh_nonce(relay):
    (_, first), (_, second) = await relay.challenge(), await relay.challenge()
    assert (first["op"], first["relay_pk"]) == ("challenge", relay.pk)
    assert first["nonce"] != second["nonce"] and first["now"] <= second["now"]


async def test_an_unregistered_key_is_welcomed(relay):
    assert (await relay.line()).welcome == {"op": "welcome", "convs": []}


@pytest.mark.parametrize("fault", ["used nonce", "other key", "other relay", "no hello"])
async def test_a_failed_hello_closes_the_socket(relay, fault):
    key = Key()
    earlier, challenge = await relay.challenge()
    used = relay.hello(key, challenge)
    await earlier.send_json(used)
    assert (await earlier.receive_json())["op"] == "welcome"
    ws, challenge = await relay.challenge()
    hello = {
        "used nonce": used,
        "other key": relay.hello(key, challenge) | {"pk": Key().pk},
        "other relay": used | {"sig": key.sign(f"odw-hello1|{Key().pk}|{challenge['nonce']}")},
        "no hello": {"op": "resume", "conv": new_conv(), "after": 0},
    }[fault]
    await ws.send_json(hello)
    assert (await ws.receive_json(timeout=PATIENCE_S))["code"] == (
        "malformed" if fault == "no hello" else "bad_signature"
    )
    await ws.receive(timeout=PATIENCE_S)
    assert ws.closed


async def test_the_welcome_lists_every_conversation_that_is_not_closed(relay):
    taker, maker, talking = await relay.pair()
    await maker.close()
    ringing, missed = await taker.ring(maker), await taker.ring(maker)
    await taker.say(missed, "END")
    await maker.connect()
    assert {s["conv"]: s["state"] for s in maker.welcome["convs"]} == {talking: "OPEN", ringing: "RINGING"}
    assert missed in [row["conv"] for row in (await relay.read("/pub/inbox", maker.key))["rows"]]
    assert (await maker.say(ringing, "PICKUP"))["seq"] == 2


async def test_one_socket_carries_all_of_a_keys_conversations(relay):
    taker, maker, first = await relay.pair()
    other = await relay.desk()
    second = await other.talk_to(maker)
    assert [(await maker.quote(conv))["quote_seq"] for conv in (first, second, first)] == [3, 3, 4]
    assert {m["conv"] for m in await other.drain()} == {second}
    assert {m["conv"] for m in await taker.drain()} == {first}


async def test_both_parties_get_the_same_message_and_only_the_sender_a_refusal(relay):
    taker, maker, conv = await relay.pair()
    twin = await relay.line(taker.key)
    await maker.drain()
    await twin.drain()
    refusal = await taker.refused("no_such_quote", conv, "MINE", {"quote_seq": 1})
    assert (refusal["conv"], refusal["n"]) == (conv, 2)
    acknowledged = await taker.say(conv, "CHAT", {"text": "hi"})
    assert await maker.drain() == await twin.drain() == [acknowledged]


@pytest.mark.relay_flags("--rate-limit", "0")
async def test_overlapping_sockets_see_one_order_without_gap_or_duplicate(relay):
    taker, maker, conv = await relay.pair()
    twin, reader = await relay.line(taker.key), await relay.line(maker.key)
    for _ in range(100):
        frame = taker.frame(conv, "CHECKING", {})
        await taker.ws.send_json(frame)
        await twin.ws.send_json(frame)
        await maker.ws.send_json(maker.frame(conv, "QUOTE", firm()))
    await reader.next("frame", seq=202)
    rows = await relay.transcript(conv, taker.key)
    assert len(rows) == 202
    assert await twin.drain("frame") == rows[2:]
    assert await reader.drain("frame") == rows[2:-1]


@pytest.mark.relay_flags("--rate-limit", "0")
async def test_a_socket_dropped_in_a_burst_resumes_and_resends_only_what_is_missing(relay):
    taker, maker, conv = await relay.pair()
    await maker.close()
    ws, _ = await relay.greet(maker.key)
    burst = [maker.frame(conv, "QUOTE", firm()) for _ in range(200)]
    for frame in burst[:150]:
        await ws.send_json(frame)
    await ws.close()
    await maker.connect()
    await maker.ws.send_json({"op": "resume", "conv": conv, "after": 2})
    await maker.next("sync")
    held = {m["sig"] for m in await maker.drain("frame")}
    for frame in burst:
        if frame["sig"] not in held:
            await maker.ws.send_json(frame)
    assert {m["code"] for m in await maker.drain("reject")} <= {"stale_n"}
    assert [m["sig"] for m in await taker.drain("frame") if m["seq"] > 2] == [frame["sig"] for frame in burst]


@pytest.mark.relay_flags("--rate-limit", "0")
async def test_a_resume_during_a_burst_hands_over_to_live_frames_without_a_gap(relay):
    taker, maker, conv = await relay.pair()
    await taker.drain()
    for index in range(200):
        await maker.ws.send_json(maker.frame(conv, "QUOTE", firm()))
        if index == 100:
            await taker.ws.send_json({"op": "resume", "conv": conv, "after": 0})
    await maker.drain()
    heard = await taker.drain("frame", "sync")
    replay = heard[[m["seq"] for m in heard].index(1) :]
    (sync,) = [m for m in replay if m["op"] == "sync"]
    assert [m["seq"] for m in replay if m["op"] == "frame"] == list(range(1, 203))
    assert replay.index(sync) == sync["seq"]


async def test_resume_gives_the_frames_after_a_seq_then_a_sync(relay):
    taker, maker, conv = await relay.pair()
    await deal(taker, maker, conv)
    await maker.say(conv, "END")
    rows = await relay.transcript(conv, taker.key)
    for after in (0, 4, 7, 99):
        frames, sync = await taker.resume(conv, after)
        assert (frames, sync["seq"], sync["state"]) == (rows[after:], 7, "CLOSED")


async def test_a_sync_says_where_the_line_stands_and_receipts_even_a_quote(relay):
    taker, maker, conv = await relay.pair()
    quote = await maker.say(conv, "QUOTE", firm())
    await relay.shipped()
    _, sync = await taker.resume(conv, 3)
    assert sync == {key: quote[key] for key in ("conv", "seq", "chain", "rts")} | {
        "op": "sync",
        "state": "QUOTED",
        "receipt": sync["receipt"],
        "sealed": False,
        "unshipped": 0,
        "caller": taker.pk,
        "callee": maker.pk,
        "halted": [],
        "quotes": [3],
        "resumed": True,
    }


async def test_mere_expiry_pushes_no_sync(relay):
    taker, maker, conv = await relay.pair()
    await maker.quote(conv, valid_ms=50)
    await relay.read(f"/pub/cdp_msg?conv={conv}&after=3&wait=0.6", taker.key)
    assert (await taker.sync(conv))["state"] == "OPEN"
    assert await taker.drain("sync") == []


async def test_presence_reaches_the_other_side_and_is_never_recorded(relay):
    taker, maker, conv = await relay.pair()
    await maker.ws.send_json({"op": "presence", "conv": conv, "typing": True, "pk": taker.pk, "connected": False})
    assert await taker.next("presence") == {"op": "presence", "conv": conv, "pk": maker.pk, "typing": True}
    assert len(await relay.transcript(conv, taker.key)) == 2


async def test_presence_without_a_conv_goes_to_every_open_line(relay):
    taker, maker, first = await relay.pair()
    other = await relay.desk()
    second = await other.talk_to(maker)
    await maker.ws.send_json({"op": "presence", "away": True})
    assert (await taker.next("presence", away=True))["conv"] == first
    assert (await other.next("presence", away=True))["conv"] == second


async def test_an_outsiders_presence_goes_nowhere(relay):
    taker, _, conv = await relay.pair()
    outsider = await relay.desk()
    await outsider.ws.send_json({"op": "presence", "conv": conv, "typing": True})
    await outsider.drain()
    assert await taker.drain("presence") == []


async def test_a_key_is_connected_while_it_holds_any_socket(relay):
    taker, maker, conv = await relay.pair()
    twin = await relay.line(maker.key)
    await maker.close()
    await twin.drain()
    assert await taker.drain("presence") == []
    await twin.close()
    assert await taker.next("presence") == {"op": "presence", "conv": conv, "pk": maker.pk, "connected": False}
    await maker.connect()
    assert (await taker.next("presence"))["connected"] is True


async def test_drop_quotes_kills_that_sockets_quote_and_pushes_a_sync(relay):
    taker, maker = await relay.desk(), await relay.desk(drop_quotes=True)
    conv = await taker.talk_to(maker)
    await relay.line(maker.key)  # Another socket of the same key keeps nothing alive.
    theirs, own = await maker.quote(conv), await taker.quote(conv)
    await maker.close()
    assert (await taker.next("sync"))["quotes"] == [own["quote_seq"]]
    await taker.refused("no_such_quote", conv, "MINE", theirs)


@pytest.mark.parametrize("other_socket_drops_quotes", [False, True])
async def test_a_quote_outlives_a_socket_without_drop_quotes(relay, other_socket_drops_quotes):
    taker, maker, conv = await relay.pair()
    twin = await relay.line(maker.key, drop_quotes=other_socket_drops_quotes)
    quote = await maker.quote(conv)
    await twin.close()
    await maker.close()
    await taker.next("presence", connected=False)
    assert (await taker.say(conv, "MINE", quote))["seq"] == 4


async def test_a_message_that_cannot_be_read_is_malformed_and_the_socket_stays_open(relay):
    taker, maker, conv = await relay.pair()
    for text in ["", "{", "[]", "null", "{}", '{"op":"dance"}', '{"op":"resume"}', '{"pk":1,"sig":2,"body":{}}']:
        await taker.ws.send_str(text)
        assert (await taker.next("reject"))["code"] == "malformed", text
    await taker.ws.send_bytes(b"{}")
    assert (await taker.next("reject"))["code"] == "malformed"
    await deal(taker, maker, conv)


async def test_a_second_hello_cannot_change_the_sockets_key(relay):
    taker, maker, conv = await relay.pair()
    await taker.refused_frame("wrong_state", relay.hello(maker.key, {"nonce": "0"}))
    await taker.refused_frame("wrong_sender", maker.frame(conv, "END", {}))


async def test_a_message_over_64_kib_costs_at_most_its_socket(relay):
    taker, maker, conv = await relay.pair()
    try:
        await taker.refused("too_large", conv, "CHAT", {"text": "x" * 70_000})
    except ConnectionError:
        await taker.connect()
    assert (await maker.say(conv, "CHECKING"))["seq"] == 3
    await deal(taker, maker, conv)
