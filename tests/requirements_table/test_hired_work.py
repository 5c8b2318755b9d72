"""The parts of Deal Rules that join the contract, the market and the wire."""

from client import now
from client.chain import Contract, eventually
from client.hiring import CHECK
from client.market import Market, task_deal
from tasks.conftest import desks, enlist, judge  # noqa: F401


async def test_the_contract_explains_each_state_and_step(chain):
    text = await (await task_deal(chain)).view("instruction")
    states = "WaitingAccept WaitingClaim WaitingConfirm Verifying Settling"
    steps = "createDeal accept cancelDeal claimDone triggerTimeout confirmAndPay requestVerification reportResult"
    steps += " resetVerification proposeSettlement confirmSettlement triggerSettlementTimeout withdraw"
    assert [word for word in f"{states} {steps}".split() if word not in text] == []


async def test_a_contracts_required_spec_finds_verifiers(chain, tmp_path):
    spec = await Contract(chain, "CommandSpec").deploy()
    (required,) = await (await task_deal(chain)).view("requiredSpecs")
    async with Market(tmp_path, chain) as market:
        member = await market.join()
        await member("list_verifier", name="Tester", description="Runs tests.", specs=[spec.address])
        found = await member.search("verifier", spec=required)
    assert [one["untrusted_text"]["name"] for one in found] == ["Tester"]


async def test_request_sign_gives_a_fee_and_a_signature_good_until_the_deadline(desks):  # noqa: F811
    asked = {"verifier_address": desks.judge.address, "params": CHECK, "deadline": "30m"}
    (quote,) = (await desks.hirer.mcp("request_sign", worker="GOLD", **asked))["quotes"]
    assert (quote["accepted"], quote["fee"]) == (True, "2")
    signed = (await desks.started(quote["quote"])).terms["quote"]
    assert signed["sig"] == quote["sig"]
    assert abs(signed["deadline"] - (now() // 1000 + 1800)) < 120


async def test_a_breach_counts_as_failed_in_the_directory(chain, relay, desks):  # noqa: F811
    relay.kill()
    await relay.start("--chain", chain.url, "--confirmations", "3")
    for profile in desks.hirer.profile, desks.worker.profile, desks.judge:
        await profile.status()
    deal = await desks.started()
    await deal.warp("WAITING_CLAIM")
    await deal.reaches("VIOLATED")

    async def failures():
        rows = (await relay.read("/pub/directory"))["rows"]
        return {row["code"]: row["reputation"]["failed"] for row in rows}

    await eventually(failures, lambda counts: counts == {"ANNA": 0, "GOLD": 1, "JUDGE": 0})


async def test_request_sign_needs_the_worker_and_takes_a_duration(desks):  # noqa: F811
    asked = {"verifier_address": desks.judge.address, "params": CHECK}
    for wrong, saying in ({}, "worker"), ({"worker": "GOLD", "deadline": now() // 1000 + 1800}, "10 minutes to 7 days"):
        reply = await desks.hirer.mcp("request_sign", **asked, **wrong)
        assert reply["code"] == "usage" and saying in reply["message"]
