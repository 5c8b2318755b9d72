"""Deals on sealed lines, and what the carrier and the public learn of them."""

import base64
import json

import pytest
from client import Relay, body, eventually, unseal
from client.agent import hired
from client.chain import Chain, collar
from client.sealed import SealedEnd, buy
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305


@pytest.mark.parametrize("role", ["caller", "callee"])
async def test_the_python_client_takes_and_makes_with_a_handset(anna, bot, feed, role):
    end = await (SealedEnd.called_by if role == "caller" else SealedEnd.calling)(anna, bot)
    bought = await end.sell(anna)
    await anna("quote", end.conv, "/3350", "--qty", 2, "--firm", "10m")
    sold = await end.buy()
    booked = [await anna.deal(), await anna.deal()]
    assert [(deal["tid"], deal["side"], deal["qty"]) for deal in booked] == [(bought, "buy", "5"), (sold, "sell", "2")]
    assert [row["tid"] for row in await feed("tape")] == [bought, sold]


async def test_what_a_sealed_call_holds_back_follows_as_sealed_chat(anna, bot):
    end = await SealedEnd.called_by(anna, bot, "--qty", 5, "--side", "buy", "--note", "psst", "--set", "vault=Zurich")
    assert set(end.their_greeting) == {"callee", "instrument", "more", "relay_pk", "sealed", "x25519_pk"}
    interest = {"qty": 5, "side": "BUY", "product": {"schema": "freeform1", "vault": "Zurich"}}
    assert (await end.hears("CHAT"))[1] == {"kind": "interest", "text": "psst", "interest": interest}


async def test_no_canary_of_a_sealed_deal_reaches_the_relay(relay, anna, gold):
    price, qty, texts = "7654.321987", "918.273645", ["canary-note", "canary-vault", "canary-chat", "canary-reason"]
    conv = await anna.call(gold, "--sealed", "--qty", qty, "--note", texts[0], "--set", f"vault={texts[1]}")
    await anna("chat", conv, texts[2])
    await buy(anna, gold, conv, price, qty)
    await anna("end", conv, "--reason", texts[3])
    await gold.hears("closed")
    await relay.shipped()
    seen = relay.log.read_bytes() + b"".join(path.read_bytes() for path in relay.data.iterdir() if path.is_file())
    for path in ["tape", "directory", "axes", "revocations", "inbox", f"cdp_msg?conv={conv}"]:
        seen += json.dumps(await relay.read(f"/pub/{path}", anna.key)).encode()
    seen += json.dumps(await relay.read(f"/status?conv={conv}", anna.key)).encode()
    async with relay.http.get(relay.url) as board:
        seen += await board.read()
    heard = (await gold.run("--json", "tail", "--once")).out
    assert conv.encode() in seen
    for canary in [price, qty, *texts]:
        assert canary in heard and canary.encode() not in seen, canary


async def test_a_deal_is_printed_only_when_both_sides_choose(anna, gold, feed):
    for caller, callee in [(["--print"], []), ([], ["--print"]), (["--print"], ["--print"])]:
        conv = (await anna("call", "GOLD", "XAU-USD", "--sealed", "--wait", 0, *caller))["line"]["conv"]
        await gold.hears("ring")
        await gold("pickup", conv, *callee)
        deal = await buy(anna, gold, conv)
    *hidden, printed = await feed("tape")
    assert [row["instrument"] for row in hidden] == ["SEALED DEAL"] * 2
    assert all(set(row) == {"cursor", "tid", "time", "instrument", "lifecycle"} for row in hidden)
    assert printed["print"] == {"tid": deal, "instrument": "XAU-USD", "qty_band": "1-10"}


@pytest.mark.parametrize(("choice", "shown"), [({}, "SEALED DEAL"), ({"print": True}, "XAU-USD")])
async def test_the_relay_drops_a_print_unless_a_greeting_that_names_it_consents(relay, bot, feed, choice, shown):
    maker = await relay.desk()
    conv = await bot.ring(maker, sealed=True, x25519_pk=bot.key.x25519_pk, print=True)
    await maker.say(conv, "PICKUP", {"x25519_pk": maker.key.x25519_pk, "relay_pk": relay.pk} | choice)
    ours, theirs = (SealedEnd(a, conv, {"x25519_pk": b.key.x25519_pk}) for a, b in [(bot, maker), (maker, bot)])
    await theirs.say("QUOTE", {})
    await ours.say("MINE", {})
    done = await theirs.say("DONE", {})
    await ours.say("CONFIRM", {}, done_seq=done["seq"], print={"instrument": "XAU-USD"})
    (row,) = await feed("tape")
    assert (row["instrument"], "print" in row) == (shown, bool(choice))


async def test_a_call_that_chose_no_print_does_not_reuse_a_line_that_prints(anna, bot):
    end = await SealedEnd.called_by(anna, bot, "--print", print=True)
    again = await anna("call", "BOT", "XAU-USD", "--sealed", "--reuse", "--wait", 0)
    assert again["line"]["conv"] != end.conv


async def test_the_tap_shows_an_agents_sealed_deal_to_its_operator(relay, anna, ada, bot):
    end = await SealedEnd.called_by(ada, bot)
    tap = await bot.hears("KEY")
    wrapping = anna.key.conversation_key(ada.key.x25519_pk, end.conv)
    assert body(tap)["to"] == anna.key.x25519_pk and end.key.hex() not in tap["body"]
    assert open_tap(wrapping, tap) == end.key.hex()
    deal, seen = await end.sell(ada), await anna.deal()
    assert (seen["tid"], seen["agent"], float(seen["price"])) == (deal, "ada", 3345)


