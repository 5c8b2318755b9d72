"""What only the machine's own user can reach: the handset's socket, the carrier's socket and the MCP server's input."""

import asyncio
import contextlib
import json

import pytest
from client import PATIENCE_S
from client.agent import Mcp
from limits.rough import KIB, MIB, NESTED, Peer, Target, cap


def call(method, params=b"{}", id=b"1"):
    return b'{"jsonrpc":"2.0","id":%s,"method":"%s","params":%s}\n' % (id, method.encode(), params)


@pytest.fixture
async def anna(relay, home):
    """A profile whose handset runs under a cap, and must outlive the test."""
    profile = await home.init("ANNA", relay.url)
    await profile.kill()
    process = await home.spawn("--as", "anna", "line", "start", "--foreground")
    async with asyncio.timeout(PATIENCE_S):
        while True:
            with contextlib.suppress(OSError), await Target(profile.folder / "line.sock").connect():
                break
            await asyncio.sleep(0.02)
    await profile.status()
    cap(process.pid, "handset")
    yield profile
    await profile.status()
    assert process.returncode is None, await process.stderr.read()


@pytest.fixture
def handset(anna):
    return Target(anna.folder / "line.sock")


@pytest.fixture
async def mcp(anna):
    server = await Mcp.start(anna)
    cap(server.process.pid, "mcp")
    yield server
    assert server.process.returncode is None, await server.process.stderr.read()
    assert (await server("cdp_status"))["outcome"] == "ok"


async def test_the_handset_cuts_off_an_endless_line(handset):
    with await handset.connect() as peer:
        assert await peer.pour(b"x" * MIB) == "cut off"


async def test_the_handset_refuses_nesting(handset):
    with await handset.connect() as peer:
        for nested in NESTED.values():
            for request in call("status", b'{"x":%s}' % nested), call("status", id=nested):
                peer.writer.write(request)
                assert "recursion limit" in (await peer.line())["error"]["message"]
        peer.writer.write(call("instruct", json.dumps({"document": NESTED["lists"].decode()}).encode()))
        assert (await peer.line())["error"]["message"]


@pytest.mark.parametrize(
    "flood", [call("status"), call("tail", b'{"wait_s":100}'), b"?\n"], ids=["status", "tail", "junk"]
)
async def test_the_handset_stops_reading_a_client_that_does_not_read(anna, handset, flood):
    with await handset.connect() as peer:
        peer.stop_reading()
        assert await peer.pour(flood * 1000, stall_s=1) == "stalled"
        await anna.status()


async def test_half_sent_requests_shut_nobody_out_of_the_handset(anna, handset):
    with contextlib.ExitStack() as crowd:
        for _ in range(100):
            crowd.enter_context(await handset.send(call("stop")[:-2].ljust(60 * KIB)))
        await anna.status()


async def test_the_carriers_socket_says_what_is_wrong_with_an_order(relay, admin, home):
    await relay.desk("ANNA")
    with await admin.connect() as peer:
        assert await peer.pour(b"x" * MIB) == "cut off"
    for order in b"{\n", b"\xff\n", b"[" * 4000 + b"\n", b" " * 4096:
        with await admin.send(order) as peer:
            assert "order" in await peer.line()
    with await admin.send(b'{"code":'):
        assert (await home.run("relay", "suspend", "ANNA", *relay.storage, "--ground", "sanctions")).code == 0


async def test_mcp_refuses_an_oversized_request_without_keeping_it(mcp):
    peer = Peer(mcp.process.stdout, mcp.process.stdin)
    peer.writer.write(b'{"jsonrpc":"2.0","id":"big","method":"tools/call","params":{"name":"')
    assert await peer.pour(b"x" * MIB, 80 * MIB) == "sent"
    peer.writer.write(b'"}}\n')
    assert "error" in await mcp.response("big")


async def test_mcp_skips_a_nested_request(mcp):
    """The MCP SDK answers nothing that it cannot parse."""
    peer = Peer(mcp.process.stdout, mcp.process.stdin)
    for nested in NESTED.values():
        peer.writer.write(call("tools/call", b'{"name":"cdp_status","arguments":{"x":%s}}' % nested, b'"deep"'))
        assert (await mcp("cdp_status"))["outcome"] == "ok"


async def test_mcp_answers_every_call_of_a_flood(anna):
    mcp = await Mcp.start(anna)
    cap(mcp.process.pid, "mcp with a thread for each call")
    sent = [mcp.begin("cdp_tail", wait_s=0.1) for _ in range(200)]
    for one in sent:
        assert (await mcp.answer(one))["message"]


async def test_mcp_ends_with_its_input_even_in_the_middle_of_a_request(anna):
    process = (await Mcp.start(anna)).process
    process.stdin.write(call("tools/list")[:-5])
    process.stdin.close()
    assert await asyncio.wait_for(process.wait(), PATIENCE_S) == 0
