"""Authorization, status, sending, transcripts and the inbox."""

import asyncio

import pytest
from client import PATIENCE_S, Key, deal, firm, new_conv, now


async def test_status_publishes_the_key_the_time_and_the_terms(relay):
    status = await relay.read("/status")
    assert status.keys() == {"relay_pk", "now", "unshipped", "limits", "tariff", "eligibility"}
    published = {"rate_limit": 30, "body_max_bytes": 4000, "skew_max_ms": 300_000, "page_max_rows": 500}
    assert status["limits"].items() >= (published | {"ring_max_ms": 120_000, "idle_max_ms": 3_600_000}).items()


async def test_a_conversations_status_is_full_only_for_a_party(relay):
    taker, maker, conv = await relay.pair()
    deals = [await deal(taker, maker, conv), await deal(maker, taker, conv)]
    await relay.shipped()
    for asker in (None, Key()):
        assert await relay.read(f"/status?conv={conv}", asker) == {"conv": conv, "sealed": False, "unshipped": 0}
    full = await taker.sync(conv)
    assert [row["tid"] for row in full.pop("deals")] == deals
    assert full | {"resumed": True} == (await taker.resume(conv))[1]


async def test_authorization_covers_relay_method_path_query_and_time(relay):
    taker, maker, conv = await relay.pair()
    key, path, ts = taker.key, f"/pub/cdp_msg?conv={conv}&after=0", now()
    for code, header in [
        ("bad_signature", None),
        ("bad_signature", "ODW nonsense"),
        ("bad_signature", relay.authorization(key, "POST", path)),
        ("bad_signature", relay.authorization(key, "GET", "/pub/cdp_msg")),
        ("bad_signature", relay.authorization(key, "GET", path).replace(taker.pk, maker.pk)),
        ("bad_signature", relay.authorization(key, "GET", path, ts).replace(f":{ts}:", f":{ts + 1}:")),
        ("bad_signature", f"ODW {key.pk}:{ts}:" + key.sign(f"odw-http1|{Key().pk}|GET|{path}|{ts}")),
        ("clock_skew", relay.authorization(key, "GET", path, ts - 330_000)),
        ("clock_skew", relay.authorization(key, "GET", path, ts + 330_000)),
    ]:
        status, answer = await relay.request("GET", path, header)
        assert (status, answer["code"]) == (401, code), header
    assert len((await relay.read(path, key))["rows"]) == 2


async def test_every_http_refusal_is_a_4xx_with_a_code_and_a_reason(relay):
    key = Key()
    for code, (status, answer) in [
        ("not_found", await relay.get("/nowhere")),
        ("not_found", await relay.post("/reg/nothing", {})),
        ("malformed", await relay.get("/send")),
        ("malformed", await relay.get("/ws")),
        ("malformed", await relay.get("/status?conv=xyz")),
        ("malformed", await relay.get("/pub/cdp_msg", key)),
        ("malformed", await relay.get("/pub/inbox?after=-1", key)),
        ("malformed", await relay.get("/pub/inbox?wait=NaN", key)),
        ("malformed", await relay.post("/send", {}, key)),
        ("malformed", await relay.request("POST", "/reg/desk", data=b"\xff")),
        ("too_large", await relay.post("/reg/desk", {"pad": "x" * 66_000})),
        ("unknown_conv", await relay.get(f"/status?conv={new_conv()}")),
        ("bad_signature", await relay.get("/pub/inbox")),
    ]:
        assert 400 <= status < 500 and answer["code"] == code and " " in answer["error"], (code, status, answer)


async def test_send_answers_with_the_frame_that_sockets_get(relay):
    taker, maker, conv = await relay.pair()
    frame = maker.frame(conv, "QUOTE", firm())
    assert (await relay.post("/send", frame))[1]["code"] == "bad_signature"
    assert (await relay.post("/send", frame, taker.key))[1]["code"] == "wrong_sender"
    assert await relay.post("/send", frame, maker.key) == (200, await taker.hears("QUOTE"))
    assert (await maker.next("frame", seq=3))["sig"] == frame["sig"]
    status, again = await relay.post("/send", frame, maker.key)
    assert (status, again["code"], again["error"]) == (409, "stale_n", "stale n")


