"""Halting is easy, and lifting needs the operator's key."""

import asyncio
import json
import os
import pty

import pytest
from client import PATIENCE_S, eventually
from client.agent import verbs, waiting

LOCKED = {"ODW_PASSPHRASE": "correct horse"}


async def can_quote(agent, conv):
    reply = await agent.offer(conv)
    assert reply["outcome"] == "ok" or reply["code"] == "halted", reply
    return reply["outcome"] == "ok"


async def freed(agent, conv):
    await agent.status(lambda now: not any(line["halted"] for line in now["lines"] if line["conv"] == conv))
    return await can_quote(agent, conv)


async def test_a_halt_kills_every_agents_quotes_and_covers_new_calls(anna, ada, hire, bot):
    lines = [(agent, await agent.ring(bot)) for agent in (ada, await hire("bea"))]
    quotes = [(await agent.offer(conv))["line"]["our_quote"]["seq"] for agent, conv in lines]
    assert "HALTED agents: 2" in (await anna("halt"))["message"]
    for (agent, conv), seq in zip(lines, quotes, strict=True):
        await bot.refused("no_such_quote", conv, "MINE", {"quote_seq": seq})
        assert not await can_quote(agent, conv) and not await can_quote(agent, await agent.ring(bot))
    assert (await anna.run("agent", "list")).out.count("[HALTED]") == 2
    await anna("halt", "--lift")
    assert all([await freed(agent, conv) for agent, conv in lines])


async def test_a_halt_of_one_agent_or_one_line_spares_the_rest(anna, ada, hire, bot, conv):
    bea = await hire("bea")
    other, beas = await ada.ring(bot), await bea.ring(bot)
    await anna.hears("pickup", lambda event: event["conv"] == conv)
    await anna("halt", "bea")
    await anna("halt", "--line", conv)
    assert [await can_quote(*line) for line in ((ada, conv), (ada, other), (bea, beas))] == [False, True, False]
    await anna("halt", "--lift")
    assert await freed(bea, beas) and not await can_quote(ada, conv)
    await anna("halt", "--lift", "--line", conv)
    assert await freed(ada, conv)


async def test_a_halt_stops_a_take_that_is_waiting(anna, ada, bot, conv):
    async with ada.socket() as rpc:
        take = await rpc.begin("mine", line=conv, qty=5, max_price=3346, wait_s=15)
        await anna("halt")
        await bot.quote(conv)
        assert (await rpc.result(take))["code"] == "halted"
    assert await verbs(bot, conv, ada) == ["CALL"]


async def test_a_model_can_halt_itself_and_neither_a_restart_nor_a_renewal_frees_it(anna, ada, bot, mcp, conv):
    assert (await mcp("cdp_halt"))["outcome"] == "ok"
    await anna("agent", "renew", "ada", "--per-deal", "50k")
    await ada.kill()
    assert not await can_quote(ada, conv)
    await anna("halt", "ada", "--lift")
    assert await freed(ada, conv)


async def test_a_relay_cannot_hide_a_halt_from_an_agent_that_hears_its_operator(proxy, anna, ada, conv):
    proxy.down = lambda message: [message | {"halted": []} if message["op"] == "sync" else message]
    proxy.http = lambda _, page: json.loads(json.dumps(page).replace('"halted": true', '"halted": false'))
    await anna("halt")
    await anna("agent", "renew", "ada", "--per-deal", "50k")
    await ada.limits(lambda left: left["per_deal_usd"] == "50000")  # So a heartbeat has come since the halt.
    signed = proxy.swap("up", "QUOTE", lambda frame: [frame])
    assert not await can_quote(ada, conv)
    assert signed.message is None, "the relay holds a signed quote, which it is free to record"


@pytest.fixture
async def anna(home, proxy, request):
    """Her key is encrypted if the test asks for `locked`."""
    return await home.init("ANNA", proxy.url, env=LOCKED if "locked" in request.fixturenames else None)


@pytest.fixture
async def locked(anna, hire):
    """The agent of an operator whose passphrase is no longer to hand."""
    agent = await hire(approve_above="20k", on_disconnect="none")
    anna.env = {}
    return agent


@pytest.mark.parametrize("is_running", [True, False])
async def test_a_halt_never_asks_for_the_passphrase(home, anna, locked, bot, is_running):
    conv = await locked.ring(bot)
    if not is_running:
        await anna.kill()
    ours, terminal = pty.openpty()
    process = await home.spawn("--as", "ANNA", "halt", stdin=terminal, start_new_session=True)
    out, err = await asyncio.wait_for(process.communicate(), PATIENCE_S)
    os.close(ours)
    os.close(terminal)
    assert process.returncode == 0 and b"HALTED" in out, err
    assert not await can_quote(locked, conv)


async def test_whatever_widens_an_agents_powers_needs_the_passphrase(anna, locked, bot):
    conv = await locked.ring(bot)
    await locked.offer(conv, qty=10)
    approve = ("approve", (await waiting(anna))["id"])
    await anna("halt")
    new = ("agent", "new", "bea", "--instrument", "*", "--per-deal", "1m")
    for command in ("halt", "--lift"), approve, ("agent", "renew", "ada", "--per-deal", "1m"), new:
        assert (await anna(*command, exit=1))["code"] == "passphrase"
    assert not await can_quote(locked, conv)
    anna.env = LOCKED
    await anna("halt", "--lift")
    await anna(*approve)
    await locked.hears("approval")
    assert await freed(locked, conv) and (await locked.offer(conv, qty=10))["outcome"] == "ok"


@pytest.mark.parametrize("is_reached", [True, False])
async def test_a_locked_halt_holds_for_an_agent_elsewhere(relay, anna, locked, hire, bot, tmp_path, is_reached):
    anna.env = LOCKED
    far = await hire("far", home=tmp_path / "far")
    conv = await far.ring(bot)
    await anna("line", "stop")
    anna.env = {}
    if not is_reached:
        (anna.folder.with_suffix(".agents") / "far").unlink()
    assert ("NOT [far]" in (await anna("halt", exit=0 if is_reached else 1))["message"]) != is_reached
    anna.env = LOCKED
    await anna("line", "start")
    await eventually(lambda: far.offer(conv), lambda reply: reply.get("code") == "halted")
    await eventually(lambda: relay.read(f"/pub/directory?pk={far.pk}"), lambda page: page["rows"][0]["halted"])
    await anna("halt", "--lift")
    await anna("line", "stop")
    await anna.status()
    assert await freed(far, conv)


async def test_a_halt_that_was_owed_does_not_undo_a_later_lift(relay, proxy, anna, locked, hire, tmp_path):
    anna.env = LOCKED
    far = await hire("far", home=tmp_path / "far")
    await anna("line", "stop")
    (anna.folder.with_suffix(".agents") / "far").unlink()
    anna.env = {}
    await anna("halt", exit=1)
    anna.env, proxy.delay_s = LOCKED, lambda body: 4 if b'"halted":true' in body else 0
    await anna.status()
    await anna("halt", "--lift")
    await asyncio.sleep(8)  # Time for the halt to arrive, and for another try.
    assert not (await relay.read(f"/pub/directory?pk={far.pk}"))["rows"][0]["halted"]
