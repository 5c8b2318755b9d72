"""The keeper puts up no more than its operator allows, and approves no more than it is about to pay."""

from decimal import Decimal

from client import eventually
from client.chain import START, collar


async def limit(dealer, amount):
    await dealer("chain", "set", "--escrow-limit", f"USDC={amount}")


async def test_with_no_limit_the_keeper_asks_and_settle_shows_before_it_sends(chain, anna, party):
    await limit(anna, 0)
    await party.approve()
    tid = (await party.sell(anna)).tid
    await anna.progress(tid, "--send", needs_you=True)
    step = (await anna("settle", tid[:8]))["step"]
    usdc = chain.tokens["USDC"]
    assert (step["to"], step["data"]) == (usdc.address, usdc.data("approve", chain.collars.address, 725 * 10**6))
    assert step["gas"] > 21_000 and Decimal(step["max_cost"]) > 0
    assert await chain.sent(anna.address) == 0
    assert (await anna("settle", tid, "--send"))["deal"]["settlement"]["progress"]["stage"] == "ACTIVE"
    assert await chain.balance(anna.address) == START - 725


async def test_the_limit_counts_all_open_deals_also_after_a_restart(chain, anna, party):
    await limit(anna, 1449)
    await party.approve(1550)
    await anna.progress((await party.sell(anna)).tid, stage="ACTIVE")
    second = (await party.sell(anna)).tid
    await anna.progress(second, "beyond your escrow limit")
    await anna.kill()
    assert not (await anna("settle", second))["deal"]["settlement"]["progress"]["authorised"]
    assert (await chain.balance(anna.address), await chain.allowance(anna.address)) == (START - 725, 0)
    await limit(anna, 1450)
    await anna.progress(second, stage="ACTIVE")
    assert await chain.balance(anna.address) == START - 1450


async def test_an_approval_spent_on_another_deal_does_not_stretch_the_limit(chain, anna, party):
    await limit(anna, 725)
    first = await party.sell(anna, *collar(submitter="seller"))
    await anna.progress(first.tid, "too little balance or allowance")
    second = await party.sell(anna, *collar(submitter="seller"))
    await anna.progress(second.tid, "beyond your escrow limit")
    await party.approve(1550)
    await party.send("openAndFund", second)
    await anna.progress(second.tid, stage="ACTIVE")
    await eventually(
        lambda: anna.progress(first.tid), lambda now: now["needs_you"] or "seller to submit" in now["next"]
    )
    assert START - await chain.balance(anna.address) + await chain.allowance(anna.address) <= 725


async def test_approvals_are_the_pending_sum_and_are_taken_back_on_a_lapse(chain, anna, party):
    short, long = await party.sell(anna), await party.sell(anna, *collar(funding="30m"))
    await anna.progress(long.tid, "too little balance or allowance")
    assert await chain.allowance(anna.address) == 1450
    for ticket, left in (short, 725), (long, 0):
        await chain.warp(ticket.fund_by + 1)
        await anna.progress(ticket.tid, "NOT FUNDED", done=True)
        assert await chain.allowance(anna.address) == left
    assert await chain.balance(anna.address) == START


async def test_an_approval_is_taken_back_when_they_cancel_first(chain, anna, party):
    ticket = await party.sell(anna)
    await anna.progress(ticket.tid, "too little balance or allowance")
    await anna.kill()
    await party.send("open", ticket)
    await chain.warp(ticket.fund_by + 1)
    await party.send("cancel", ticket)
    await anna.progress(ticket.tid, stage="CANCELLED", done=True)
    assert await chain.allowance(anna.address) == 0


async def test_an_approval_spent_on_another_deal_is_not_given_again_unasked(chain, anna, party):
    await limit(anna, 0)
    held, released = await party.sell(anna), await party.sell(anna)
    await anna.progress(released.tid, "escrow limit")
    await anna("settle", released.tid, "--send")
    await anna.kill()
    await party.approve(1550)
    await party.send("openAndFund", held)
    await anna.progress(held.tid, stage="ACTIVE")
    await anna.progress(released.tid, "escrow limit", needs_you=True)
    assert (await chain.balance(anna.address), await chain.allowance(anna.address)) == (START - 725, 0)
    await anna("settle", released.tid, "--send")
    assert await chain.balance(anna.address) == START - 1450
