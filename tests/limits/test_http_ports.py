"""Too much, too deep, too many and too slow, on every port that speaks HTTP."""

import asyncio
import contextlib
import json
import random
import resource
from dataclasses import replace

import pytest
from client import PATIENCE_S, Key, deal
from limits.rough import KIB, NESTED, TEXT, Target, descriptors, frame, head

CROWD = 200
SILENCE_PATIENCE_S = 30 + PATIENCE_S


@pytest.fixture(params=["public", "tls", "metrics", "market_port", "practice"])
def port(request):
    return request.getfixturevalue(request.param)


async def test_oversized_and_nested_requests_are_refused(port):
    status, body = await port.ask(port.posting(bytes(64 * KIB + 1), length=1 << 40))
    assert (status, json.loads(body)["code"]) == (413, "too_large") and b"65536 bytes" in body
    assert (await port.ask(head("GET", port.get, "X-Long: " + "x" * 100 * KIB)))[0] == 431
    assert (await port.ask(head("GET", port.get, *(f"X-{n}: x" for n in range(1000)))))[0] == 431
    assert (await port.ask(head("GET", "/" + "x" * 100 * KIB)))[0] in (414, 431)
    assert (await port.ask(port.posting(b"", length=10**30)))[0] == 400

    chunked = head("POST", port.post, "Transfer-Encoding: chunked")
    for start, piece in [
        (b"GET /", b"x"),
        (b"", b"\r\n"),
        (port.posting(b"", length=1 << 40), b"x"),
        (chunked, b"1\r\nx\r\n"),
        (chunked + b"1;", b"x"),
        (chunked + b"0\r\n", b"X: x\r\n"),
    ]:
        with await port.send(start) as peer:
            assert await peer.pour(piece * 64 * KIB) == "cut off", (start, piece)

    for nested in NESTED.values():
        status, body = await port.ask(port.posting(nested))
        assert status in (400, 405) and (body or status == 405), body
    await port.serves()


async def test_a_crowd_of_half_sent_requests_shuts_nobody_out(port):
    with contextlib.ExitStack() as crowd:
        for _ in range(CROWD):
            crowd.enter_context(await port.send(port.posting(b" " * 60 * KIB, length=64 * KIB)))
        await port.serves()
    await port.serves()


@pytest.mark.parametrize("server", ["relay", "market"])
async def test_one_address_cannot_fill_the_memory_with_connections(server, serve, chain, tmp_path):
    watching = ("--chain", chain.url, "--token", chain.tokens["USDC"].address) if server == "market" else ()
    said = await serve(server, server, "serve", "--data", tmp_path / "data", "--listen=127.0.0.1:0", *watching)
    port = Target(said["url"])
    with contextlib.ExitStack() as crowd:
        for _ in range(2000):
            with contextlib.suppress(ConnectionError):
                crowd.enter_context(await port.send(port.posting(b" " * 60 * KIB, length=64 * KIB)))
        await replace(port, source="127.0.0.2").serves()


async def test_every_route_of_the_relay_refuses_nesting(relay, public):
    key = (await relay.desk()).key
    for path, methods in (await relay.read("/openapi.json"))["paths"].items():
        if "requestBody" in methods.get("post", {}) and path != "/tunnel/send":
            for nested in NESTED.values():
                authorization = relay.authorization(key, "POST", path)
                status, answer = await relay.request("POST", path, authorization, data=b'{"x":%s}' % nested)
                assert 400 <= status < 500 and answer["code"] in ("malformed", "too_large"), (path, answer)
                assert len(answer["error"]) < KIB


async def test_a_flood_of_reads_is_answered_while_others_deal(relay, public):
    taker, maker, conv = await relay.pair()
    paths = ["/", "/pub/tape", "/pub/directory", "/pub/chain_events", "/pub/mandates", "/pub/templates"]

    async def read():
        with await public.send(b"".join(head("GET", path) for path in paths)) as peer:
            assert {(await peer.response())[0] for _ in paths} == {200}

    await asyncio.gather(deal(taker, maker, conv), *(read() for _ in range(CROWD)))


