"""A handset deals only on a live quote for these very parties, with a verifier and a treasury that it allows."""

import json

import pytest
from client import eventually
from client.chain import STRANGER, Contract
from client.hiring import CHECK, FEE, REWARD, TASK, allow, units

TREASURY = "0x" + "77" * 20


async def ringing(desks, quote):
    """Has the hirer ring and the worker pick up. Returns the line."""
    await desks.try_hire(quote, wait_s=0)
    return (await desks.worker.pick_up())["line"]


async def refuses(hand, conv, words):
    reply = await hand.ask_price(conv)
    assert reply["outcome"] == "error" and words in reply["message"], reply


async def test_a_quote_that_has_made_a_deal_makes_no_other(desks):
    quote = await desks.hirer.quote_for(desks.worker)
    deal = await desks.started(quote)
    await refuses(desks.worker, deal.conv, "was used")
    bid = await desks.hirer.profile("quote", deal.conv, "40/", "--qty", 1, "--firm", "1m", exit=1)
    assert bid["code"] == "quote_used"
    again = await desks.try_hire(quote, task="Another task")
    assert again["outcome"] != "dealt", "a hire for other work must not pass for a repeat"
    await desks.gains(-REWARD)


async def test_a_quote_that_was_spent_on_chain_is_refused_by_both(chain, desks):
    hirer, worker = desks.hirer, desks.worker
    quote = await hirer.quote_for(worker)
    await hirer.profile("chain", "set", "--escrow-limit", "USDC=0")
    template = await desks.hire(await hirer.quote_for(worker))
    line = await ringing(desks, quote)
    signed = json.loads(line["untrusted_text"]["product"])["quote"]
    await chain.tokens["USDC"].send(hirer.address, "approve", template.contract.address, units(REWARD))
    ticket, sig = (bytes(32), *template.ticket[1:]), bytes.fromhex(signed["sig"][2:])
    await template.contract.send(hirer.address, "createDeal", ticket, signed["deadline"], signed["nonce"], sig)
    await refuses(worker, line["conv"], "was used")
    await hirer.profile("end", line["conv"])
    await hirer.profile.kill()  # It remembers a check of the chain for a moment.
    assert "was used" in (await desks.try_hire(quote, wait_s=0))["message"]


async def test_an_expired_quote_is_refused_by_both(chain, desks):
    quotes = [await desks.hirer.quote_for(desks.worker, deadline="10m") for _ in range(2)]
    line = await ringing(desks, quotes[0])
    await chain.warp(json.loads(line["untrusted_text"]["product"])["quote"]["deadline"] + 60)
    await refuses(desks.worker, line["conv"], "expired")
    reply = await desks.try_hire(quotes[1], wait_s=0)
    assert reply["outcome"] == "error" and "expired" in reply["message"]


async def test_a_foreign_or_altered_quote_is_refused_by_the_worker(desks, party):
    line = await ringing(desks, await desks.hirer.quote_for(desks.worker))
    product, gold = json.loads(line["untrusted_text"]["product"]), desks.worker.profile
    for change, words in (
        ({}, "wallets that the verifier quoted for"),
        ({"quote": product["quote"] | {"hirer": party.address}}, "did not sign"),
        ({"quote": product["quote"] | {"fee": "1"}}, "did not sign"),
        ({"params": "grep -q silver"}, "did not sign"),
    ):
        conv = await party.line.ring(gold.key, instrument="TASK-USDC", product=product | change)
        await desks.worker.pick_up()
        await refuses(desks.worker, conv, words)


async def test_a_foreign_quote_is_refused_by_the_hirer(desks, party):
    anna, quote = desks.hirer.profile, await desks.hirer.quote_for(desks.worker)
    assert (await desks.try_hire(quote, worker="BOT"))["code"] == "no_such_quote"
    assert (await desks.try_hire("00" * 8))["code"] == "no_such_quote"
    await anna("chain", "set", "--verifier", f"JUDGE={STRANGER}")  # Another wallet answers under that code.
    (answer,) = (await anna("verifier", "ask", "GOLD", "--check", CHECK, exit=4))["quotes"]
    assert not answer["accepted"] and "did not sign" in answer["reason"]


async def test_a_verifier_must_be_allowed_by_each_operator(desks):
    hirer, worker, quote = desks.hirer, desks.worker, await desks.hirer.quote_for(desks.worker)
    for hand in hirer, worker:
        await hand.profile("chain", "set", "--verifier", "JUDGE=")
    asked = await hirer.mcp("request_sign", worker="GOLD", params=CHECK, verifier_address=desks.judge.address)
    assert asked["code"] == (await desks.try_hire(quote))["code"] == "not_allowed"
    await allow(hirer.profile, desks.judge)
    await refuses(worker, (await ringing(desks, quote))["conv"], "--verifier")


async def test_an_agents_verifiers_are_changed_in_its_own_home(job):
    quote = await job.hirer.quote_for(job.worker)
    await job.hirer.profile("chain", "set", "--verifier", "JUDGE=")
    assert (await job.try_hire(quote))["code"] == "not_allowed"


@pytest.fixture
async def treasury(chain, desks):
    """A `TaskDeal` that takes 1 USDC, and that the verifier follows. Returns the flag that allows it."""
    flag = f"--treasury={TREASURY}={units(1)}"
    assert (await desks.hirer.profile.run("deploy", "TaskDeal", flag)).code == 0
    assert await Contract(chain, "TaskDeal", TREASURY, units(1)).view("PROTOCOL_FEE") == units(1)
    await desks.judge.kill()
    await desks.judge("chain", "set", flag)
    await desks.judge.serve()
    return flag


async def test_a_treasury_must_be_allowed_by_each_operator(desks, treasury):
    asked = await desks.hirer.mcp("request_sign", worker="GOLD", params=CHECK, treasury=TREASURY)
    assert asked["code"] == "not_allowed"
    await desks.hirer.profile("chain", "set", treasury)
    quote = await desks.hirer.quote_for(desks.worker, treasury=TREASURY)
    await refuses(desks.worker, (await ringing(desks, quote))["conv"], "--treasury")
    await desks.hirer.profile("chain", "set", f"--treasury={TREASURY}=")
    assert (await desks.try_hire(quote, task=TASK + "."))["code"] == "not_allowed"


async def test_an_allowed_treasury_earns_its_fee(chain, desks, treasury):
    for hand in desks.hirer, desks.worker:
        await hand.profile("chain", "set", treasury)
    deal = await desks.delivered(quote=await desks.hirer.quote_for(desks.worker, treasury=TREASURY))
    await desks.hirer.act(deal, "verify")
    await desks.gains(-REWARD - FEE - 1, REWARD, FEE)
    await deal.send(STRANGER, "withdraw", TREASURY)
    await eventually(lambda: chain.balance(TREASURY), lambda held: held == 1)
