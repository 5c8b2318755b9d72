"""Repeats, crashes and lost messages never deal twice, and never lose what the relay recorded."""

import asyncio
import shutil

import pytest
from client import TERMS, kind

BUY = ("mine", "GOLD", "--qty", 5, "--max", 3346, "--wait", 0)
BUY_FROM_BOT = ("mine", "BOT", *BUY[2:])


async def verbs(relay, conv, profile):
    """The verbs on record, less the OFF with which a handset withdraws a quote that the relay dropped."""
    return [kind(frame) for frame in await relay.transcript(conv, profile.key) if kind(frame) != "OFF"]


async def crash(victim, relay, proxy, held):
    """Kills a profile's handset or the relay, so that what was held for it is lost."""
    await held.sprung()
    if victim is relay:
        relay.kill()
        await proxy.cut()
        await held.release()
        await relay.start()
    else:
        await victim.kill()
        await proxy.cut(victim.pk)
        await held.release()


async def test_a_repeat_gives_the_first_deal_also_at_once_and_after_a_kill(anna, gold):
    await anna.call(gold)
    await gold.quote(anna)
    runs = await asyncio.gather(*(anna.begin(*BUY, "--id", "one") for _ in range(4)))
    assert [run.code for run in runs] == [0] * 4
    (deal_id,) = {run.reply["deal"]["deal_id"] for run in runs}
    await gold.deal()
    await gold.quote(anna)
    await anna.kill()
    again = await anna(*BUY, "--id", "one")
    assert again["repeated"] and again["deal"]["deal_id"] == deal_id
    assert (await anna("yours", "GOLD", "--qty", 5, "--min", 1, "--id", "one", exit=1))["code"] == "id_reused"
    assert len(await anna.deals()) == len(await gold.deals()) == 1


async def test_a_repeat_of_no_deal_stays_no_deal(anna, bot, conv):
    await anna(*BUY_FROM_BOT, "--id", "one", exit=4)
    await bot.quote(conv)
    await anna.hears("quote")
    assert (await anna(*BUY_FROM_BOT, "--id", "one", exit=4))["repeated"]


@pytest.mark.parametrize("direction", ["up", "down"])
@pytest.mark.parametrize("verb", ["CALL", "PICKUP", "QUOTE"])
@pytest.mark.parametrize("victim", ["sender", "relay"])
async def test_a_kill_before_the_hit_records_each_frame_once(relay, proxy, anna, gold, victim, verb, direction):
    steps = [
        ("CALL", anna, ("call", "GOLD", "XAU-USD", "--wait", 0), (gold, "ring")),
        ("PICKUP", gold, ("pickup", "ANNA"), (anna, "pickup")),
        ("QUOTE", gold, ("quote", "ANNA", "/3345", "--qty", 5, "--firm", "1m"), (anna, "quote")),
    ]
    for step, sender, args, (listener, event) in steps:
        if step == verb:
            held = proxy.hold(direction, verb)
            first = sender.begin(*args, "--id", step)
            await crash(relay if victim == "relay" else sender, relay, proxy, held)
            assert (await first).code == (0 if victim == "relay" else 5)
        conv = (await sender(*args, "--id", step))["line"]["conv"]
        await listener.hears(event)
    assert await verbs(relay, conv, anna) == ["CALL", "PICKUP", "QUOTE"]
    assert len((await gold.status())["lines"]) == 1


@pytest.mark.parametrize("direction", ["up", "down"])
@pytest.mark.parametrize("verb", ["MINE", "DONE", "CONFIRM"])
@pytest.mark.parametrize("victim", ["taker", "maker", "relay"])
async def test_a_kill_from_the_hit_on_leaves_one_deal_or_none(relay, proxy, anna, gold, victim, verb, direction):
    conv = await anna.call(gold)
    await gold.quote(anna)
    held = proxy.hold(direction, verb)
    first = anna.begin(*BUY, "--id", "one")
    await crash({"taker": anna, "maker": gold, "relay": relay}[victim], relay, proxy, held)
    await gold.status()
    first, again = await first, await anna.begin(*BUY, "--id", "one")
    assert first.code in (again.code, 5)
    # A quote dies with the relay or its maker's socket, so only a hit that had not arrived can miss.
    if again.code == 4 and (verb, direction) == ("MINE", "up") and victim != "taker":
        assert await verbs(relay, conv, anna) == ["CALL", "PICKUP", "QUOTE"]
        assert await anna.deals() == await gold.deals() == []
        return
    assert again.code == 0, again
    assert (await anna.deal())["tid"] == (await gold.deal())["tid"]
    await gold.quote(anna)
    assert (await anna(*BUY, "--id", "one"))["repeated"]
    assert await verbs(relay, conv, anna) == ["CALL", "PICKUP", "QUOTE", "MINE", "DONE", "CONFIRM", "QUOTE"]
    assert len(await anna.deals()) == len(await gold.deals()) == 1