async def test_a_transcript_is_for_parties_and_their_supervisors(relay):
    operator, taker, outsider = await relay.desk(), await relay.desk(), await relay.desk()
    agent, sibling = await relay.agent(operator), await relay.agent(operator)
    conv = await taker.talk_to(agent)
    last = await agent.say(conv, "QUOTE", firm())
    for reader in (taker, agent, operator):
        assert (await relay.transcript(conv, reader.key))[-1] == last
    for reader in (outsider, sibling):
        assert (await relay.get(f"/pub/cdp_msg?conv={conv}", reader.key))[1]["code"] == "unknown_conv"


@pytest.mark.relay_flags("--rate-limit", "0")
async def test_a_transcript_comes_in_pages_of_500_and_resume_gives_it_whole(relay):
    taker, maker, conv = await relay.pair()
    for _ in range(499):
        await maker.ws.send_json(maker.frame(conv, "CHECKING", {}))
    await maker.drain()
    await relay.shipped()
    await maker.say(conv, "END")

    async def page(after):
        found = await relay.read(f"/pub/cdp_msg?conv={conv}&after={after}", taker.key)
        return len(found["rows"]), found["next"]

    assert [await page(after) for after in (0, 500, 2, 502)] == [(500, 500), (2, None), (500, None), (0, None)]
    assert (await taker.resume(conv))[0] == await relay.transcript(conv, taker.key)


async def test_a_transcript_poll_waits_for_a_frame_and_two_readers_both_get_it(relay):
    taker, maker, conv = await relay.pair()
    path = f"/pub/cdp_msg?conv={conv}&after=2&wait="
    polls = asyncio.gather(relay.read(path + "30", taker.key), relay.read(path + "30", taker.key))
    await maker.ring(taker)  # Another conversation's frame must not end the wait.
    assert await relay.read(path + "0.2", taker.key) == {"rows": [], "next": None}
    quote = await maker.say(conv, "QUOTE", firm())
    assert await asyncio.wait_for(polls, PATIENCE_S) == [{"rows": [quote], "next": None}] * 2
    assert await taker.hears("QUOTE") == quote


async def test_the_inbox_lists_closed_conversations_too_oldest_first(relay):
    taker, maker, first = await relay.pair()
    second, third = await maker.ring(taker), await taker.ring(maker)
    await taker.say(first, "END")
    rows = (await relay.read("/pub/inbox", maker.key))["rows"]
    assert [(r["conv"], r["state"]) for r in rows] == [(first, "CLOSED"), (second, "RINGING"), (third, "RINGING")]
    later = await relay.read(f"/pub/inbox?after={rows[0]['cursor']}", maker.key)
    assert [row["conv"] for row in later["rows"]] == [second, third]
    assert await relay.read("/pub/inbox", Key()) == {"rows": [], "next": None}


async def test_an_inbox_poll_waits_for_a_call_and_two_readers_both_get_it(relay):
    taker, maker, conv = await relay.pair()
    (row,) = (await relay.read("/pub/inbox", maker.key))["rows"]
    path = f"/pub/inbox?after={row['cursor']}&wait="
    polls = asyncio.gather(relay.read(path + "30", maker.key), relay.read(path + "30", maker.key))
    await taker.say(conv, "CHECKING")
    assert (await relay.read(path + "0.2", maker.key))["rows"] == []
    new = await taker.ring(maker)
    assert [[row["conv"] for row in page["rows"]] for page in await asyncio.wait_for(polls, PATIENCE_S)] == [
        [new],
        [new],
    ]
    assert (await maker.next("frame", conv=new))["seq"] == 1


async def test_the_inbox_comes_in_pages_of_500(relay):
    taker, maker = await relay.desk(), await relay.desk()
    convs = [new_conv() for _ in range(501)]
    for conv in convs:
        await taker.ws.send_json(taker.frame(conv, "CALL", {"callee": maker.pk, "instrument": "XAU-USD"}))
    await taker.drain()
    first = await relay.read("/pub/inbox", maker.key)
    rest = await relay.read(f"/pub/inbox?after={first['next']}", maker.key)
    assert (len(first["rows"]), rest["next"]) == (500, None)
    assert [row["conv"] for row in first["rows"] + rest["rows"]] == convs
