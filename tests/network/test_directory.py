"""The directory, presence, and the tape."""

import asyncio
import json

import pytest
from client import TERMS, Key, deal, eventually
from client.agent import Mcp
from client.chain import Chain
from client.chain_party import Party
from client.relay import Relay

CLEAN = {"confirmed": 0, "settled": 0, "left_unconfirmed": 0, "left_unfunded": 0, "failed": 0, "counterparties": 0}


async def shows(relay, dealer, **fields):
    await eventually(
        lambda: relay.read(f"/pub/directory?pk={dealer.pk}"), lambda page: page["rows"][0] | fields == page["rows"][0]
    )


async def test_status_follows_the_socket_the_lines_and_the_dealers_word(relay, anna, bot):
    await shows(relay, anna, status="OFFLINE")
    await anna.status()
    conv = await bot.ring(anna.key)
    await anna.hears("ring")
    await shows(relay, anna, status="ONLINE")
    for command, status in [
        (["pickup", conv], "BUSY"),
        (["presence", "--away"], "AWAY"),
        (["presence"], "BUSY"),
        (["end", conv], "ONLINE"),
        (["line", "stop"], "OFFLINE"),
    ]:
        await anna(*command)
        await shows(relay, anna, status=status)


async def test_a_line_shows_typing_checking_and_a_lost_connection(anna, bot, conv):
    await anna("presence", "--typing", conv)
    assert (await bot.next("presence", typing=True))["pk"] == anna.pk
    for act, shown in [
        (lambda: bot.ws.send_json({"op": "presence", "conv": conv, "typing": True}), "typing"),
        (lambda: bot.say(conv, "CHECKING"), "checking"),
        (lambda: bot.say(conv, "CHAT", {"text": "back"}), None),
        (bot.close, "disconnected"),
        (bot.connect, None),
    ]:
        await act()
        await anna.status(lambda status, shown=shown: status["lines"][0].get("presence") == shown)


async def test_deals_counterparties_and_walking_away_are_counted(relay, bot):
    one, other = await relay.desk(), await relay.desk()
    for maker in one, one, other:
        conv = await bot.talk_to(maker)
        await deal(bot, maker, conv)
    await bot.say(conv, "MINE", await other.quote(conv))
    await other.say(conv, "DONE", {"terms": TERMS})
    await bot.say(conv, "END")
    await shows(relay, bot, reputation=CLEAN | {"confirmed": 3, "counterparties": 2, "left_unconfirmed": 1})
    await shows(relay, other, reputation=CLEAN | {"confirmed": 1, "counterparties": 1})


async def test_a_cancelled_deal_counts_against_the_side_that_did_not_fund(home, tmp_path):
    async with Chain() as chain, Relay(tmp_path, "--chain", (await chain.provider()).url) as relay:
        anna = await chain.equip(await home.init("ANNA", relay.url), limit=0)
        party = await Party(chain, await relay.desk("BOT")).join()
        ticket = await party.sell(anna)
        await anna.kill()
        await party.approve()
        await party.send("open", ticket)
        await party.send("fund", ticket)
        await chain.warp(ticket.fund_by + 1)
        await party.send("cancel", ticket)
        dealt = CLEAN | {"confirmed": 1, "counterparties": 1}
        await shows(relay, anna, reputation=dealt | {"left_unfunded": 1})
        await shows(relay, party.line, reputation=dealt)


async def test_a_ring_shows_the_caller_its_mandate_and_its_record(relay, anna, bot):
    agent = await relay.agent(bot)
    await deal(agent, bot, await agent.talk_to(bot))
    await relay.shipped()
    await anna.status()
    await agent.ring(anna.key)
    ring = await anna.hears("ring")
    assert (ring["caller"]["pk"], ring["caller"]["mandate"]["instruments"]) == (agent.pk, ["XAU-USD"])
    assert ring["caller"]["record"]["confirmed"] == 1 and "1 confirmed" in ring["message"]
    (line,) = (await anna.status())["lines"]
    assert (line["state"], line["caller"]["code"][:4]) == ("RINGING", "BOT/")


async def test_who_finds_by_prefix_or_key_and_an_agent_can_ask(anna, ada, bot):
    assert [row["code"] for row in (await anna("who", "an"))["dealers"]] == ["ANNA", "ANNA/ada"]
    assert [row["code"] for row in (await anna("who", bot.pk))["dealers"]] == ["BOT"]
    (row,) = (await (await Mcp.start(ada))("cdp_directory", text="bot"))["dealers"]
    assert (row["pk"], row["status"], row["record"]) == (bot.pk, "ONLINE", CLEAN)


async def test_the_directory_and_who_page_in_code_order(relay, anna):
    codes = [f"D{n:03}" for n in range(510)]
    for start in range(0, len(codes), 102):
        await asyncio.gather(*(relay.register(Key().document("desk1", code=code)) for code in codes[start:][:102]))
    first = await relay.read("/pub/directory?prefix=d")
    rest = await relay.read(f"/pub/directory?prefix=d&after={first['next']}")
    assert [row["code"] for row in first["rows"] + rest["rows"]] == codes and rest["next"] is None
    shown = await anna("who", "D")
    more = await anna("who", "D", "--after", shown["after"])
    assert [row["code"] for row in shown["dealers"] + more["dealers"]] == codes[:100]


async def test_the_tape_holds_no_price_party_or_conv(relay, feed):
    taker, maker, conv = await relay.pair()
    tid = await deal(taker, maker, conv)
    (row,) = await feed("tape")
    assert row | {"time": 0} == {
        **{"cursor": 1, "tid": tid, "time": 0},
        **{"instrument": "XAU-USD", "qty_band": "1-10", "lifecycle": "CONFIRMED"},
    }
    assert not any(secret in json.dumps(row) for secret in (conv, taker.pk, maker.pk))


@pytest.mark.relay_flags("--rate-limit", "0")
async def test_the_tape_and_its_command_page(relay, anna):
    async def many():
        pair = await relay.pair()
        return [await deal(*pair) for _ in range(17)]

    tids = {tid for some in await asyncio.gather(*(many() for _ in range(30))) for tid in some}
    await relay.shipped()
    first = await relay.read("/pub/tape")
    rest = await relay.read(f"/pub/tape?after={first['next']}")
    rows = first["rows"] + rest["rows"]
    assert (len(first["rows"]), rest["next"], len(rows)) == (500, None, 510) and {row["tid"] for row in rows} == tids
    assert (await anna("tape"))["tape"] == rows[-20:]
    assert (await anna("tape", "--since", rows[-3]["cursor"]))["tape"] == rows[-2:]
