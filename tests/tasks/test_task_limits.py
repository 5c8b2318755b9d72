"""An operator's limits hold for hired work as for any deal."""

import pytest
from client.hiring import FEE, REWARD, Job, guide_of


@pytest.mark.parametrize(
    ("grant", "code"), [({"escrow": "USDC=39"}, "escrow"), ({"band": "TASK-USDC=1..39"}, "price_band")]
)
async def test_an_agent_cannot_hire_beyond_a_limit(chain, employ, judge, grant, code):
    job = Job(chain, await employ("ada", **grant), await employ("bob"), judge)
    reply = await job.haggle(await job.hirer.quote_for(job.worker))
    assert reply["outcome"] != "dealt" and reply["code"] == code, reply
    assert (await job.hirer.profile.deals(), await chain.sent(job.hirer.address)) == ([], 0)


async def test_the_escrow_limit_is_free_again_when_a_task_ends(job):
    deal = await job.delivered()
    await job.hirer.profile.limits(lambda limits: limits["escrow_left"] == {"USDC": str(100 - REWARD - FEE)})
    await job.hirer.act(deal, "pay")
    await job.chain.mine(3)
    await job.hirer.profile.limits(lambda limits: limits["escrow_left"] == {"USDC": "100"})


async def test_a_halted_agent_neither_hires_nor_pays_and_is_still_guarded(operator, job):
    deal, spare = await job.delivered(), await job.hirer.quote_for(job.worker)
    await operator("halt", "ada")
    await job.hirer.profile.status(lambda status: status["barred"] == "halted")
    assert (await job.try_hire(spare, wait_s=0))["outcome"] != "dealt"
    refusal = await job.hirer.mcp("task_act", tid=deal.tid, action="pay")
    assert (refusal["outcome"], refusal["code"]) == ("refused", "halted") and guide_of(refusal)
    await job.gains(-REWARD)
    await deal.warp("WAITING_CONFIRM", -3600)
    await job.gains(-REWARD - FEE, REWARD, FEE)


async def test_a_working_agent_spends_nothing_on_a_verdict_and_its_guide_says_so(job):
    deal = await job.delivered()
    refusal = await job.worker.act(deal, "verify", "refused")
    assert refusal["code"] == "escrow" and "verify" not in refusal["guide"]["can_do"]
    await job.gains(-REWARD)


async def test_a_desks_keeper_asks_before_it_funds_beyond_its_limit(chain, desks):
    anna = desks.hirer.profile
    await anna("chain", "set", "--escrow-limit", "USDC=39")
    deal = await desks.hire()
    await anna.progress(deal.tid, "--send", needs_you=True)
    await desks.hirer.act(deal, "accept", "refused")
    assert await chain.sent(anna.address) == 0
    await anna("settle", deal.tid, "--send")
    await deal.reaches("WAITING_CLAIM")
    await desks.gains(-REWARD)
