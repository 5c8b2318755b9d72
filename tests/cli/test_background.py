"""The background handset: calls, events, clients and relay time."""

import asyncio
import json

import pytest
from client import PATIENCE_S, canonical, firm, new_conv


async def test_a_call_to_an_offline_callee_rings_on_connect(anna, bot):
    conv = await bot.ring(anna.key)
    (line,) = (await anna("status"))["status"]["lines"]
    assert (line["conv"], line["with"], line["incoming"]) == (conv, "BOT", True)
    assert "odw pickup BOT" in (await anna.run("status")).out


async def test_a_call_that_came_and_went_is_listed_as_missed(anna, bot):
    await bot.say(await bot.ring(anna.key), "END")
    assert "Missed call from BOT about XAU-USD" in (await anna.run("status")).out


async def test_commands_that_race_to_start_the_handset_share_one(anna):
    runs = await asyncio.gather(*(anna.begin("status") for _ in range(5)))
    assert [run.code for run in runs] == [0] * 5


async def test_two_readers_both_see_every_event_across_a_dropped_socket(home, proxy, anna, bot, conv):
    readers = [await home.spawn("--as", "anna", "--json", "tail", "--since", 2) for _ in range(2)]
    for number in range(20):
        await bot.say(conv, "CHAT", {"text": str(number)})
        if number == 10:
            await proxy.cut()
    for reader in readers:
        events = [json.loads(await asyncio.wait_for(reader.stdout.readline(), PATIENCE_S)) for _ in range(20)]
        assert [event["untrusted_text"]["text"] for event in events] == [str(number) for number in range(20)]


async def test_a_socket_clients_quote_dies_with_it_and_the_command_lines_does_not(relay, anna, bot, conv):
    other = await relay.desk("OTHER")
    await other.ring(anna.key)
    await anna.hears("ring", lambda event: not event["ours"])
    kept = (await anna("pickup", "OTHER"))["line"]["conv"]
    await anna("quote", "OTHER", "1/2", "--qty", 5, "--firm", "10m")
    async with anna.socket() as rpc:
        await rpc("quote", line="BOT", bid=1, offer=2, qty=5, ttl_s=600)
    await bot.hears("OFF")
    await bot.refused("no_such_quote", conv, "MINE", {"quote_seq": 3})
    await other.say(kept, "MINE", {"quote_seq": 3})


async def test_quotes_die_with_the_handset(anna, bot, conv):
    await anna("quote", "BOT", "1/2", "--qty", 5, "--firm", "10m")
    await anna.kill()
    await bot.next("sync", conv=conv, quotes=[])
    assert (await anna.status())["lines"][0]["our_quote"] is None


async def test_a_dead_clients_unsent_quote_is_not_left_live_after_a_restart(proxy, anna, bot, conv):
    lost = proxy.swap("up", "QUOTE", lambda _: [])
    async with anna.socket() as rpc:
        rpc.send("quote", line="BOT", bid=1, offer=2, qty=5, ttl_s=600)
        await lost.sprung()
        await anna.kill()
    await anna("checking", "BOT")
    assert (await bot.sync(conv))["quotes"] == []


@pytest.mark.parametrize("shift_s", [299, -280])  # Delay on the way counts against a clock that is behind.
async def test_a_quote_lasts_its_time_on_the_relays_clock(proxy, anna, bot, conv, shift_s):
    await anna.kill()
    proxy.clock_shift_ms = shift_s * 1000
    await anna("quote", "BOT", "1/2", "--qty", 5, "--firm", "5s")
    frame = await bot.hears("QUOTE")
    envelope = json.loads(frame["body"])
    assert envelope["body"]["valid_until"] - envelope["ts"] == 5000
    assert envelope["ts"] - frame["rts"] == pytest.approx(shift_s * 1000, abs=20_000)
    assert "off relay time" in (await anna.run("status")).out


async def test_nothing_that_a_counterparty_may_send_stops_the_handset_or_blames_the_relay(anna, bot, conv):
    for number in ("1e308", "1e-400", "-0.0", "9" * 300, "1e99999999999999999999", "1e37", "0." + "0" * 36 + "1"):
        text = canonical(bot.envelope(conv, "QUOTE", firm(bid="N", offer="N", qty="N"))).replace('"N"', number)
        await bot.submit(bot.key.wrap(text))
        await anna("mine", "BOT", "--qty", 5, "--max", 1, "--wait", 0, exit=4)
        assert (await anna.run("status")).code == 0
    for until in (0, 2**53, 2**63, 2**64 - 1):
        await bot.submit(bot.frame(conv, "QUOTE", firm(valid_until=until)))
        assert (await anna.run("status")).code == 0
    await bot.submit(bot.frame(conv, "QUOTE", firm(product=json.loads('{"a":' * 29 + "1" + "}" * 29))))
    await bot.submit(bot.frame(conv, "HALT", {"scope": "all"}))
    await bot.submit(bot.frame(conv, "CHECKING", {}, n=2**64 - 1))
    for odd in ({"instrument": ""}, {"product": {"qty": 1}}, {"sealed": True, "x25519_pk": bot.key.x25519_pk}):
        await bot.submit(bot.frame(new_conv(), "CALL", {"callee": anna.pk, "instrument": "X"} | odd))
    await anna("checking", conv)
    await anna.kill()
    assert (await anna.status())["fault"] is None
    assert (await anna.run("tail", "--once", "--since", 0)).code == 0
