"""The handset signs only terms that it would have written."""

import json

import pytest
from client import TERMS, Key, canonical, confirmation, kind

BUY = ("mine", "BOT", "--qty", 5, "--max", 3346, "--set", "strike=3400")
AGREED = TERMS | {"strike": 3400}
CHANGES = {
    "price": 3345.01,
    "qty": "5",
    "instrument": "XAG-USD",
    "schema": "freeform2",
    "strike": 3401,
    "deal_id": "0000000000000000:4",
    "conv": "0000000000000000",
    "buyer": {"ed_pk": Key(bytes(32)).pk},
    "seller": {"ed_pk": Key(bytes(32)).pk},
    "fee": 1,
}
WRONG = {name: (name, AGREED | {name: value}) for name, value in CHANGES.items()}
WRONG |= {f"no {name}": (name, {k: v for k, v in AGREED.items() if k != name}) for name in ("price", "strike")}


async def answer_a_hit(anna, bot, conv, terms):
    await bot.quote(conv, product={"strike": 3400})
    buying = anna.begin(*BUY)
    hit = await bot.hears("MINE")
    await bot.say(conv, "DONE", {"terms": terms})
    assert (await buying).reply["outcome"] == "dealt"
    return hit


@pytest.mark.parametrize(("field", "terms"), WRONG.values(), ids=WRONG)
async def test_a_done_that_differs_is_shown_and_not_confirmed(relay, anna, bot, conv, field, terms):
    await answer_a_hit(anna, bot, conv, terms)
    deal = await anna.deal("disputed")
    (difference,) = deal["untrusted_text"]["differences"]
    assert difference["field"].split(".")[0] == field
    assert f"{difference['field']}: agreed " in (await anna.run("deals", deal["deal_id"])).out
    assert (await anna("confirm", "BOT", exit=1))["code"] == "terms_differ"
    await anna("checking", "BOT")  # Whatever the handset had sent is ahead of this.
    assert "CONFIRM" not in map(kind, await relay.transcript(conv, bot.key))


async def test_numbers_are_compared_by_value(anna, bot, conv):
    await answer_a_hit(anna, bot, conv, AGREED | {"qty": 5.0, "price": 3345, "strike": 3400.0})
    assert "differences" not in (await anna.deal())["untrusted_text"]


async def test_a_dispute_ends_when_they_confirm_our_terms(anna, bot, conv):
    hit = await answer_a_hit(anna, bot, conv, AGREED | {"price": 3400})
    await anna.deal("disputed")
    await anna("done", "BOT")
    await bot.say(conv, "CONFIRM", confirmation(hit, await bot.hears("DONE")))
    assert json.loads((await anna.deal())["untrusted_text"]["terms"])["price"] == 3345


async def test_differences_are_signed_only_on_request_and_the_evidence_says_so(anna, bot, conv, tmp_path):
    terms = AGREED | {"price": 3400}
    await answer_a_hit(anna, bot, conv, terms)
    await anna.deal("disputed")
    reply = await anna("confirm", "BOT", "--accept-differences")
    assert "TERMS THAT DIFFER" in reply["message"] and reply["deal"]["untrusted_text"]["terms"] == canonical(terms)
    await anna("export", reply["deal"]["tid"], "-o", tmp_path / "deal.odw")
    assert "NOT THOSE OF THE HIT" in (await anna.run("verify", tmp_path / "deal.odw")).out


async def test_manual_confirmation_waits_for_each_person(home, relay):
    anna, gold = [await home.init(code, relay.url, "--manual-confirm") for code in ("ANNA", "GOLD")]
    conv = await anna.call(gold)
    await gold.quote(anna)
    assert (await anna("mine", "GOLD", "--qty", 5, "--max", 3346))["deal"]["status"] == "agreed"
    await gold.deal("agreed")
    assert (await anna("confirm", "GOLD", exit=1))["code"] == "wrong_state"
    await gold("done", "ANNA")
    await anna("checking", "GOLD")
    assert (await anna("confirm", "GOLD"))["deal"]["tid"] == (await gold.deal())["tid"]
    assert [kind(f) for f in await relay.transcript(conv, anna.key)][3:] == ["MINE", "DONE", "CHECKING", "CONFIRM"]


async def test_a_hit_that_is_never_confirmed_exports_and_verifies_as_such(anna, bot, conv, tmp_path):
    await anna("quote", "BOT", "/3345", "--qty", 5, "--firm", "1m")
    await bot.say(conv, "MINE", {"quote_seq": 3})
    await bot.hears("DONE")
    for status in ("agreed", "unconfirmed"):
        deal = await anna.deal(status)
        await anna("export", deal["deal_id"], "-o", tmp_path / "hit.odw")
        verdict = await anna("verify", tmp_path / "hit.odw")
        assert verdict["message"].startswith("VALID HIT, NOT CONFIRMED") and not verdict["confirmed"]
        assert (verdict["proof"]["buyer"]["code"], verdict["proof"]["ended"]) == ("BOT", status == "unconfirmed")
        if status == "agreed":
            await bot.say(conv, "END")
    assert (await anna.status())["unconfirmed"] == [deal]


async def test_a_done_that_is_too_long_to_confirm_is_answered_with_our_own(anna, bot, conv):
    await bot.quote(conv)
    await anna.hears("quote")
    buying = anna.begin("mine", "BOT", "--qty", 5, "--max", 3346)
    await bot.hears("MINE")
    text = canonical(bot.envelope(conv, "DONE", {"terms": TERMS}))
    padded = text.replace('"price"', " " * (4000 - len(text)) + '"price"')
    assert (await bot.submit(bot.key.wrap(padded)))["op"] == "frame"
    await buying
    await anna("checking", "BOT")
    assert "DONE" in [kind(frame) for frame in await bot.drain("frame") if frame["pk"] == anna.pk]
