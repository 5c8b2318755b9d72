"""The keeper never pays unasked, and never lets its owner's silence cost it."""

from client import eventually
from client.hiring import BAD, FEE, GOOD, REWARD, units
from eth_utils import keccak

GUARD_S = 6 * 3600


async def proposed(deal, hand, amount):
    await eventually(deal.status, lambda now: now["proposal"] == (hand.address.lower(), units(amount)))


async def test_an_unreviewed_delivery_is_verified_before_it_would_be_released(job):
    deal = await job.delivered(BAD)
    await deal.warp("WAITING_CONFIRM", -GUARD_S - 60)
    assert (await job.hirer.act(deal))["guide"]["state"] == "WAITING_CONFIRM"
    await job.gains(-REWARD)
    await deal.warp("WAITING_CONFIRM", -GUARD_S)
    await deal.reaches("VIOLATED")
    await job.gains(-FEE, 0, FEE)


async def test_two_silent_keepers_split_evenly(job):
    deal = await job.unresolved()
    await deal.warp("SETTLING", -GUARD_S)
    await deal.reaches("COMPLETED")
    await job.gains(-20 - FEE, 20)


async def test_a_lowball_is_countered_and_never_taken(job):
    deal = await job.unresolved()
    await job.hirer.act(deal, "propose", to_worker="1")
    await deal.warp("SETTLING", -GUARD_S)
    await proposed(deal, job.worker, 20)
    await job.hirer.act(deal, "propose", to_worker="19")
    await deal.warp("SETTLING", -60)
    await job.worker.sees(deal, "SETTLING", their_proposal="19")
    assert (await job.worker.act(deal))["guide"]["state"] == "SETTLING"
    await job.hirer.act(deal, "propose", to_worker="21")
    await job.gains(-21 - FEE, 21)


async def test_a_claim_whose_file_never_arrives_earns_nothing(job):
    deal = await job.started()
    await job.worker.profile.kill()
    await deal.send(job.worker.address, "claimDone", keccak(text="withheld"))
    assert "read" not in (await job.hirer.sees(deal, "WAITING_CONFIRM", has_file=False))["can_do"]
    assert "NOT arrived" in (await job.hirer.act(deal, "read", "refused"))["message"]
    await deal.warp("WAITING_CONFIRM", -GUARD_S)
    await deal.warp("VERIFYING", -200)
    assert await deal.reason() == "The file never arrived"
    await deal.send(job.worker.address, "proposeSettlement", units(20))
    await deal.warp("SETTLING", -GUARD_S)
    await proposed(deal, job.hirer, 0)
    await deal.send(job.worker.address, "confirmSettlement", 0)
    await job.gains(-FEE, 0, FEE)


async def test_everyone_can_restart_mid_task(desks):
    hirer, worker, deal = desks.hirer, desks.worker, await desks.started()
    for profile in hirer.profile, worker.profile, desks.judge:
        await profile.kill()
    await worker.act(deal, "deliver", text=GOOD)
    await worker.profile.kill()
    await hirer.sees(deal, "WAITING_CONFIRM")
    await worker.profile.status()
    await hirer.sees(deal, "WAITING_CONFIRM", has_file=True)
    await worker.profile.kill()
    await hirer.act(deal, "verify")
    await desks.judge.serve()  # It finds the request on chain, and gets the file from the hirer.
    await deal.reaches("COMPLETED")
    await worker.profile.status()
    await desks.gains(-REWARD - FEE, REWARD, FEE)
