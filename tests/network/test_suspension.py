"""Suspension: on three grounds, published, and never in the way of getting out."""

import pytest
from client import Key, canonical, firm, new_conv, verify
from client.keys import axe


def order(signer, desk, code="BOT", **fields):
    asked = {"operator_pk": desk.pk, "signer_pk": signer.pk, "code": code, "ground": "key_compromise"}
    return signer.document("suspend1", **asked | {"suspended": True} | fields)


async def is_suspended(relay, code):
    return (await relay.read(f"/pub/directory?code={code}"))["rows"][0]["suspended"]


async def test_there_are_three_grounds_and_each_order_is_published_and_signed(relay, bot, suspend, feed):
    await suspend("BOT", "bad-prices", exit=2)
    await suspend("NOBODY", exit=1)
    grounds = ["sanctions", "key_compromise", "protocol_abuse"]
    for ground in grounds:
        await suspend("bot", ground)
        await suspend("bot", ground, "--lift")
    rows = await feed("revocations")
    assert [(row["ground"], row["suspended"]) for row in rows] == [(g, on) for g in grounds for on in (True, False)]
    for row in rows:
        verify(relay.pk, row.pop("sig"), canonical(row))


async def test_a_suspended_desk_and_its_agents_can_only_get_out_until_reinstated(relay, bot, suspend, feed):
    agent, other = await relay.agent(bot), await relay.desk()
    lines = [(line, await line.talk_to(other)) for line in (bot, agent)]
    hits = [await line.quote(conv) for line, conv in lines]
    await relay.register(axe(bot.key))
    await suspend("BOT")
    for (_, conv), hit in zip(lines, hits, strict=True):
        await other.refused("no_such_quote", conv, "MINE", hit)
    await relay.restart(bot, agent)
    assert await feed("axes") == []
    await relay.register(axe(bot.key), "suspended")
    for line, conv in lines:
        await line.refused("suspended", conv, "QUOTE", firm())
        await line.refused("suspended", new_conv(), "CALL", {"callee": other.pk, "instrument": "XAU-USD"})
        for verb in "OFF", "HALT", "END":
            await line.say(conv, verb)
        assert len(await relay.transcript(conv, line.key)) == 6
    await suspend("BOT", "sanctions", "--lift")
    await agent.ring(other)


async def test_a_suspended_key_cannot_lift_a_halt(relay, bot, suspend):
    agent = await relay.agent(bot)
    conv = await agent.talk_to(await relay.desk())
    await bot.say(conv, "HALT", {"scope": "all"})
    await suspend("BOT", "key-compromise")
    await bot.refused("suspended", conv, "HALT", {"scope": "all", "lift": True})


async def test_lifting_one_ground_leaves_another_in_force(relay, bot, suspend):
    await suspend("BOT", "key-compromise")
    await suspend("BOT", "protocol-abuse")
    await suspend("BOT", "protocol-abuse", "--lift")
    assert await is_suspended(relay, "BOT")


async def test_a_recovery_key_suspends_only_its_own_desk_and_only_for_compromise(relay, bot):
    desk, recovery = Key(), Key()
    await relay.register(desk.document("desk1", code="MINE", recovery_pk=recovery.pk))
    await relay.register(order(recovery, bot), "wrong_sender")
    await relay.register(order(desk, desk, "MINE"), "wrong_sender")
    await relay.register(order(recovery, desk, "MINE", ground="sanctions"), "wrong_sender")
    await relay.register(order(recovery, desk, "MINE"))
    await relay.register(order(recovery, desk, "MINE", suspended=False), "wrong_sender")
    assert await is_suspended(relay, "MINE") and not await is_suspended(relay, "BOT")


async def test_the_recovery_file_works_with_no_profile(relay, home, bot, feed, tmp_path):
    anna = await home.init("ANNA", relay.url, "--recovery-key", str(tmp_path / "recovery"))
    flags = ["--recovery-key", tmp_path / "recovery", "--relay", relay.url]
    assert [(await home.run("relay", "suspend", code, *flags)).code for code in ("BOT", "ANNA")] == [1, 0]
    assert [(row["code"], row["ground"]) for row in await feed("revocations")] == [("ANNA", "key_compromise")]
    assert (await anna("call", "BOT", "XAU-USD", exit=3))["code"] == "suspended"
    assert (await anna("who", "ANNA"))["dealers"][0]["barred"] == "suspended"


@pytest.mark.parametrize("lifted", [False, True])
async def test_the_carriers_orders_do_nothing_on_the_public_port(relay, bot, suspend, feed, lifted):
    for flags in [[], ["--lift"], *([] if lifted else [[]])]:
        await suspend("BOT", "sanctions", *flags)
    for published in await feed("revocations"):
        assert 400 <= (await relay.post("/reg/suspend", published))[0] < 500
    assert await is_suspended(relay, "BOT") != lifted
    assert (relay.data / "admin.sock").stat().st_mode & 0o077 == 0 or relay.data.stat().st_mode & 0o077 == 0


@pytest.mark.relay_flags("--edge-limit", "1")
async def test_the_edge_limit_never_stops_a_recovery_key(relay):
    desk, recovery = Key(), Key()
    await relay.register(desk.document("desk1", code="BOT", recovery_pk=recovery.pk))
    await relay.register(Key().document("desk1", code="LATE"), refused="rate_limited")
    await relay.register(order(recovery, desk))
    assert await is_suspended(relay, "BOT")


async def test_a_desks_status_says_when_it_is_suspended_and_when_no_longer(anna, bot, suspend):
    await anna.status()
    await bot.ring(anna.key)
    await anna.hears("ring")
    await suspend("ANNA")
    await anna.status(lambda status: status.get("barred") == "suspended")
    assert "ANNA is SUSPENDED" in (await anna.run("status")).out
    await suspend("ANNA", "sanctions", "--lift")
    await anna.status(lambda status: not status.get("barred"))
