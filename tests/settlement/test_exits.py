"""Our money comes back with no help from the other side."""

from client.chain import EXPIRY, START, VOID_AT, collar


async def test_a_deal_that_they_do_not_fund_is_cancelled_and_refunded(chain, relay, anna, gold):
    await gold("chain", "set", "--escrow-limit", "USDC=0")
    deal = await anna.buy(gold, *collar(contract="CollarDeal"))
    await anna.progress(deal["tid"], stage="FUNDED")
    assert await chain.balance(anna.address) == START - 725
    await chain.warp(deal["at"] // 1000 + 301)
    await anna.progress(deal["tid"], stage="CANCELLED", done=True)
    assert (await chain.balance(anna.address), await chain.sent(gold.address)) == (START, 0)


async def test_a_deal_with_no_price_for_30_days_is_void(chain, anna, tid):
    await chain.warp(VOID_AT)
    await anna.progress(tid, stage="VOID", done=True)
    assert await chain.balance(anna.address) == START


async def test_a_price_wins_over_voiding(chain, anna, tid):
    chain.hermes.ticks[EXPIRY] = 3400
    await chain.warp(VOID_AT)
    await anna.progress(tid, stage="CLAIMED", done=True)
    assert await chain.balance(anna.address) == START + 275


async def test_losing_hermes_after_expiry_calls_for_a_person(chain, anna, tid):
    chain.hermes.key = "another"
    await chain.warp(EXPIRY)
    assert (await anna.progress(tid, "Hermes refused access"))["needs_you"]


async def test_a_person_can_void_without_hermes(chain, anna, tid):
    chain.hermes.key = "another"
    await chain.warp(VOID_AT)
    await anna("settle", tid, "--send")
    assert await chain.balance(anna.address) == START


async def test_an_absent_counterparty_does_not_stop_our_claim(chain, anna, gold):
    tid = (await anna.buy(gold))["tid"]
    await gold.progress(tid, stage="ACTIVE")
    await anna.kill()  # The buyer's keeper is the one that would settle first.
    await chain.expire(3300)
    await gold.progress(tid, stage="CLAIMED")
    assert [await chain.balance(side.address) for side in (anna, gold)] == [START - 725, START + 225]


async def test_a_blocklisted_counterparty_does_not_stop_our_claim(chain, anna, gold):
    tid = (await anna.buy(gold))["tid"]
    await anna.progress(tid, stage="ACTIVE")
    usdc, copy = chain.tokens["USDC"].address, "c0" * 20
    code = await chain.rpc("eth_getCode", usdc, "latest")
    # Reverts `transfer(gold, _)`, and delegates any other call to a copy of the token.
    is_blocked = f"60043573{gold.address[2:]}145f3560e01c63a9059cbb1416"
    delegate = f"365f5f375f5f365f73{copy}5af43d5f5f3e15"
    fail = f"60{(len(is_blocked) + len(delegate)) // 2 + 9:02x}57"
    await chain.rpc("anvil_setCode", "0x" + copy, code)
    await chain.rpc("anvil_setCode", usdc, f"0x{is_blocked}{fail}{delegate}{fail}3d5ff35b3d5ffd")
    await chain.expire(3400)
    await anna.progress(tid, stage="CLAIMED")
    await gold.progress(tid, "Cannot claim 500.00 USDC", needs_you=True)
    assert [await chain.balance(side.address) for side in (anna, gold)] == [START + 275, START - 775]
    await chain.rpc("anvil_setCode", usdc, code)
    await gold.progress(tid, stage="CLAIMED")
    assert await chain.balance(gold.address) == START - 275
