"""Two agents on MCP reach each of a task's endings, and the money goes where the rules say."""

from client import eventually
from client.chain import Contract
from client.hiring import BAD, CHECK, FEE, GOOD, REWARD, TASK, Job, allow, guide_of
from client.market import NOBODY
from eth_utils import keccak


async def test_ask_two_verifiers_hire_deliver_read_and_pay(chain, operator, employ, enlist, judge):
    dear = await (await enlist("DEAR")).serve(fee=3)
    await allow(operator, dear)
    job = Job(chain, ada := await employ("ada"), bob := await employ("bob"), judge)
    asked = await ada.mcp("request_sign", worker=bob.code, params=CHECK)
    assert [(one["verifier"], one["fee"]) for one in asked["quotes"]] == [("JUDGE", "2"), ("DEAR", "3")]
    assert "task_hire" in asked["next"]

    hiring = job.begin_hire(asked["quotes"][0]["quote"])
    line = (await bob.pick_up())["line"]
    assert TASK in str(line["untrusted_text"]) and CHECK in str(line["untrusted_text"])
    await bob.ask_price(line["conv"])
    hired = await ada.mcp.answer(hiring)
    assert (hired["outcome"], hired["deal"]["price"], guide_of(hired)["role"]) == ("dealt", "40", "hirer")
    deal = await job.struck()
    assert deal.terms["quote"]["spec"] == Contract(chain, "CommandSpec").address
    assert (await bob.sees(deal, "WAITING_CLAIM"))["can_do"] == ["deliver"]
    assert await chain.balance(deal.contract.address) == REWARD

    await bob.act(deal, "deliver", text=GOOD)
    guide = await ada.sees(deal, "WAITING_CONFIRM", has_file=True)
    status = await deal.status()
    assert (guide["can_do"], guide["deadline"]) == (["pay", "verify", "read"], status["deadline"] * 1000)
    assert status["delivered"] == keccak(text=GOOD)
    assert (await ada.act(deal, "read"))["untrusted_text"]["text"] == GOOD
    assert (await ada.act(deal, "pay"))["guide"]["state"] == "COMPLETED"
    await job.gains(-REWARD, REWARD)
    assert await chain.balance(deal.contract.address) == 0


async def test_cancelled_when_the_worker_never_accepts(chain, job):
    await chain.rpc("evm_setAutomine", False)
    deal = await job.hire()
    await job.worker.profile.kill()
    await chain.rpc("evm_setAutomine", True)
    await chain.mine()
    await deal.warp("WAITING_ACCEPT", 0)
    assert (await job.hirer.act(deal, "timeout", "refused"))["guide"]["state"] == "WAITING_ACCEPT"
    await job.gains(-REWARD)
    await deal.warp("WAITING_ACCEPT")
    await deal.reaches("CANCELLED")
    await job.gains()
    for hand in job.hirer, job.worker:
        assert (await hand.act(deal))["guide"]["state"] == "CANCELLED"


async def test_violated_when_nothing_is_delivered_in_time(job):
    deal = await job.started(set=["deliver=5m"])
    assert deal.terms["timeouts"]["deliver"] == 300
    await deal.warp("WAITING_CLAIM")
    await job.worker.act(deal, "deliver", "refused", text=GOOD)
    await job.hirer.sees(deal, "VIOLATED")
    await job.gains()


async def test_verified_up(job):
    deal = await job.delivered()
    await job.hirer.act(deal, "verify")
    await deal.reaches("COMPLETED")
    await job.gains(-REWARD - FEE, REWARD, FEE)
    assert await deal.reason() == "The check passed"


async def test_verified_down(job):
    deal = await job.delivered(BAD)
    await job.hirer.act(deal, "verify")
    await deal.reaches("VIOLATED")
    await job.gains(-FEE, 0, FEE)
    assert "verifier failed the work" in (await job.worker.act(deal))["message"]


async def test_inconclusive_and_split(job):
    deal = await job.delivered(quote=await job.hirer.quote_for(job.worker, "grep -q ["))  # grep exits with 2.
    await job.hirer.act(deal, "verify")
    await job.worker.sees(deal, "SETTLING")
    assert (await job.worker.mcp("task_act", tid=deal.tid, action="propose", to_worker="41"))["code"] == "usage"
    await job.worker.act(deal, "propose", to_worker="30")
    assert "agree" in (await job.hirer.sees(deal, "SETTLING", their_proposal="30"))["can_do"]
    await job.hirer.act(deal, "agree", "refused", to_worker="10")
    await job.worker.act(deal, "agree", "refused", to_worker="30")
    await job.hirer.act(deal, "agree", to_worker=30)  # A model may send any amount as a number.
    await job.gains(-30 - FEE, 30, FEE)
    assert (await job.hirer.act(deal, "agree", to_worker="30"))["repeated"]


async def test_a_silent_verifier_earns_nothing(job):
    deal = await job.delivered()
    await job.judge.kill()
    await job.hirer.act(deal, "verify")
    await job.gains(-REWARD - FEE)
    await deal.warp("VERIFYING")
    await deal.reaches("SETTLING")
    await job.gains(-REWARD)
    await job.hirer.act(deal, "propose", to_worker="25")
    await job.worker.act(deal, "agree", to_worker="25")
    await job.gains(-25, 25)


async def test_automatic_release_when_the_hirer_is_gone(job):
    deal = await job.delivered()
    await job.hirer.profile.kill()
    await deal.warp("WAITING_CONFIRM")
    await job.gains(-REWARD, REWARD)
    assert (await job.hirer.act(deal, "verify", "refused"))["guide"]["state"] == "COMPLETED"


async def test_forfeited_when_no_split_is_agreed(chain, job):
    deal = await job.unresolved()
    await deal.warp("SETTLING")
    for hand in job.hirer, job.worker:
        await hand.sees(deal, "FORFEITED")
    await job.gains(-REWARD - FEE)
    await deal.send(job.hirer.address, "withdraw", NOBODY)
    await eventually(lambda: chain.balance(NOBODY), lambda held: held == REWARD)
