"""`odw desk --supervise`."""

import pytest
from client import eventually
from client.agent import verbs, waiting
from client.terminal import Terminal

PASSPHRASE = "correct hörse battery"


@pytest.fixture
async def screen(anna):
    await anna.status()
    async with Terminal.desk(anna, "--supervise", size=(120, 40)) as terminal:
        await terminal.shows("ANNA  LIVE", "AGENTS")
        yield terminal


async def asked(anna, ada, conv, screen, qty=5):
    """Has the agent ask to quote, and returns the id that the screen shows for it."""
    assert (await ada.offer(conv, qty))["outcome"] == "needs_approval"
    question = (await waiting(anna))["id"]
    await screen.shows(f"! /approve {question}")
    return question


async def test_watch_deny_approve_halt_and_lift(anna, hire, bot, screen):
    ada = await hire(approve_above="10k")
    conv = await ada.ring(bot)
    await screen.shows("ada>BOT", "dealing", "of 1,000,000.00")
    await screen.enter(f"/deny {await asked(anna, ada, conv, screen, 6)}")
    await screen.shows("Denied")
    await eventually(lambda: anna("approve"), lambda reply: not reply["waiting"])
    await screen.enter(f"/approve {await asked(anna, ada, conv, screen)}")
    await screen.shows("Approved, once")
    await eventually(lambda: ada.offer(conv), lambda reply: reply["outcome"] == "ok")
    await screen.shows("if all hit: +0 / -5 XAU-USD")

    await screen.press("Tab")
    await screen.press("F7")
    await screen.shows("you only watch it")
    await screen.press("F9")
    await screen.shows("ada        HALTED", "no firm quote out")
    assert (await ada.offer(conv, 1))["code"] == "halted"
    await screen.enter("/lift")
    await screen.shows("Agents freed: 1")
    await eventually(lambda: ada.offer(conv, 1), lambda reply: reply["outcome"] == "ok")
    assert (await verbs(bot, conv, ada)).count("QUOTE") == 2


async def test_an_agents_deal_reaches_the_blotter(ada, gold, screen):
    await screen.enter("/blotter")
    await screen.shows("BLOTTER", "Nothing yet")
    conv = await ada.call(gold)
    await gold.quote(ada)
    await ada("mine", conv, "--qty", 5, "--max", 3346)
    await screen.shows("GOLD   by ada CONFIRMED")


async def test_pasted_text_approves_nothing(anna, hire, bot, screen):
    ada = await hire(approve_above="10k")
    conv = await ada.ring(bot)
    question = await asked(anna, ada, conv, screen)
    await screen.paste(f"/approve {question}\n", marked=False)
    text = await eventually(screen.text, lambda text: text.splitlines()[-3].strip())
    assert "Approved" not in text and (await ada.offer(conv))["outcome"] == "needs_approval"


async def test_lifting_asks_for_the_passphrase_and_halting_does_not(home, relay, hire, bot):
    boss = await home.init("BOSS", relay.url, env={"ODW_PASSPHRASE": PASSPHRASE})
    ada = await hire(operator=boss)
    conv = await ada.ring(bot)
    async with Terminal.desk(boss, "--supervise") as screen:
        await screen.shows("dealing")
        await screen.press("F9")
        await screen.shows("ada        HALTED")
        for typed, answer in ("wrong", "\n! "), (PASSPHRASE, "Agents freed: 1"):
            assert (await ada.offer(conv))["code"] == "halted"
            await screen.enter("/lift")
            await screen.shows("Passphrase:")
            await screen.paste(typed + "\n", marked=False)
            await screen.shows(answer, without="Passphrase:")
        await eventually(lambda: ada.offer(conv), lambda reply: reply["outcome"] == "ok")
        assert "battery" not in screen.output
