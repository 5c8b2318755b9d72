"""What `odw mcp` lets a model do, and what it does not."""

import asyncio

import pytest
from client.agent import Mcp, verbs
from client.chain import eventually


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18"])
async def test_a_client_of_an_older_revision_can_deal(ada, gold, revision):
    mcp = await Mcp.start(ada, revision=revision)
    assert mcp.greeting["protocolVersion"] == revision and mcp.greeting["instructions"]
    assert "cdp_yours" in [tool["name"] for tool in (await mcp.response(mcp.send("tools/list", {})))["result"]["tools"]]
    conv = await ada.call(gold)
    await gold.quote(ada)
    sold = await mcp("cdp_yours", line="GOLD", qty=5, min_price=3344, token=await mcp.token(conv))
    assert (sold["outcome"], sold["deal"]["price"]) == ("dealt", "3344.5")


async def test_a_large_number_is_exact_and_a_lossy_one_is_refused(mcp, bot):
    call = {"code": "BOT", "instrument": "XAU-USD", "wait_s": 0}
    for qty in 9007199254740993, "9007199254740993":
        assert (await mcp("cdp_call", qty=qty, **call))["line"]["qty"] == "9007199254740993"
    for qty in 9007199254740993.0, 0.1 + 0.2, "3,345", -5, True:
        assert (await mcp("cdp_call", qty=qty, **call))["code"] == "usage"
    (ring,) = await bot.drain("frame")
    assert '"qty":9007199254740993' in ring["body"]


async def test_no_tool_lifts_accepts_differences_signs_a_price_or_edits_a_mandate(ada, bot, mcp, conv):
    tools = (await mcp.response(mcp.send("tools/list", {})))["result"]["tools"]
    offered = {name for tool in tools for name in tool["inputSchema"]["properties"]}
    withheld = [
        ("cdp_halt", {}, {"lift": True, "agent": "ada"}),
        ("cdp_confirm", {"line": conv}, {"accept_differences": True}),
        ("cdp_settle", {"tid": "ab"}, {"price": 1, "signature": "00", "their_signature": "00", "typed_data": True}),
        ("cdp_status", {}, {"write_off": True, "method": "instruct", "document": "{}"}),
        ("cdp_quote", {"line": conv, "bid": 3345, "qty": 1, "ttl_s": 9, "token": "t"}, {"detach": True, "id": "x"}),
    ]
    for tool, arguments, extras in withheld:
        assert not offered & set(extras)
        for name, value in extras.items():
            assert (await mcp(tool, **arguments, **{name: value}))["code"] == "usage", (tool, name)
    for name in "instruct", "cdp_instruct", "cdp_lift", "cdp_revoke", "cdp_trust", "stop":
        assert (await mcp.response(mcp.begin(name)))["error"]["code"] == -32602
    assert await verbs(bot, conv, ada) == ["CALL"]


async def test_a_desks_own_profile_deals_only_with_no_limits(anna, gold):
    conv = await anna.call(gold)
    await gold.quote(anna)
    bounded = await Mcp.start(anna)
    order = {"line": conv, "qty": 5, "token": await bounded.token(conv)}
    prices = {"cdp_mine": {"max_price": 3346}, "cdp_yours": {"min_price": 1}, "cdp_quote": {"bid": 1, "ttl_s": 5}}
    for tool, price in prices.items():
        answer = await bounded(tool, **order, **price)
        assert (answer["outcome"], answer["code"]) == ("refused", "no_mandate")
    assert await gold.deals() == []
    free = await Mcp.start(anna, "--no-limits")
    assert (await free("cdp_mine", **order, max_price=3346))["outcome"] == "dealt"


async def test_a_servers_quotes_go_when_it_dies(ada, bot, mcp, conv):
    await mcp("cdp_quote", line=conv, offer=3345, qty=5, ttl_s=600, token=await mcp.token(conv))
    quote = await bot.hears("QUOTE")
    await mcp.kill()
    await bot.hears("OFF")
    await bot.refused("no_such_quote", conv, "MINE", {"quote_seq": quote["seq"]})


async def test_a_cancelled_take_stops_looking(ada, bot, mcp, conv):
    order = {"line": conv, "qty": 5, "max_price": 3346, "token": await mcp.token(conv)}

    async def is_looking():
        return (await mcp("cdp_mine", **order | {"token": "probe"}))["code"] == "hit_pending"

    take = mcp.begin("cdp_mine", **order, wait_s=30)
    await eventually(is_looking)
    mcp.notify("notifications/cancelled", params={"requestId": take})
    await eventually(is_looking, lambda looking: not looking)
    await ada.shown(bot, conv)
    assert await verbs(bot, conv, ada) == ["CALL"]


async def test_a_take_stops_looking_when_the_client_closes_its_input(ada, bot, mcp, conv):
    order = {"line": conv, "qty": 5, "max_price": 3346}

    async def is_looking():
        return (await mcp("cdp_mine", **order, token="probe"))["code"] == "hit_pending"

    mcp.begin("cdp_mine", **order, token=await mcp.token(conv), wait_s=30)
    await eventually(is_looking)
    mcp.process.stdin.close()
    await asyncio.sleep(1)
    await ada.shown(bot, conv)
    await mcp.process.wait()
    assert await verbs(bot, conv, ada) == ["CALL"]


async def test_a_quote_goes_at_once_when_the_client_closes_its_input_during_a_wait(bot, mcp, conv):
    await mcp("cdp_quote", line=conv, offer=3345, qty=5, ttl_s=600, token=await mcp.token(conv))
    await bot.hears("QUOTE")
    mcp.begin("cdp_tail", since=(await mcp("cdp_status"))["cursor"], wait_s=30)
    await asyncio.sleep(0.5)
    mcp.process.stdin.close()
    await asyncio.wait_for(bot.hears("OFF"), 3)


async def test_what_a_tool_or_the_list_does_not_take_is_refused(mcp):
    for arguments in {"name": 5}, {"other": "swap1"}:
        assert (await mcp("instrument_schemas", **arguments))["code"] == "usage"
    assert (await mcp.response(mcp.send("tools/list", {"cursor": "2"})))["error"]["code"] == -32602
