"""The relay cannot judge a sealed hit or a key, so the handset does."""

import json

import pytest
from client import Key, body, eventually, firm, now, seal, sha256
from client.sealed import SealedEnd


async def quoted(anna, end, lasts="10m"):
    await anna("quote", end.conv, "3344/3345", "--qty", 5, "--firm", lasts)
    frame, quote = await end.hears("QUOTE")
    return {"quote_seq": frame["seq"]}, quote


async def no_deal(anna, end):
    await end.flush(anna)
    assert await anna.deals() == [] and (await anna.status())["fault"] is None


@pytest.mark.parametrize("restart", [False, True])
async def test_a_replayed_hit_makes_no_deal(anna, end, restart):
    # It names a quote that is still to come, so only its nonce is wrong the second time.
    first, _ = await quoted(anna, end)
    future = first["quote_seq"] + 10
    early = await end.say("MINE", {"quote_seq": future})
    await end.flush(anna)
    if restart:
        await anna.kill()
        await anna.status()
        await end.line.hears("OFF")
    while (await end.say("CHECKING", {}))["seq"] < future - 1:
        pass
    hit, _ = await quoted(anna, end)
    assert hit == {"quote_seq": future}
    await end.line.say(end.conv, "MINE", body(early))
    await no_deal(anna, end)
    await end.say("MINE", hit)
    assert (await anna.deal("agreed"))["side"] == "sell"


async def test_a_hit_sealed_for_another_sender_verb_or_line_makes_no_deal(anna, bot, end):
    hit, _ = await quoted(anna, end)
    for context in [(end.conv, "MINE", anna.pk), (end.conv, "YOURS", bot.pk), ("0" * 16, "MINE", bot.pk)]:
        await bot.say(end.conv, "MINE", seal(end.key, *context, hit))
    await no_deal(anna, end)


async def test_a_reflected_quote_cannot_be_hit(anna, bot, end):
    await anna("quote", end.conv, "3344/3345", "--qty", 5, "--firm", "10m")
    await bot.say(end.conv, "QUOTE", body(await bot.hears("QUOTE")))
    await end.flush(anna)
    await anna("mine", end.conv, "--qty", 5, "--max", 4000, "--wait", 0, exit=4)


async def test_an_expired_hit_makes_no_deal(relay, anna, end):
    hit, quote = await quoted(anna, end, "300ms")
    await eventually(lambda: relay.read("/status"), lambda status: status["now"] > quote["valid_until"])
    await end.say("MINE", hit)
    await no_deal(anna, end)


async def test_a_hit_on_a_superseded_quote_makes_no_deal(anna, end):
    old, _ = await quoted(anna, end)
    await quoted(anna, end)
    await end.say("MINE", old)
    await no_deal(anna, end)


async def test_a_hit_after_a_halt_makes_no_deal(anna, ada, bot):
    end = await SealedEnd.called_by(ada, bot)
    hit, _ = await quoted(ada, end)
    await anna("halt", "ada")
    await bot.refused("no_such_quote", end.conv, "MINE", end.sealed("MINE", hit))
    await no_deal(ada, end)


async def test_a_quote_that_crosses_a_hit_does_not_undo_it(anna, end):
    await end.say("QUOTE", firm())
    await end.flush(anna)
    taking = anna.begin("mine", end.conv, "--qty", 5, "--max", 3345)
    await end.hears("MINE")
    await end.say("QUOTE", firm(offer=4000))
    await end.line.say(end.conv, "END")
    assert float((await taking).reply["deal"]["price"]) == 3345


async def test_the_plaintext_decides_a_confirmation_whatever_hit_it_names_in_clear(anna, end):
    hit, _ = await quoted(anna, end)
    void, good = await end.say("MINE", {"quote_seq": 1}), await end.say("MINE", hit)
    done, said = await end.hears("DONE")
    confirm = {"terms": said["terms"], "transcript_hash": good["chain"]}
    await end.say("CONFIRM", confirm, done_seq=done["seq"], hit_seq=void["seq"])
    await end.flush(anna)
    (ours,) = await anna.deals()
    assert (ours["status"], ours["tid"]) == ("confirmed", sha256(f"{end.conv}:{done['seq']}:{good['chain']}"))


@pytest.mark.parametrize("key", ["00" * 32, "01" + "00" * 31])
async def test_a_weak_key_aborts_the_call_in_either_role(anna, bot, key):
    conv = (await anna("call", "BOT", "XAU-USD", "--sealed", "--note", "secret", "--wait", 0))["line"]["conv"]
    await bot.say(conv, "PICKUP", {"x25519_pk": key})
    assert (await bot.hears("END"))["seq"] == 3
    assert "aborted" in (await anna.hears("fault"))["message"]
    conv = await bot.ring(anna.key, sealed=True, x25519_pk=key)
    await anna.hears("ring", lambda event: event["conv"] == conv)
    assert (await anna("pickup", conv, exit=1))["code"] == "bad_key"
    assert (await bot.hears("DECLINE"))["seq"] == 2


async def test_a_relay_that_records_a_pickup_with_no_key_is_caught(relay, proxy, anna, bot):
    notary = Key.read(relay.data / "relay.key")
    conv = (await anna("call", "BOT", "XAU-USD", "--sealed", "--note", "secret", "--wait", 0))["line"]["conv"]
    call, pickup = await bot.hears("CALL"), bot.frame(conv, "PICKUP", {})
    chain, rts = sha256(call["chain"] + pickup["sig"]), now()
    receipt = notary.sign(f"odw-receipt1|{conv}|2|{chain}|{rts}")
    await proxy.inject(pickup | {"op": "frame", "conv": conv, "seq": 2, "chain": chain, "rts": rts, "receipt": receipt})
    assert "not_sealed" in (await anna.hears("fault"))["message"]
    assert len(await relay.transcript(conv, bot.key)) == 1


async def test_a_call_stripped_of_its_seal_is_not_picked_up(relay, proxy, anna, bot):
    def strip(frame):
        envelope = json.loads(frame["body"])
        del envelope["body"]["sealed"], envelope["body"]["x25519_pk"]
        return [frame | {"body": json.dumps(envelope)}]

    await anna.status()
    proxy.swap("down", "CALL", strip)
    conv = await bot.ring(anna.key, sealed=True, x25519_pk=bot.key.x25519_pk)
    await anna.status(lambda status: status["fault"])
    assert (await anna.run("pickup", conv)).code != 0
    assert len(await relay.transcript(conv, bot.key)) == 1


async def test_a_nonce_that_they_use_first_cannot_void_our_requote(proxy, anna, bot, end):
    old, _ = await quoted(anna, end)
    trap = proxy.hold("up", "QUOTE")
    requoting = anna.begin("quote", end.conv, "3444/3445", "--qty", 5, "--firm", "10m")
    await bot.say(end.conv, "CHAT", body(await trap.sprung()))
    await trap.release()
    await requoting
    await end.say("MINE", old)
    await no_deal(anna, end)