async def test_what_is_not_tls_is_hung_up_on(tls):
    bare = replace(tls, tls=None)
    huge_hello = b"\x16\x03\x01\x40\x00\x01\xff\xff\xff" + bytes(16 * KIB - 4)
    for junk in head("GET", "/status"), random.Random(0).randbytes(KIB), huge_hello:
        with await bare.send(junk) as peer:
            assert (await peer.rest())[:1] in (b"\x15", b""), "only an alert may come back"
    await tls.serves()


async def test_a_relay_that_runs_out_of_descriptors_deals_on_and_recovers(relay, public):
    taker, maker, conv = await relay.pair()
    resource.prlimit(relay.process.pid, resource.RLIMIT_NOFILE, (64, 64))
    with contextlib.ExitStack() as crowd:
        for _ in range(100):
            crowd.enter_context(await public.connect())
        async with asyncio.timeout(PATIENCE_S):
            while descriptors(relay.process.pid) < 64:
                await asyncio.sleep(0.02)
        await deal(taker, maker, conv)
    await public.serves()
    await relay.shipped()


async def test_every_wait_for_a_slow_client_ends(relay, public, tls, metrics, market_port, practice, admin):
    """One test, so that the time-outs run side by side."""

    async def dropped(target, data):
        with await target.send(data) as peer:
            return await peer.rest(SILENCE_PATIENCE_S)

    async def late_body(target):
        heard = await dropped(target, target.posting(b"{", length=100))
        assert heard.startswith(b"HTTP/1.1 408") and b"within 10 s" in heard

    async def dripping(target):
        with await target.send(b"GET /") as peer:
            async with asyncio.timeout(SILENCE_PATIENCE_S):
                while await peer.pour(b"x", 1) == "sent":
                    await asyncio.sleep(0.2)

    async def never_reading(target):
        with await target.connect() as peer:
            peer.stop_reading()
            assert await peer.pour(head("GET", "/pub/templates") * 100, stall_s=1) == "stalled" and peer.is_held()
            async with asyncio.timeout(SILENCE_PATIENCE_S):
                # The kernel's table can skip a row that moves while it is read.
                while peer.is_held() or peer.is_held():
                    await asyncio.sleep(0.5)

    async def half_a_message(is_greeted):
        peer, challenge = await public.websocket()
        with peer:
            hello = frame(TEXT, json.dumps(relay.hello(Key(), challenge)).encode())
            peer.writer.write(hello * is_greeted + frame(TEXT, b"{", length=100))
            await peer.rest(SILENCE_PATIENCE_S)

    ports = {"relay": public, "tls": tls, "metrics": metrics, "market": market_port, "demo chain": practice}
    waits = {
        "no handshake": dropped(replace(tls, tls=None), b""),
        "half a handshake": dropped(replace(tls, tls=None), b"\x16\x03\x01\x02\x00\x01"),
        "half an order": dropped(admin, b'{"code":'),
        "half a hello": half_a_message(False),
        "half a frame": half_a_message(True),
        "answers never read": never_reading(public),
    }
    for name, target in ports.items():
        waits[f"{name}: silence"] = dropped(target, b"")
        waits[f"{name}: idle after a request"] = dropped(target, head("GET", target.get))
        waits[f"{name}: a dripping head"] = dripping(target)
        waits[f"{name}: half a body"] = late_body(target)
    ending = asyncio.gather(*waits.values(), return_exceptions=True)
    while not (await asyncio.wait([ending], timeout=5))[0]:
        await deal(*await relay.pair())
        for target in ports.values():
            await target.serves()
    failures = [name for name, end in zip(waits, ending.result(), strict=True) if isinstance(end, Exception)]
    assert not failures, ", ".join(failures)


async def test_searches_that_are_abandoned_do_not_pile_up(market, market_port):
    member = await market.join()
    query = json.dumps({"query": "a, " * 160}).encode()
    search = replace(market_port, post="/search_traders").posting(query, f"Authorization: Bearer {member.token}")
    for _ in range(60):
        with await market_port.send(search):
            await asyncio.sleep(0.01)
    assert await member.search("trader", "anyone") == []


async def test_a_flood_of_logins_leaves_room_for_another(market, market_port):
    with await market_port.connect() as peer:
        for batch in range(20):
            wallets = (f"0x{batch * 100 + n + 1:040x}" for n in range(100))
            peer.writer.writelines(market_port.posting(json.dumps({"wallet_address": w}).encode()) for w in wallets)
            assert {(await peer.response())[0] for _ in range(100)} == {200}
    await market.join()
