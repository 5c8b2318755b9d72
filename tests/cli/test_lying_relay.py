"""A relay that lies is caught: dealing stops, the proof is kept, and only the dealer starts it again."""

import json

import pytest
from client import Key, firm, kind

BUY = ("mine", "BOT", "--qty", 5, "--max", 3346, "--wait", 0)


def without(message, name):
    return {key: value for key, value in message.items() if key != name}


async def assert_caught(anna, bot, conv, words):
    assert words in (await anna.hears("fault"))["message"]
    await anna.kill()
    for args in (BUY, ("quote", "BOT", "1/2", "--qty", 5, "--indic"), ("call", "BOT", "XAU-USD")):
        assert (await anna(*args, exit=1))["code"] == "relay_fault"
    path = anna.folder / f"fault-{conv}.json"
    proof = json.loads(path.read_text())
    assert words in proof["fault"] and proof["held"] and proof["offered"]
    await anna("line", "trust")
    fresh = (await anna("call", "BOT", "XAU-USD", "--wait", 0))["line"]["conv"]
    await bot.say(fresh, "PICKUP")
    await anna.hears("pickup")
    assert (await anna("quote", "BOT", "1/2", "--qty", 5, "--indic"))["line"]["conv"] == fresh
    assert json.loads(path.read_text()) == proof


def forged_receipt(frame):
    return frame | {"receipt": Key().sign("odw-receipt1|{conv}|{seq}|{chain}|{rts}".format_map(frame))}


@pytest.mark.parametrize(
    ("verb", "lie", "words"),
    [
        pytest.param("QUOTE", lambda f: f | {"body": f["body"].replace("3345.0", "3045.0")}, "signature", id="price"),
        pytest.param("QUOTE", lambda f: f | {"chain": "0" * 64}, "chain value", id="chain"),
        pytest.param("OFF", forged_receipt, "receipt is not signed", id="wrong receipt"),
        pytest.param("OFF", lambda f: without(f, "receipt"), "receipt is missing", id="missing receipt"),
        pytest.param("OFF", lambda f: f | {"rts": f["rts"] + 1}, "receipt is not signed", id="time"),
    ],
)
async def test_a_changed_frame_is_caught(proxy, anna, bot, conv, verb, lie, words):
    proxy.swap("down", verb, lambda frame: [lie(frame)])
    await bot.say(conv, verb, firm() if verb == "QUOTE" else {})
    await assert_caught(anna, bot, conv, words)


async def test_a_gap_that_the_relay_will_not_fill_is_caught(proxy, anna, bot, conv):
    proxy.down = lambda message: [] if kind(message) == "CHAT" else [message]
    await bot.say(conv, "CHAT", {"text": "withheld"})
    await bot.quote(conv)
    await assert_caught(anna, bot, conv, "frame 3 is missing")


async def test_a_fork_is_caught(proxy, anna, bot, conv):
    first = await bot.say(conv, "QUOTE", firm())
    await anna.hears("quote")
    await proxy.inject(first | bot.frame(conv, "QUOTE", firm(offer=3000)))
    await assert_caught(anna, bot, conv, "forked")


async def test_a_rollback_is_caught(proxy, anna, bot, conv):
    _, old = await bot.resume(conv)
    await bot.quote(conv)
    await anna.hears("quote")
    proxy.swap("down", "welcome", lambda welcome: [welcome | {"convs": [without(old, "resumed")]}])
    await proxy.cut()
    await assert_caught(anna, bot, conv, "now ends at frame 2")


async def test_a_fault_pulls_our_quotes(proxy, anna, bot, conv):
    await anna("quote", "BOT", "1/2", "--qty", 5, "--firm", "10m")
    proxy.swap("down", "CHAT", lambda frame: [frame | {"chain": "0" * 64}])
    await bot.say(conv, "CHAT", {"text": "hello"})
    assert (await bot.hears("OFF"))["pk"] == anna.pk


async def test_another_relay_key_gets_no_hello(proxy, anna):
    other, hello = Key().pk, proxy.hold("up", "hello")
    proxy.down = lambda message: [message | {"relay_pk": other}]
    status = (await anna("status"))["status"]
    assert not status["connected"] and "not the pinned" in status["link_error"] and hello.message is None


@pytest.mark.parametrize("lie", ["another desk", "another key", "another desk's own claim"])
async def test_a_false_directory_entry_rings_nobody(relay, proxy, anna, bot, conv, lie):
    thief = await relay.desk("THIEF")
    (row,) = (await relay.read("/pub/directory?code=THIEF"))["rows"]
    false = {
        "another desk": row,
        "another key": {"pk": thief.pk},
        "another desk's own claim": row | {"code": "BOT", "desk": thief.key.document("desk1", code="BOT")},
    }[lie]
    proxy.http = lambda path, answer: answer | {"rows": [answer["rows"][0] | false]} if "code=" in path else answer
    assert (await anna("call", "BOT", "XAU-USD", exit=1))["code"] == "relay_fault"
    assert await thief.drain("frame") == []


async def reject_then_record(proxy, anna, bot, conv):
    await bot.quote(conv)
    await anna.hears("quote")
    held = proxy.hold("up", "MINE")
    buying = anna.begin(*BUY, "--id", "one")
    n = json.loads((await held.sprung())["body"])["n"]
    await proxy.inject({"op": "reject", "conv": conv, "n": n, "code": "quote_expired", "error": "too late"})
    assert (await buying).code == 4
    await held.release()
    return await anna.deal("agreed")


async def test_a_hit_that_was_rejected_and_then_recorded_is_caught(proxy, anna, bot, conv):
    await reject_then_record(proxy, anna, bot, conv)
    assert (await anna.status())["fault"] and (anna.folder / f"fault-{conv}.json").exists()


async def test_a_repeat_reports_a_hit_that_was_rejected_and_then_recorded(proxy, anna, bot, conv):
    deal = await reject_then_record(proxy, anna, bot, conv)
    assert (await anna(*BUY, "--id", "one"))["deal"]["deal_id"] == deal["deal_id"]


async def test_trust_never_turns_a_recorded_hit_into_no_deal(proxy, anna, bot, conv):
    await bot.quote(conv)
    await anna.hears("quote")
    proxy.swap("down", "MINE", lambda frame: [without(frame, "receipt")])
    await anna(*BUY, "--id", "one", exit=5)
    await bot.hears("MINE")
    await anna("line", "trust")
    again = await anna.begin(*BUY, "--id", "one")
    assert again.code in (0, 5), again.reply["message"]
