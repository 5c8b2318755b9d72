"""The verbs as a model and a person reach them."""

import json

from client import TERMS, confirmation, firm
from client.agent import Mcp
from client.chain_party import body
from client.keys import axe
from client.terminal import Terminal


async def test_each_verb_has_a_tool_that_sends_it(relay, home, bot):
    desk = await home.init("ANNA", relay.url, "--manual-confirm")
    await desk.status()
    mcp = await Mcp.start(desk, "--no-limits")

    async def use(verb, **arguments):
        """Returns the frame that reaches the other side."""
        reply = await mcp(f"cdp_{verb.lower()}", **arguments)
        assert reply["outcome"] in ("ok", "dealt"), reply
        return await bot.hears(verb)

    for verb in "DECLINE", "PICKUP":
        conv = await bot.ring(desk.key)
        await desk.hears("ring", lambda event, conv=conv: event["conv"] == conv)
        await use(verb, line=conv)
    await use("CHAT", line=conv, text="morning")
    await use("CHECKING", line=conv)
    await use("QUOTE", line=conv, offer=3345, qty=5, ttl_s=60, token=await mcp.token(conv))
    await use("OFF", line=conv)

    await bot.say(conv, "QUOTE", firm())
    hit = await use("YOURS", line=conv, qty=5, min_price=3344, token=await mcp.token(conv))
    await bot.say(conv, "CONFIRM", confirmation(hit, await use("DONE", line=conv)))
    await desk.deal()

    await bot.say(conv, "QUOTE", firm())
    await use("MINE", line=conv, qty=5, max_price=3345, token=await mcp.token(conv))
    await bot.say(conv, "DONE", {"terms": TERMS})
    await bot.say(conv, "CHAT", {"text": "over to you"})
    await desk.hears("chat", lambda event: event["untrusted_text"]["text"] == "over to you")
    await use("CONFIRM", line=conv)

    await use("HALT", line=conv)
    await use("END", line=conv)
    call = await use("CALL", code="BOT", instrument="XAU-USD", side="buy", qty=5, note="hello", wait_s=0)
    assert body(call).items() >= {"side": "BUY", "qty": 5, "note": "hello"}.items()


async def test_the_schema_tool_gives_each_layout_with_an_example(mcp):
    catalogue = (await mcp("instrument_schemas"))["schemas"]
    assert [listed["name"] for listed in catalogue] == ["freeform1", "collar1", "swap1", "task1"]
    for listed in catalogue:
        (entry,) = (await mcp("instrument_schemas", name=listed["name"]))["schemas"]
        assert all(field.get("description") for field in entry["terms"]["properties"].values())
        assert json.loads(entry["example_terms"])["schema"] == listed["name"]


async def test_a_persons_quote_is_firm_for_five_seconds(anna, bot, conv):
    async with Terminal.desk(anna) as screen:
        await screen.shows("1 BOT")
        await screen.press("Tab")
        await screen.shows("BOT>")
        await screen.enter("/q 3344.5/3345.5 5")
        quote = await bot.hears("QUOTE")
    assert body(quote)["valid_until"] - json.loads(quote["body"])["ts"] == 5000


async def test_every_display_of_axes_is_in_code_order(relay, anna, mcp):
    codes = ["AAA", "MMM", "ZZZ"]
    for code, price in ("MMM", 1), ("ZZZ", 2), ("AAA", 3):
        await relay.register(axe((await relay.desk(code)).key, indic_price=price))
    shown = [(await anna.run("axe", "list")).out, json.dumps(await mcp("cdp_axes"))]
    async with Terminal.desk(anna) as screen:
        await screen.shows("BLOTTER")
        await screen.press("F6")
        await screen.shows(*codes)
        shown.append(await screen.text())
    for text in shown:
        assert sorted(codes, key=text.index) == codes