def open_tap(key, frame):
    nonce, ct = bytes.fromhex(body(frame)["n"]), base64.b64decode(body(frame)["ct"])
    return ChaCha20Poly1305(key).decrypt(nonce, ct, f"{frame['conv']}|KEY|{frame['pk']}".encode()).decode()


async def test_a_refused_tap_is_not_sent_again_in_a_loop(proxy, ada, bot, suspend):
    conv = (await ada("call", "BOT", "XAU-USD", "--sealed", "--wait", 0))["line"]["conv"]
    await suspend("ANNA")
    passed = []
    proxy.down = lambda message: passed.append(message) or [message]
    await bot.say(conv, "PICKUP", {"x25519_pk": bot.key.x25519_pk})
    end = SealedEnd(bot, conv, body(await bot.hears("CALL")))
    for _ in range(25):
        await end.flush(ada)
    assert 1 <= sum(message.get("code") == "suspended" and message.get("conv") == conv for message in passed) < 10


async def test_only_a_disclosed_export_proves_the_deal_and_it_opens_no_other_line(relay, anna, gold, tmp_path):
    files = []
    for flags in ["--disclose"], []:
        deal = await buy(anna, gold, await anna.call(gold, "--sealed"), "7654.321987")
        files.append(tmp_path / f"{deal}.odw")
        await anna("export", deal, "-o", files[-1], *flags)
    disclosed, closed = files
    verdict = await anna("verify", disclosed, "--relay-key", relay.pk)
    assert verdict["confirmed"] and verdict["proof"]["price"] == "7654.321987"
    refusal = await anna.run("verify", closed)
    assert refusal.code == 1 and "--disclose" in refusal.out + refusal.err
    evidence, key = json.loads(closed.read_text()), json.loads(disclosed.read_text())["key"]
    assert "key" not in evidence and "7654.321987" not in closed.read_text() + refusal.out + refusal.err
    with pytest.raises(InvalidTag):
        unseal(bytes.fromhex(key), evidence["frames"][2])
    closed.write_text(json.dumps(evidence | {"key": key}))
    assert (await anna.run("verify", closed)).code == 1


async def test_a_sealed_collar_warns_then_settles_and_the_tape_follows(home, tmp_path):
    async with Chain() as chain, Relay(tmp_path, "--chain", (await chain.provider()).url) as relay:
        anna, gold = [await chain.equip(await home.init(code, relay.url)) for code in ("ANNA", "GOLD")]

        async def tape_shows(*stages):
            await eventually(lambda: relay.read("/pub/tape"), lambda tape: tape["rows"][0]["lifecycle"] in stages)

        calling = await anna.run("call", "GOLD", "XAU-USD", "--sealed", "--wait", 0, *collar())
        conv = (await gold.hears("ring"))["conv"]
        for run in calling, await gold.run("pickup", conv):
            assert "PUBLISHES ITS TERMS" in run.out, run
        deal = await buy(anna, gold, conv)
        await relay.shipped()
        await anna.progress(deal, stage="ACTIVE")
        await tape_shows("ACTIVE")
        await chain.expire(3400)
        await tape_shows("SETTLED", "CLAIMED")
        await anna.progress(deal, stage="CLAIMED")
        assert await chain.balance(anna.address) == 100_000 + 5 * (3400 - 3345)
        assert (await relay.read("/pub/tape"))["rows"][0]["instrument"] == "SEALED DEAL"
        assert [row["reputation"]["settled"] for row in (await relay.read("/pub/directory"))["rows"]] == [1, 1]


async def test_a_call_can_keep_its_instrument_from_the_relay(relay, home, tmp_path):
    anna, gold = await home.init("ANNA", relay.url), await home.init("GOLD", relay.url)
    async with hired(gold, "ada") as ada:
        await ada.limits(lambda left: left["supervised"])
        for instrument, code in ("XAG-USD", "instrument"), ("XAU-USD", None):
            conv = (await anna("call", ada.code, instrument, "--sealed", "--hide-instrument", "--wait", 0))["line"][
                "conv"
            ]
            assert "an unnamed instrument" in (await ada.hears("ring"))["message"]
            assert (await ada("pickup", conv))["line"]["instrument"] == instrument
            assert (await ada.offer(conv)).get("code") == code
        deal = (await anna("mine", conv, "--qty", 5, "--max", 3345))["deal"]
        assert (deal["status"], (await gold.deal())["instrument"]) == ("confirmed", "XAU-USD")
    assert not any("XAU" in row["body"] for row in await relay.transcript(conv, anna.key) if row["pk"] == anna.pk)
    await anna("export", deal["tid"], "--disclose", "-o", tmp_path / "deal.odw")
    proof = (await anna("verify", tmp_path / "deal.odw"))["proof"]
    assert (proof["instrument"], proof["differences"]) == ("XAU-USD", [])


async def test_an_instrument_that_comes_after_the_pickups_answer_is_not_dealt_in(relay, home):
    anna, bot = await home.init("ANNA", relay.url), await relay.desk()
    conv = await bot.ring(anna.key, sealed=True, x25519_pk=bot.key.x25519_pk, instrument=None)
    await anna.hears("ring")
    await anna("pickup", conv)
    end = SealedEnd(bot, conv, body(await bot.next("frame", conv=conv, seq=2)))
    await end.say("CHAT", {"kind": "interest", "text": "", "interest": {"instrument": "BTC-USD"}})
    await end.flush(anna)
    assert (await anna("quote", conv, "/3345", "--qty", 5, "--firm", 5, exit=1))["code"] == "bad_instrument"
