"""The handset's JSON-RPC socket, its manual, and the Python example that uses it."""

import asyncio
import contextlib
import json
import os
import re
import sys
import time
from pathlib import Path
from subprocess import PIPE

import pytest
from client import PATIENCE_S, ROOT, odw_binary
from client.agent import Mcp


@pytest.fixture
async def exchange(anna):
    """Writes bytes to ANNA's socket, and reads one response; `None` once it has closed."""
    await anna("status")
    reader, writer = await asyncio.open_unix_connection(anna.folder / "line.sock")

    async def exchange(sent):
        writer.write(sent)
        with contextlib.suppress(ConnectionError):
            return json.loads(await asyncio.wait_for(reader.readline(), PATIENCE_S) or "null")

    yield exchange
    writer.close()


def call(method, /, **params):
    return json.dumps({"jsonrpc": "2.0", "id": "x", "method": method, "params": params}).encode() + b"\n"


async def test_each_error_has_its_number_and_leaves_the_connection_open(exchange):
    for sent, number, code in [
        (b"{oops\n", -32700, "not_json"),
        (b"\xff\n", -32700, "not_json"),
        (b"{}\n", -32600, "not_a_request"),
        (b"[" + call("status").strip() + b"]\n", -32600, "not_a_request"),
        (call("lift"), -32601, "no_such_method"),
        (call("chat", line="GOLD"), -32602, "usage"),
        (call("status", extra=1), -32602, "usage"),
        (call("mine", line="GOLD", qty=1, max_price=1, wait=0), -32602, "usage"),
        (call("tail", wait_s=121), -32602, "usage"),
        (call("off", id="x" * 201), -32602, "usage"),
        (call("off", detach="yes"), -32602, "usage"),
        (call("tail", since=999), -32000, "bad_cursor"),
        (call("pickup", line="GOLD"), -32000, "no_such_line"),
    ]:
        response = await exchange(sent)
        assert (response["error"]["code"], response["error"]["data"]["code"]) == (number, code), sent
        assert response["id"] == (None if number in (-32700, -32600) else "x")


async def test_a_notification_and_a_blank_line_get_no_answer_and_a_wait_blocks_nothing(exchange):
    waits = b'{"jsonrpc":"2.0","id":1,"method":"tail","params":{"wait_s":100}}\n'
    assert (await exchange(b'\n{"jsonrpc":"2.0","method":"status"}\n' + waits + call("status")))["id"] == "x"


async def test_a_message_over_64_kib_ends_the_connection(anna, exchange):
    assert "result" in await exchange(call("status").rjust(64 * 1024))
    assert (await exchange(call("status").rjust(64 * 1024 + 1)))["error"]["code"] == -32600
    assert await exchange(b"") is None and (await anna.status())["connected"]


async def test_a_burst_beyond_the_requests_in_flight_is_answered_in_full(anna):
    async with anna.socket() as rpc:
        sent = [rpc.send("limits") for _ in range(1100)]
        assert {(await rpc.result(one))["outcome"] for one in sent} == {"ok"}


async def test_an_off_withdraws_a_quote_that_was_asked_for_before_it(chain, anna, hire, bot):
    await chain.configure(anna)
    ada = await hire(band="XAU-USD=1%")
    conv = await ada.ring(bot)
    await ada.limits()
    chain.hermes.ticks[int(time.time())] = 3345
    async with ada.socket() as rpc:
        for sent in rpc.send("quote", line=conv, offer=3345, qty=5, ttl_s=600), rpc.send("off"):
            with contextlib.suppress(AssertionError):  # The quote may fail instead.
                await rpc.result(sent)
        assert (await bot.sync(conv))["quotes"] == []


async def test_the_manual_lists_every_method_and_parameter(ada, anna, exchange):
    page = (ROOT / "docs/socket.md").read_text().split("## Methods")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \|([^|]*)\|", page, re.M)
    manual = {method: set(re.findall(r"`(\w+)\??`", cell)) for method, cell in rows}
    mcp = await Mcp.start(ada)
    tools = (await mcp.response(mcp.send("tools/list", {})))["result"]["tools"]
    schemas = {tool["name"]: set(tool["inputSchema"]["properties"]) - {"token"} for tool in tools}

    async def expected(method, **params):
        """The names that the handset says it would have taken."""
        message = (await exchange(call(method, **params)))["error"]["message"]
        return set(re.findall(r"`(\w+)`", message.partition("expected")[2]))

    methods = await expected("no_such")
    assert set(manual) == methods | {"reload", "stay", "stop"}
    # The handset lists no names for `deals`, and it has no tool, so its command's help stands in.
    flags = set(re.findall(r"^ +--([\w-]+)", (await anna.run("deals", "--help")).out, re.M)) - {"as", "json", "id"}
    assert manual["deals"] == {"tid"} | {flag.replace("-", "_") for flag in flags} - {"csv"}
    for method in methods - {"deals"}:
        # The handset lists no names for these three, and their tools withhold none.
        is_flat = method in ("quote", "mine", "yours")
        assert manual[method] == (schemas["cdp_" + method] if is_flat else await expected(method, no_such=1)), method


async def test_the_python_market_maker_deals_and_its_quotes_end_with_it(ada, gold, bot):
    await ada("status")
    example = (ROOT / "examples/market_maker.py", ada.folder / "line.sock", "3345", "0.5")
    maker = await asyncio.create_subprocess_exec(sys.executable, "-I", "-S", *example, stdout=PIPE)
    try:
        call = ("call", ada.code, "XAU-USD", "--qty", 5, "--wait", 15)
        assert (await gold(*call, "--set", "multiplier=9", exit=4))["code"] == "declined"
        await gold(*call)
        assert (await gold("mine", ada.code, "--qty", 5, "--max", 3346))["deal"]["price"] == "3345.5"
        assert b"YOU SOLD 5 XAU-USD" in await asyncio.wait_for(maker.stdout.readline(), PATIENCE_S)
        conv = await bot.ring(ada.key)
        await bot.hears("QUOTE")
    finally:
        maker.kill()
        await maker.wait()
    assert (await bot.hears("OFF"))["conv"] == conv


async def test_the_rust_market_maker_deals_under_its_mandate(ada, gold):
    await ada("line", "stop")
    example = Path(odw_binary()).parent / "examples/market_maker"
    home = os.environ | {"ODW_HOME": str(ada.folder.parent)}
    maker = await asyncio.create_subprocess_exec(example, ada.folder.name, env=home, stdout=PIPE)
    try:
        await gold("call", ada.code, "XAU-USD", "--qty", 5, "--wait", 15)
        deal = (await gold("mine", ada.code, "--qty", 5, "--max", 3346))["deal"]
        assert (deal["price"], deal["status"]) == ("3345.5", "confirmed")
    finally:
        maker.kill()
        await maker.wait()
