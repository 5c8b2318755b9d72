"""What binds a confirmed deal to its contract."""

from client.chain import Contract, collar, eventually
from client.chain_party import Party, Ticket
from client.record import recorded
from settlement.conftest import anna, gold, provider, relay, watched  # noqa: F401


async def test_a_deployed_collar_holds_the_transcript_hash_and_the_record_its_transaction(chain, relay, anna, gold):  # noqa: F811
    deal = await anna.buy(gold, *collar(contract="CollarDeal"))
    opening = (await anna.progress(deal["tid"], stage="ACTIVE"))["trail"][0]["tx"]
    hit = (await relay.transcript(deal["conv"], anna.key))[deal["hit_seq"] - 1]
    ticket = Ticket.of(deal)
    assert ticket.fields[1].hex() == hit["chain"]
    sent = await chain.rpc("eth_getTransactionByHash", opening)
    assert sent["input"].endswith(Contract(chain, "CollarDeal", ticket.fields).init_code.hex())

    async def transactions():
        return recorded(relay, "SELECT tx_hash FROM confirm_record")

    await eventually(transactions, lambda rows: rows == [(opening,)])


async def test_with_no_submitter_named_the_seller_opens_if_the_buyer_does_not(chain, anna, gold):  # noqa: F811
    await anna("chain", "set", "--escrow-limit", "USDC=0")  # Her keeper now waits for her.
    deal = await anna.buy(gold, *collar(contract="CollarDeal"))
    assert "submitter" not in Ticket.of(deal).terms["settlement"]
    progress = await eventually(lambda: gold.progress(deal["tid"]), lambda now: now.get("trail"))
    assert await chain.sender_of(progress["trail"][0]["tx"]) == gold.address


async def test_anyone_may_send_an_open_that_both_have_signed(chain, anna, bot):  # noqa: F811
    party = await Party(chain, bot).join()
    ticket = await party.sell(anna, *collar(submitter="seller"))
    stranger = "0x" + "77" * 20
    await chain.give_gas(stranger)
    await chain.collars.send(stranger, "open", ticket.fields, *ticket.signatures)
    opened = await chain.collars.view("dealByTid", ticket.fields[0], anna.address, party.address)
    assert opened == await chain.collars.view("hashTicket", ticket.fields)
