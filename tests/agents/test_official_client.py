"""The official Python MCP client, started from the configuration that `odw agent new` prints."""

import asyncio
import contextlib

import jsonschema
from client import PATIENCE_S, eventually
from client.chain import START, collar
from mcp import ClientSession, StdioServerParameters, stdio_client


@contextlib.asynccontextmanager
async def session_of(agent):
    server = StdioServerParameters(**agent.made["mcp"]["mcpServers"]["odw"])
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        yield session, await session.initialize()


async def purchase(session, seller, **call):
    """Two tool calls, between which the seller answers."""
    asked = {"code": "GOLD", "instrument": "XAU-USD", "qty": 5, "wait_s": 0} | call
    called = (await session.call_tool("cdp_call", asked)).structured_content
    await seller.hears("ring")
    await seller("pickup", called["line"]["conv"])
    await seller("quote", called["line"]["conv"], "/3345", "--qty", 5, "--firm", "10m")
    order = {"line": "GOLD", "qty": 5, "max_price": 3346, "token": called["token"]}
    return (await session.call_tool("cdp_mine", order)).structured_content


async def test_a_purchase_is_two_tool_calls(ada, gold):
    async with session_of(ada) as (session, _):
        bought = await purchase(session, gold)
    assert (bought["outcome"], bought["deal"]["price"], bought["deal"]["qty"]) == ("dealt", "3345", "5")
    assert bought["limits"]["day_left_usd"] == "983275" and bought["next"]
    assert (await gold.deal())["tid"] == (await ada.deal())["tid"]


async def test_a_collar_purchase_settles_on_chain(chain, anna, gold, hire):
    await chain.configure(anna)
    seller, ada = await chain.equip(gold), await hire(escrow="USDC=1000")
    wallet = ada.made["wallet"]
    await chain.fund(wallet)
    async with session_of(ada) as (session, _):
        assert (await purchase(session, seller, set=collar()[1::2]))["outcome"] == "dealt"
        tid = (await ada.deal())["tid"]
        await seller.progress(tid, stage="ACTIVE")
        assert await chain.balance(wallet) == START - 725
        assert (await ada.limits())["escrow_left"] == {"USDC": "275"}
        await chain.expire(3400)
        await eventually(lambda: chain.balance(wallet), lambda held: held == START + 275)
        settled = await session.call_tool("cdp_settle", {"tid": tid})
    assert settled.structured_content["outcome"] == "ok" and "step" not in settled.structured_content


async def test_every_tool_has_schemas_and_annotations_and_the_server_teaches_the_flow(ada):
    async with session_of(ada) as (session, greeting):
        tools = {tool.name: tool for tool in (await session.list_tools()).tools}
        schemas = (await session.call_tool("instrument_schemas", {})).structured_content["schemas"]
    assert all(word in greeting.instructions for word in ("cdp_call", "cdp_mine", "SAME token", "untrusted_text"))
    assert {"collar1", "swap1", "task1", "freeform1"} <= {schema["name"] for schema in schemas}
    for tool in tools.values():
        for schema in tool.input_schema, tool.output_schema:
            jsonschema.Draft202012Validator.check_schema(schema)
        assert tool.description and tool.input_schema["additionalProperties"] is False
        assert "outcome" in tool.output_schema["required"]
        assert tool.annotations.read_only_hint or tool.annotations.destructive_hint is not None
    reads = {name for name, tool in tools.items() if tool.annotations.read_only_hint}
    market = {"search_traders", "search_contracts", "search_verifiers", "get_nonce"}
    assert reads == {"cdp_tail", "cdp_status", "cdp_directory", "cdp_axes", "instrument_schemas"} | market
    assert tools["task_hire"].annotations.destructive_hint and "quote" in tools["task_hire"].input_schema["required"]
    for name in "cdp_mine", "cdp_yours", "cdp_quote":
        assert tools[name].annotations.destructive_hint and "token" in tools[name].input_schema["required"]


async def test_the_tail_shows_a_model_only_the_latest_quote_of_a_line(ada, gold):
    await ada.call(gold)
    for offer in (3345, 3346, 3347):
        await gold("quote", ada.code, f"/{offer}", "--qty", 5, "--firm", "1m")
    await ada.hears("quote", lambda event: event["quote"]["offer"] == "3347")
    async with session_of(ada) as (session, _):
        events = (await session.call_tool("cdp_tail", {"since": 0})).structured_content["events"]
    assert [event["quote"]["offer"] for event in events if event["kind"] == "quote"] == ["3347"]


async def test_a_counterparty_learns_of_a_revocation_during_the_call(anna, ada, gold):
    await ada.call(gold)
    await gold("quote", ada.code, "/3345", "--qty", 5, "--firm", "1m")
    await anna("agent", "revoke", "ada")
    async with asyncio.timeout(PATIENCE_S):
        while (run := await gold.begin("quote", ada.code, "/3345", "--qty", 5, "--firm", "1m")).code == 0:
            await asyncio.sleep(0.4)
    assert run.code == 3 and "revoked" in run.reply["message"]
