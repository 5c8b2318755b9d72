"""What the carrier offers and withholds, and the documents that identify a dealer."""

import json
import shutil

import pytest
from client import Key, canonical, new_conv, verify
from client.chain import artifact
from client.chain_party import body, link
from client.keys import axe
from eth_account import Account

COLLAR = {"fund", "fundWithPermit", "cancel", "settle", "settleAgreed", "voidDeal", "claim"}
TASK = {
    *("createDeal", "createDealWithPermit", "accept", "cancelDeal", "claimDone", "confirmAndPay", "triggerTimeout"),
    *("requestVerification", "requestVerificationWithPermit", "reportResult", "resetVerification"),
    *("proposeSettlement", "confirmSettlement", "triggerSettlementTimeout", "withdraw"),
}


@pytest.mark.parametrize(
    ("template", "steps"),
    [
        ("CollarDeal", COLLAR),
        ("CollarDealV2", COLLAR | {"open", "openAndFund"}),
        ("SwapDeal", {"swap"}),
        ("TaskDeal", TASK),
    ],
)
def test_only_a_deals_own_steps_change_a_template(template, steps):
    changing = [item for item in artifact(template)["abi"] if "payable" in item.get("stateMutability", "")]
    assert {item.get("name", item["type"]) for item in changing} - {"constructor"} == steps


async def test_a_quote_can_be_hit_only_on_its_own_line(relay):
    taker, maker, conv = await relay.pair()
    third = await relay.desk()
    elsewhere, again = await third.talk_to(maker), await taker.talk_to(maker)
    quote = await maker.quote(conv)
    await third.refused("unknown_conv", conv, "MINE", quote)
    await third.refused("no_such_quote", elsewhere, "MINE", quote)
    await taker.refused("no_such_quote", again, "MINE", quote)
    await taker.say(conv, "MINE", quote)


async def test_crossing_quotes_and_axes_make_no_deal_and_a_call_has_one_callee(relay):
    buyer, seller, conv = await relay.pair()
    await relay.register(axe(buyer.key, side="BUY", indic_price=3400))
    await relay.register(axe(seller.key, side="SELL", indic_price=3300))
    await buyer.quote(conv, bid=3400, offer=None)
    await seller.quote(conv, bid=None, offer=3300)
    sync = await buyer.sync(conv)
    assert (sync["state"], sorted(sync["quotes"]), sync["deals"]) == ("QUOTED", [3, 4], [])
    await buyer.refused("unknown_conv", new_conv(), "MINE", {"quote_seq": 1})
    many = {"callee": [seller.pk, (await relay.desk()).pk], "instrument": "XAU-USD"}
    await buyer.refused("malformed", new_conv(), "CALL", many)


async def test_init_publishes_an_attestation(relay, home):
    await home.init("ANNA", relay.url, "--attestation", "Anna Ltd, company 123")
    (row,) = (await relay.read("/pub/directory?code=ANNA"))["rows"]
    assert row["desk"]["attestation"] == "Anna Ltd, company 123"


async def test_a_wallet_link_needs_both_signatures_and_is_published(relay, bot):
    account = Account.create()
    good = link(bot.key, account)
    await relay.register(good | {"sig_ed": link(Key(), account)["sig_ed"]}, "bad_signature")
    await relay.register(good | {"sig_evm": link(bot.key, Account.create())["sig_evm"]}, "bad_signature")
    await relay.register(good)
    assert (await relay.read(f"/pub/directory?pk={bot.pk}"))["rows"][0]["evm_link"] == good


async def test_an_agent_shows_its_mandate_when_it_calls_and_when_it_answers(anna, ada, bot):
    await ada.ring(bot)
    await ada("pickup", await ada.rung_by(bot))
    for verb in "CALL", "PICKUP":
        mandate = body(await bot.hears(verb))["mandate"]
        verify(anna.pk, mandate.pop("sig"), canonical(mandate))
        assert mandate.keys() >= {"instruments", "max_notional_usd", "valid_until", "nonce"}
        assert (mandate["v"], mandate["operator_pk"], mandate["agent_pk"]) == ("mandate1", anna.pk, ada.pk)


async def test_a_star_in_a_mandate_covers_any_instrument(hire, bot):
    ada = await hire(instrument="*", band="BEANS-USD=1..10")
    assert (await ada.offer(await ada.ring(bot, instrument="BEANS-USD"), price=2))["outcome"] == "ok"


async def test_a_handsets_envelope_is_canonical_and_names_the_last_chain_value(relay, anna, bot, conv):
    await anna("chat", conv, "é")
    call, pickup, chat = await relay.transcript(conv, bot.key)
    for frame, n, prev in (call, 1, None), (chat, 2, pickup["chain"]):
        envelope = json.loads(frame["body"])
        assert frame["body"] == canonical(envelope)
        assert envelope.keys() == {"v", "conv", "n", "prev", "ts", "from", "type", "body"}
        assert [envelope[name] for name in ("v", "conv", "n", "prev", "from")] == [1, conv, n, prev, anna.pk]


async def test_a_handset_that_forgot_its_frames_recovers_n_from_the_transcript(anna, bot, conv, tmp_path):
    await anna.kill()
    shutil.copytree(anna.folder, tmp_path / "older", ignore=shutil.ignore_patterns("line.sock"))
    for text in "one", "two":
        await anna("chat", conv, text)
    await anna.kill()
    shutil.rmtree(anna.folder)
    shutil.copytree(tmp_path / "older", anna.folder)
    await anna("chat", conv, "three")
    assert [json.loads((await bot.hears("CHAT"))["body"])["n"] for _ in range(3)] == [2, 3, 4]
