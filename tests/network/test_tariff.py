"""The carrier charges for carriage, as published."""

import contextlib
import json
import sqlite3
from decimal import Decimal

import pytest
from client import deal

pytestmark = pytest.mark.relay_flags("--per-line", "0.1", "--per-message", "0.003", "--eligibility", "Any desk")


async def usage(home, relay, *flags):
    await relay.shipped()
    return {
        row["code"]: row for row in (await home.run("--json", "relay", "usage", *relay.storage, *flags)).reply["usage"]
    }


async def test_the_tariff_and_eligibility_are_published(relay, home):
    status = await relay.read("/status")
    assert status["tariff"] == {"per_line": "0.1", "per_message": "0.003", "per_megabyte": "0", "currency": "USD"}
    shown = (await home.run("relay", "status", relay.url)).out
    assert status["eligibility"] == "Any desk" and "Any desk" in shown and "0.003 a message" in shown


async def test_a_deal_costs_what_chat_costs_and_a_refusal_nothing(relay, home, bot):
    dealer, talker = await relay.desk("DEALER"), await relay.desk("TALKER")
    await deal(dealer, bot, await dealer.talk_to(bot))
    conv = await talker.talk_to(bot)
    await talker.say(conv, "CHAT", {"text": "hello"})
    await talker.say(conv, "END")
    await talker.refused("closed", conv, "CHECKING")
    bills = await usage(home, relay)
    assert Decimal(bills["DEALER"]["charge"]) == Decimal(bills["TALKER"]["charge"]) == Decimal("0.109")


async def test_usage_is_exact_and_outlasts_a_restart_and_a_later_tariff(relay, home, bot):
    relay.kill()
    await relay.start("--per-line", "0.1", "--per-message", "0.003", "--per-megabyte", "7")
    desk = await relay.desk("DESK")
    agent, bot = await relay.agent(desk), await bot.connect()
    conv = await agent.talk_to(bot)
    await deal(agent, bot, conv)
    sent = [row for row in await relay.transcript(conv, bot.key) if row["pk"] == agent.pk]
    size = sum(len(json.dumps(row, separators=(",", ":"))) for row in sent)
    before = await usage(home, relay)
    assert [before["DESK"][name] for name in ("lines", "messages", "bytes")] == [1, 3, size]
    assert Decimal(before["DESK"]["charge"]) == Decimal("0.109") + Decimal(7 * size) / 10**6
    relay.kill()
    await relay.start("--per-message", "50")
    assert await usage(home, relay) == before
    assert await usage(home, relay, "--to", "2001-01-01") == {}


@pytest.mark.sqlite_only
async def test_a_frame_not_yet_in_the_record_keeps_the_tariff_it_was_sent_under(relay, home, bot):
    desk = await relay.desk("DESK")
    with contextlib.closing(sqlite3.connect(relay.data / "record.db")) as record:
        record.execute("BEGIN IMMEDIATE")
        await desk.ring(bot)
        relay.kill()
    await relay.start("--per-message", "50")
    assert Decimal((await usage(home, relay))["DESK"]["charge"]) == Decimal("0.103")
