"""Two handsets deal on the wire, and the tokens end where the terms say."""

import pytest
from client import body
from client.chain import EXPIRY, START, collar, terms
from client.chain_party import Ticket


@pytest.mark.parametrize("contract", ["CollarDealV2", "CollarDeal"])
@pytest.mark.parametrize(("price", "buyer_gets"), [(3100, 0), (3345, 725), (3400, 1000), (3600, 1500)])
async def test_a_collar_pays_by_the_table(chain, anna, gold, contract, price, buyer_gets):
    tid = (await anna.buy(gold, *collar(contract=contract)))["tid"]
    await anna.progress(tid, stage="ACTIVE")
    assert [await chain.balance(side.address) for side in (anna, gold)] == [START - 725, START - 775]
    await chain.expire(price)
    for side, put_up, gets in (anna, 725, buyer_gets), (gold, 775, 1500 - buyer_gets):
        assert (await side.progress(tid, done=True))["payout"] == str(gets)
        assert await chain.balance(side.address) == START - put_up + gets


async def test_a_swap_moves_both_legs(chain, anna, gold):
    tid = (await anna.buy(gold, *terms(schema="swap1"), instrument="WETH-USDC"))["tid"]
    await anna.progress(tid, "you gave 16,725.00 USDC and got 5.00 WETH", done=True)
    held = [await chain.balance(side.address, symbol) for side in (anna, gold) for symbol in ("USDC", "WETH")]
    assert held == [START - 16725, START + 5, START + 16725, START - 5]


async def test_both_wallet_signatures_travel_on_the_wire(relay, anna, gold):
    deal = await anna.buy(gold)
    await anna.progress(deal["tid"], stage="ACTIVE")
    *_, confirm, chat = await relay.transcript(deal["conv"], anna.key)
    assert (confirm["pk"], Ticket.of(deal).signer(body(confirm)["evm_sig"])) == (anna.pk, anna.address)
    assert (chat["pk"], Ticket.of(deal).signer(body(chat)["text"])) == (gold.pk, gold.address)
    assert (body(chat)["kind"], body(chat)["tid"]) == ("evm_sig", deal["tid"])


async def test_a_strangers_client_settles_against_the_handset(chain, anna, party):
    ticket = await party.sell(anna, *collar(submitter="seller"))
    await party.approve()
    await anna.progress(ticket.tid, "Waiting for the seller to submit")
    assert await chain.sent(anna.address) == 1  # Her approval.
    await party.send("openAndFund", ticket)
    await chain.expire(3300)
    await anna.progress(ticket.tid, stage="CLAIMED")
    await party.send("claim", ticket, party.address)
    assert [await chain.balance(side.address) for side in (anna, party)] == [START - 225, START + 225]


@pytest.mark.parametrize("contract", ["CollarDealV2", "CollarDeal"])
@pytest.mark.parametrize("submitter", ["buyer", "seller"])
async def test_the_submitter_opens_the_deal(chain, anna, gold, contract, submitter):
    tid = (await anna.buy(gold, *collar(submitter=submitter, contract=contract)))["tid"]
    opened = (await anna.progress(tid, stage="ACTIVE"))["trail"][0]
    assert opened["event"] == "OPENED"
    assert await chain.sender_of(opened["tx"]) == (anna if submitter == "buyer" else gold).address


async def test_with_no_price_at_expiry_the_next_tick_settles(chain, anna, tid):
    chain.hermes.ticks[EXPIRY - 1] = 3200
    await chain.warp(EXPIRY + 7200)
    await anna.progress(tid, "no price since expiry", stage="ACTIVE")
    chain.hermes.ticks |= {EXPIRY + 3600: 3400, EXPIRY + 3601: 3500}
    await anna.progress(tid, "Settled at 3400.00", done=True)
    assert await chain.balance(anna.address) == START + 275


async def test_a_price_that_both_sign_settles_early(chain, anna, gold):
    tid = (await anna.buy(gold))["tid"]
    await anna.progress(tid, stage="ACTIVE")
    theirs = ("--their-signature", (await gold("settle", tid, "--price", 3400))["signature"], "--send")
    assert (await anna("settle", tid, "--price", 3500, *theirs, exit=1))["code"] == "bad_signature"
    await anna("settle", tid, "--price", 3400, *theirs)
    await gold.progress(tid, done=True)
    assert [await chain.balance(side.address) for side in (anna, gold)] == [START + 275, START - 275]
