"""Striking a task: repeats, haggling, sealing and the command line."""

import asyncio
import json

import jsonschema
import pytest
from client import eventually
from client.hiring import CHECK, FEE, GOOD, REWARD, TASK, guide_of


async def test_repeats_never_deal_or_pay_twice(chain, job):
    hirer, worker, quote = job.hirer, job.worker, await job.hirer.quote_for(job.worker)
    hires = [job.begin_hire(quote) for _ in range(3)]
    await worker.ask_price((await worker.pick_up())["line"]["conv"])
    replies = [await hirer.mcp.answer(sent) for sent in hires]
    deal = await job.struck()
    await worker.sees(deal, "WAITING_CLAIM")
    await worker.ask_price(deal.conv)
    await hirer.profile.kill()
    replies.append(await job.try_hire(quote))
    assert [(reply["outcome"], reply["deal"]["tid"]) for reply in replies] == [("dealt", deal.tid)] * 4
    assert sum(reply.get("repeated", False) for reply in replies) == 3 and all(map(guide_of, replies))

    await worker.act(deal, "deliver", text=GOOD)
    assert (await worker.act(deal, "deliver", text=GOOD))["repeated"]
    await worker.act(deal, "deliver", "refused", text="something else")
    await worker.act(deal, "pay", "refused")
    sent = await chain.sent(hirer.address)
    for paying in [hirer.mcp.begin("task_act", tid=deal.tid, action="pay") for _ in range(3)]:
        assert (await hirer.mcp.answer(paying))["outcome"] == "ok"
    await job.gains(-REWARD, REWARD)
    assert (await chain.sent(hirer.address), len(await hirer.profile.deals())) == (sent + 1, 1)


async def test_a_repeated_verify_pays_one_fee(job):
    deal = await job.delivered()
    await job.judge.kill()
    await job.hirer.act(deal, "verify")
    assert (await job.hirer.act(deal, "verify"))["repeated"]
    await job.gains(-REWARD - FEE)


async def test_a_price_that_is_too_high_is_haggled_down_by_hand(job):
    reply = await job.haggle(await job.hirer.quote_for(job.worker), price=60)
    assert reply["outcome"] == "no_deal" and await job.hirer.profile.deals() == []
    conv = reply["line"]["conv"]
    bid = await job.hirer.mcp("cdp_quote", line=conv, bid=45, qty=1, ttl_s=60, token=reply["token"])
    assert bid["outcome"] == "ok", bid
    sold = await job.worker.mcp("cdp_yours", line=conv, qty=1, min_price=45, token=await job.worker.mcp.token(conv))
    assert sold["outcome"] == "dealt", sold
    await (await job.struck()).reaches("WAITING_CLAIM")
    await job.gains(-45)


async def test_a_slow_worker_is_hired_by_repeating_on_the_same_line(job):
    quote = await job.hirer.quote_for(job.worker)
    first = await job.try_hire(quote, wait_s=0)
    assert first["outcome"] == "no_deal"
    await job.worker.ask_price((await job.worker.pick_up())["line"]["conv"])
    second = await job.try_hire(quote)
    assert (second["outcome"], second["deal"]["conv"]) == ("dealt", first["line"]["conv"])


async def test_a_sealed_hire_shows_the_relay_neither_task_nor_work(relay, desks):
    deal = await desks.delivered(sealed=True)
    await desks.hirer.act(deal, "pay")
    await desks.gains(-REWARD, REWARD)
    stored = b"".join(path.read_bytes() for path in relay.data.glob("*.db*"))
    assert deal.conv.encode() in stored
    assert not any(secret.encode() in stored for secret in (TASK, CHECK, GOOD.strip()))


async def test_the_command_line_hires_with_a_check_and_lists_the_task(desks):
    anna, gold = desks.hirer.profile, desks.worker.profile
    hiring = anna.begin("task", "hire", "GOLD", TASK, "--check", CHECK, "--max", 50)
    await gold("quote", (await desks.worker.pick_up())["line"]["conv"], "/40", "--qty", 1, "--firm", "1m")
    assert guide_of((await hiring).reply)["role"] == "hirer"
    deal = await desks.struck()
    await desks.worker.sees(deal, "WAITING_CLAIM")
    shown = (await gold.run("task", "act", deal.tid[:8])).out
    assert all(words in shown for words in ("You are the worker", "You can: deliver", "If you do nothing"))
    assert [row["tid"] for row in (await anna("task", "list"))["deals"]] == [deal.tid]
    (entry,) = (await anna("schemas", "task1"))["schemas"]
    for terms in deal.terms, entry["example_terms"]:
        jsonschema.validate(terms, entry["terms"])


async def test_a_brief_of_the_greatest_length_can_be_sealed(desks):
    task = "x" * (560 - len(json.dumps(["", CHECK], separators=(",", ":"))))
    quote = await desks.hirer.quote_for(desks.worker)
    assert (await desks.try_hire(quote, task=task + "x"))["code"] == "too_large"
    await desks.started(quote, task=task, sealed=True)


async def test_the_relay_reports_a_tasks_life(chain, relay, desks):
    relay.kill()
    await relay.start("--chain", chain.url, "--confirmations", "3")
    for profile in desks.hirer.profile, desks.worker.profile, desks.judge:
        await profile.status()
    deal = await desks.delivered()
    await desks.hirer.act(deal, "verify")
    life = ["CONFIRMED", "FUNDED", "ACTIVE", "DELIVERED", "VERIFYING", "SETTLED"]
    await eventually(
        lambda: relay.read(f"/status?conv={deal.conv}", desks.hirer.profile.key),
        lambda now: now["deals"][0]["lifecycle"] == life,
    )


@pytest.mark.parametrize("how", ["cancelled", "killed"])
async def test_a_hire_that_nobody_waits_for_takes_no_price(job, how):
    hiring = job.begin_hire(await job.hirer.quote_for(job.worker))
    line = (await job.worker.pick_up())["line"]
    if how == "cancelled":
        job.hirer.mcp.notify("notifications/cancelled", params={"requestId": hiring})
    else:
        await job.hirer.mcp.kill()
    await asyncio.sleep(1)
    await job.worker.ask_price(line["conv"])
    await asyncio.sleep(1)
    assert (await job.worker.mcp("cdp_status"))["deals"] == []
