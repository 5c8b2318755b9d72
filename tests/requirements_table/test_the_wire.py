"""What the carrier offers and withholds, and the documents that identify a dealer."""

import json
import shutil

import pytest
from client import TERMS, Key, canonical, confirmation, deal, firm, new_conv, verify
from client.chain import artifact
from client.chain_party import body, link
from client.keys import axe
from client.record import recorded
from client.sealed import SealedEnd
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


async def test_a_party_reads_the_signed_transcript_of_a_closed_line_with_no_deal(relay):
    taker, maker, conv = await relay.pair()
    said = [await maker.say(conv, "QUOTE", firm()), await taker.say(conv, "END")]
    await relay.shipped()
    await relay.restart()
    rows = await relay.transcript(conv, taker.key)
    assert rows[2:] == said
    for row in rows:
        verify(row["pk"], row["sig"], row["body"])


async def test_end_closes_a_line_in_any_state_and_so_does_the_callees_decline(relay):
    taker, maker = await relay.desk(), await relay.desk()
    for closer, verb in (taker, "END"), (maker, "END"), (maker, "DECLINE"):
        convs = [await taker.ring(maker), *[await taker.talk_to(maker) for _ in range(3)]]
        await maker.quote(convs[2])
        await taker.say(convs[3], "MINE", await maker.quote(convs[3]))
        for conv, state in zip(convs, ["RINGING", "OPEN", "QUOTED", "AGREED"], strict=True):
            assert (await taker.sync(conv))["state"] == state
            await closer.say(conv, verb)
            assert (await taker.sync(conv))["state"] == "CLOSED"


async def test_a_chat_of_any_kind_brings_a_files_address_as_text(anna, bot, conv):
    said = {"text": "https://files.example/term-sheet.pdf", "kind": "file"}
    assert body(await bot.say(conv, "CHAT", said)) == said
    assert (await anna.hears("chat"))["untrusted_text"]["text"] == said["text"]


async def test_a_quote_may_be_firm_for_less_than_a_second(anna, bot, conv):
    await anna("quote", conv, "/3345", "--qty", 5, "--firm", "250ms")
    quote = await bot.hears("QUOTE")
    assert body(quote)["firm"] and body(quote)["valid_until"] - json.loads(quote["body"])["ts"] == 250


async def test_the_same_numbers_under_another_schema_do_not_confirm(relay):
    taker, maker, conv = await relay.pair()
    hit = await taker.say(conv, "MINE", await maker.quote(conv))
    good = confirmation(hit, await maker.say(conv, "DONE", {"terms": TERMS}))
    await taker.refused("terms_mismatch", conv, "CONFIRM", good | {"terms": TERMS | {"schema": "swap1"}})
    await taker.say(conv, "CONFIRM", good)


async def test_a_deals_row_leads_to_its_two_signed_frames(relay):
    taker, maker, conv = await relay.pair()
    tid = await deal(taker, maker, conv)
    await relay.shipped()
    ((row,),) = recorded(relay, f"SELECT deal FROM confirm_record WHERE tid = '{tid}'")
    row = json.loads(row)
    frames = recorded(relay, f"SELECT message FROM cdp_msg WHERE conv = '{row['conv']}' AND seq >= {row['done_seq']}")
    done, confirm = sorted((json.loads(message) for (message,) in frames), key=lambda frame: frame["seq"])
    assert (body(confirm)["tid"], body(confirm)["transcript_hash"]) == (tid, row["transcript_hash"])
    for frame, signer in (done, maker), (confirm, taker):
        verify(signer.pk, frame["sig"], frame["body"])
        assert canonical(body(frame)["terms"]) == row["terms"]


async def test_no_verb_answers_an_axe(relay):
    taker, maker, conv = await relay.pair()
    posted = axe(maker.key, side="SELL", indic_price=3345)
    assert (await relay.post("/reg/axe", posted))[0] == 200
    await taker.refused("malformed", conv, "AXE", posted)
    await taker.refused("malformed", conv, "MINE", {"axe": posted})


async def test_a_sealed_line_says_so_on_status_and_in_the_sync(relay, anna, bot, conv):
    end = await SealedEnd.called_by(anna, bot)
    for line, sealed in (conv, False), (end.conv, True):
        assert (await relay.read(f"/status?conv={line}"))["sealed"] is sealed
        assert (await bot.resume(line))[1]["sealed"] is sealed


async def test_an_operator_halts_its_agent_on_a_sealed_line(anna, ada, bot):
    end = await SealedEnd.called_by(ada, bot)
    await ada.offer(end.conv)
    quote, _ = await end.hears("QUOTE")
    operator = await bot.relay.line(anna.key, supervise=True)
    await operator.say(end.conv, "HALT", {"scope": "conv"})
    assert body(await bot.hears("HALT")) == {"scope": "conv"}
    await bot.refused("no_such_quote", end.conv, "MINE", end.sealed("MINE", {"quote_seq": quote["seq"]}))


async def test_a_ring_shows_the_callers_disconnect_posture(ada, gold):
    await gold.status()
    await ada.ask("call", code="GOLD", instrument="XAU-USD", wait_s=0)
    ring = await gold.hears("ring")
    assert ring["caller"]["mandate"]["on_disconnect"] == ["off", "no_hits", "checking"]
    assert "unsupervised: off, no_hits, checking" in ring["message"]
