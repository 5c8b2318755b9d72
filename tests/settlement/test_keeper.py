"""The keeper finishes the job and pays once, whatever happens to it or to its provider."""

import pytest
from client import eventually
from client.chain import START

STEPS = ["approve", "openAndFund", "settle", "claim"]


@pytest.mark.parametrize("deliver", [False, True], ids=["lost", "mined"])
@pytest.mark.parametrize("step", STEPS)
async def test_killed_while_sending_it_finishes_and_pays_once(chain, provider, anna, party, step, deliver):
    await party.approve(START)
    held = provider.hold("eth_sendRawTransaction", skip=STEPS.index(step), deliver=deliver)
    tid = (await party.sell(anna)).tid
    if step in STEPS[:2]:
        await held
        await anna.kill()
    await anna.progress(tid, stage="ACTIVE")
    await chain.expire(3400)
    if step in STEPS[2:]:
        await held
        await anna.kill()
    await anna.progress(tid, stage="CLAIMED", done=True)
    assert (await chain.balance(anna.address), await chain.sent(anna.address)) == (START + 275, len(STEPS))


async def test_a_stuck_transaction_is_replaced_at_a_higher_fee(chain, anna, party):
    async def waiting():
        return [tx for sent in (await chain.rpc("txpool_content"))["pending"].values() for tx in sent.values()]

    await party.approve()
    await chain.rpc("evm_setAutomine", False)
    tid = (await party.sell(anna)).tid
    (first,) = await eventually(waiting)
    (second,) = await eventually(waiting, lambda now: now and now[0]["hash"] != first["hash"])
    assert (second["nonce"], second["input"]) == (first["nonce"], first["input"])
    assert int(second["maxFeePerGas"], 16) >= int(first["maxFeePerGas"], 16) * 1.1
    await chain.rpc("evm_setAutomine", True)
    await chain.mine()
    await anna.progress(tid, stage="ACTIVE")
    assert await chain.sent(anna.address) == 2


async def test_money_does_not_wait_for_a_provider_that_serves_no_logs(chain, provider, anna, party):
    provider.answers["eth_getLogs"] = {"error": {"code": -32601, "message": "not on this plan"}}
    await party.approve()
    tid = (await party.sell(anna)).tid
    await anna.progress(tid, stage="ACTIVE")
    await chain.expire(3400)
    await anna.progress(tid, stage="CLAIMED")
    assert await chain.balance(anna.address) == START + 275


async def test_a_claim_that_is_reorganised_away_is_sent_again(chain, anna, tid):
    await chain.expire(3400)
    await anna.progress(tid, stage="CLAIMED", done=True)
    await chain.rpc("anvil_reorg", 1, [])
    assert await eventually(lambda: chain.balance(anna.address), lambda held: held > START) == START + 275


async def test_an_absurd_gas_estimate_is_an_error(chain, provider, anna, party):
    provider.answers["eth_estimateGas"] = {"result": hex(2**64 - 1)}
    await anna.progress((await party.sell(anna)).tid, "Cannot", needs_you=True)
    assert await chain.sent(anna.address) == 0


async def test_an_absurd_gas_price_is_not_paid(chain, provider, anna, party):
    await chain.give_gas(anna.address, 10**21)
    provider.answers["eth_gasPrice"] = {"result": hex(10**15)}  # A million gwei, over a base fee of under one.
    tid = (await party.sell(anna)).tid
    await eventually(lambda: anna.progress(tid), lambda now: now.get("needs_you") or "allowance" in now["next"])
    assert 10**21 - int(await chain.rpc("eth_getBalance", anna.address, "latest"), 16) < 10**18
