"""The commands that a newcomer meets first, read from the manual itself."""

import asyncio
import json
import re

from client import ROOT, eventually, free_address
from client.chain import START, Contract
from client.hiring import GOOD, REWARD
from client.market import Market
from docs.conftest import block, commands

SAMPLE_RELAY, SAMPLE_DEAL = "127.0.0.1:7720", "9f3c21ab"


def note_deal(reader, said: str, shown: list[str]) -> None:
    """If a deal was struck, the page must show the same words, and later commands get its id."""
    if found := re.search(r"YOU BOUGHT .* Deal (\w{8})\.", said):
        assert found[0].replace(found[1], SAMPLE_DEAL) in "\n".join(shown)
        reader.fills[SAMPLE_DEAL[:4]] = found[1]


async def test_the_readme_deals_verifies_and_halts_an_agent(reader):
    address = reader.fills[SAMPLE_RELAY] = free_address()
    serve, *dealing = commands("README.md", "A deal")
    await reader.serve(serve, address)
    for command in dealing:
        said = await reader(command)
        note_deal(reader, said, block("README.md", "A deal"))
    assert said.startswith("VALID:")

    made, _ = [await reader(command) for command in commands("README.md", "A deal", 1)]
    assert "mcpServers" in made
    assert "halted" in (await reader("odw --as anna agent list")).lower()


async def test_a_dealers_first_deal(reader, relay, home):
    reader.fills["https://relay.example"] = relay.url
    gold = await home.init("GOLD", relay.url)
    await gold.status()

    async def answer():
        await gold.hears("ring")
        (sentence,) = re.findall(r"GOLD ran .*", (ROOT / "docs/dealing.md").read_text())
        for command in re.findall(r"`(odw .*?)`", sentence):
            await reader(command, "gold")

    async with asyncio.TaskGroup() as group:
        group.create_task(answer())
        for command in commands("docs/dealing.md", "Dealing"):
            note_deal(reader, await reader(command), block("docs/dealing.md", "Dealing"))
    assert (await reader("odw verify deal.odw")).startswith("VALID:")


async def test_an_operators_first_agent(reader, relay, home):
    await home.init("ANNA", relay.url)
    _, listed, _ = [await reader(command, "anna") for command in commands("docs/agents.md", "Agents")]
    assert "ada" in listed
    assert (await relay.read("/pub/directory?code=ANNA/ada"))["rows"][0]["halted"]


async def test_a_carriers_first_relay(reader):
    address = reader.fills[SAMPLE_RELAY] = free_address()
    serve, status = commands("docs/carrier.md", "Running a relay")
    await reader.serve(serve, address)
    assert json.loads(await reader(f"odw --json relay status {SAMPLE_RELAY}"))["relay_pk"] in await reader(status)


async def test_joining_and_searching_a_market(reader, relay, home, chain, tmp_path):
    await Contract(chain, "CommandSpec").deploy()
    await home.init("ANNA", relay.url)
    async with Market(tmp_path, chain, "--relay", relay.url) as market:
        reader.fills["https://market.example"] = market.url
        _, traders, *_ = [await reader(command, "anna") for command in commands("docs/market.md", "Using a market")]
    assert "Lingua" in traders


async def test_a_verifier_serves_and_a_task_is_hired_delivered_and_paid(reader, relay, home, chain):
    anna, bob, judge = [await chain.equip(await home.init(code, relay.url)) for code in ("ANNA", "BOB", "JUDGE")]
    reader.fills["ADDRESS"] = judge.address
    for command in commands("docs/tasks.md", "Setting up"):
        for profile in ("anna",) if "the hirer only" in command else ("anna", "bob"):
            await reader(command, profile)
    (serve,) = commands("docs/verifier.md", "Running a verifier")
    await reader.serve(serve, f"--verifier JUDGE={judge.address}", "judge")
    await judge.status()
    await bob.status()

    ask, hire, offer, guide, deliver, read, pay = commands("docs/tasks.md", "A task from start to end")
    reader.fills["ID"] = re.findall(r"JUDGE +2\.00 +(\w+)", await reader(ask, "anna"))[0]
    async with asyncio.TaskGroup() as group:
        group.create_task(reader(hire, "anna"))
        await bob.hears("ring")
        await reader(offer, "bob")
    tid = (await bob.deal())["tid"]
    reader.fills[SAMPLE_DEAL[:4]] = tid[:8]

    await eventually(lambda: reader(guide, "bob"), lambda said: "You can: deliver" in said)
    (reader.folder / "note.txt").write_text(GOOD)
    await reader(deliver, "bob")
    await eventually(lambda: anna("task", "act", tid), lambda reply: reply["guide"].get("has_file"))
    assert GOOD.strip() in await reader(read, "anna")
    await reader(pay, "anna")
    await eventually(lambda: chain.balance(bob.address), lambda balance: balance == START + REWARD)
