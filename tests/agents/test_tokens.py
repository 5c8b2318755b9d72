"""A model repeats itself, and deals once."""

import pytest
from client.agent import Mcp, verbs


@pytest.fixture
async def order(ada, bot, mcp, conv):
    """The arguments of a purchase that BOT's live quote meets."""
    await ada.shown(bot, conv)
    return {"line": conv, "qty": 5, "max_price": 3346, "token": await mcp.token(conv)}


async def test_repeats_of_a_token_deal_once_even_at_the_same_time(ada, gold, mcp):
    conv = await ada.call(gold)
    await gold.quote(ada)
    order = {"line": "GOLD", "qty": 5, "max_price": 3346, "token": await mcp.token(conv)}
    answers = [await mcp.answer(sent) for sent in [mcp.begin("cdp_mine", **order) for _ in range(5)]]
    await gold.deal()
    await gold.quote(ada)
    answers.append(await mcp("cdp_mine", **order | {"line": "gold", "qty": "5"}))
    assert len({answer["deal"]["deal_id"] for answer in answers}) == 1 and "REPEAT" in answers[-1]["message"]
    assert (await mcp("cdp_mine", **order | {"max_price": 3347}))["code"] == "id_reused"
    assert len(await gold.deals()) == 1
    assert (await mcp("cdp_mine", **order | {"token": answers[-1]["token"]}))["outcome"] == "dealt"
    assert len(await ada.deals()) == 2


@pytest.mark.parametrize("direction", ["up", "down"])
@pytest.mark.parametrize("victim", ["handset", "server"])
async def test_a_repeat_after_a_kill_deals_once(proxy, ada, bot, mcp, conv, order, victim, direction):
    trap = proxy.hold(direction, "MINE")
    first = mcp.begin("cdp_mine", **order)
    await trap.sprung()
    if victim == "handset":
        await ada.kill()
        assert (await mcp.answer(first))["outcome"] == "unknown"
    else:
        await mcp.kill()
        mcp = await Mcp.start(ada)
    await trap.release()
    repeat = mcp.begin("cdp_mine", **order)
    await bot.hears("MINE")
    await bot.say(conv, "END")
    assert (await mcp.answer(repeat))["outcome"] == "dealt"
    assert await verbs(bot, conv, ada) == ["CALL", "MINE"] and len(await ada.deals()) == 1


async def test_a_made_up_missing_or_borrowed_token_deals_nothing(ada, bot, mcp, conv, order):
    borrowed = await mcp.token(await ada.ring(bot))
    quote = {"line": conv, "offer": 3345, "qty": 5, "ttl_s": 60}
    for token in "order-1", borrowed, "", None, 7:
        for tool, arguments in ("cdp_mine", order), ("cdp_quote", quote):
            answer = await mcp(tool, **arguments | {"token": token})
            assert answer["outcome"] == "error" and answer["code"] in ("bad_token", "usage"), answer
    assert await verbs(bot, conv, ada) == ["CALL"]


async def test_a_repeated_call_reuses_its_line(mcp, bot):
    call = {"code": "BOT", "instrument": "XAU-USD", "qty": 5, "wait_s": 0}
    answers = [await mcp.answer(sent) for sent in [mcp.begin("cdp_call", **call) for _ in range(3)]]
    answers.append(await mcp("cdp_call", **call | {"code": "bot", "instrument": "xau/usd"}))
    assert len({(answer["line"]["conv"], answer["token"]) for answer in answers}) == 1
    assert len(await bot.drain("frame")) == 1
    assert (await mcp("cdp_call", **call | {"qty": 6}))["line"]["conv"] != answers[0]["line"]["conv"]


async def test_a_lines_first_token_does_not_follow_from_its_id(ada, bot, mcp):
    for conv in await ada.ring(bot), await ada.rung_by(bot):
        token = await mcp.token(conv)
        assert len(token) >= 16 and conv[:8] not in token and conv[8:] not in token