async def test_a_lost_acknowledgement_is_found_from_the_next_frame(proxy, anna, bot, conv):
    await bot.quote(conv)
    await anna.hears("quote")
    lost = proxy.swap("down", "MINE", lambda _: [])
    buying = anna.begin(*BUY_FROM_BOT)
    await lost.sprung()
    await bot.say(conv, "DONE", {"terms": TERMS})
    assert (await buying).reply["outcome"] == "dealt"
    assert (await anna.deal())["hit_seq"] == 4 and (await anna.status())["fault"] is None


async def test_an_unanswered_hit_exits_5_and_bars_another(relay, proxy, anna, bot, conv):
    await bot.quote(conv)
    await anna.hears("quote")
    held = proxy.hold("up", "MINE")
    assert (await anna(*BUY_FROM_BOT, exit=5))["outcome"] == "unknown"
    assert (await anna(*BUY_FROM_BOT, exit=1))["code"] == "hit_pending"
    assert (await anna("yours", "BOT", "--qty", 5, "--min", 1, exit=1))["code"] == "hit_pending"
    await held.release()
    await anna.deal("agreed")
    assert await verbs(relay, conv, anna) == ["CALL", "PICKUP", "QUOTE", "MINE"]


async def test_status_shows_a_hit_whose_outcome_is_unknown(proxy, anna, bot, conv):
    await bot.quote(conv)
    await anna.hears("quote")
    held = proxy.hold("up", "MINE")
    async with anna.socket() as rpc:
        rpc.send("mine", line="BOT", qty=5, max_price=3346)
        await held.sprung()
        assert "unknown" in (await anna.run("status")).out.lower()


async def test_a_ledger_restored_from_an_older_copy_rebuilds_its_deals(anna, gold, tmp_path):
    async def buy():
        await gold.quote(anna)
        await anna(*BUY)
        await gold.deal()

    await anna.call(gold)
    await buy()
    await anna("line", "stop")
    shutil.copytree(anna.folder, tmp_path / "backup", ignore=shutil.ignore_patterns("line.sock"))
    await buy()
    await anna("end", "GOLD")
    await anna.call(gold)  # A line that the copy has never seen, closed before it is restored.
    await buy()
    await anna("end", "GOLD")
    before = await anna.deals()
    await anna.kill()
    shutil.rmtree(anna.folder)
    shutil.copytree(tmp_path / "backup", anna.folder)
    # `booked_at` is the handset's own reading of the time, which the record does not hold.
    rebuilt = [deal | {"booked_at": pytest.approx(deal["booked_at"], abs=5_000)} for deal in await anna.deals()]
    assert rebuilt == before and len(before) == 3
    assert (await anna.status())["fault"] is None


async def test_nothing_is_dealt_until_the_inbox_has_been_read(proxy, anna, gold):
    await anna.call(gold)
    await anna("line", "stop")
    asked = []

    def spoil_the_first(path, answer):
        if "inbox" in path:
            asked.append(path)
            return answer if len(asked) > 1 else {"spoiled": True}
        return answer

    proxy.http = spoil_the_first
    await anna("quote", "GOLD", "/3345", "--qty", 5, "--firm", "1m")
    assert len(asked) == 2


async def test_a_missing_profile_names_the_ones_that_exist(anna):
    message = (await anna("status", "--as", "nobody", exit=1))["message"]
    assert "--as NAME" in message and anna.folder.name in message
