"""Kills, a record that is down, a journal that cannot be written, and starts that would fork the notary."""

import json
import sqlite3
from contextlib import closing, contextmanager

import pytest
from client import PATIENCE_S, TERMS, Key, Relay, confirmation, deal, firm
from client.record import recorded


@contextmanager
def write_locked(path):
    with closing(sqlite3.connect(path, isolation_level=None, timeout=PATIENCE_S)) as database:
        database.execute("BEGIN EXCLUSIVE")
        yield


async def assert_record_is_complete(relay, line, conv, deals):
    await relay.shipped()
    messages = recorded(relay, f"SELECT message FROM cdp_msg WHERE conv = '{conv}' ORDER BY seq")
    assert [json.loads(message) for (message,) in messages] == await relay.transcript(conv, line.key)
    rows = recorded(relay, f"SELECT tid, status FROM confirm_record WHERE conv = '{conv}' ORDER BY hit_seq")
    assert rows == [(tid, "confirmed" if tid else "agreed, unconfirmed") for tid in deals]
    sync = await line.sync(conv)
    assert ([row["tid"] for row in sync["deals"]], sync["unshipped"]) == (deals, 0)


async def test_a_kill_after_each_step_of_a_deal_loses_nothing_and_never_deals_twice(relay):
    taker, maker = await relay.desk(), await relay.desk()
    conv, relay_pk, acknowledged = "0123456789abcdef", relay.pk, []

    async def step(line, verb, body, state):
        frame = line.frame(conv, verb, body)
        acknowledged.append(await line.submit(frame))
        await relay.restart(taker, maker)
        frames, sync = await line.resume(conv)
        assert (relay.pk, frames, sync["state"]) == (relay_pk, acknowledged, state)
        await line.refused_frame("conv_exists" if verb == "CALL" else "stale_n", frame)
        return acknowledged[-1]

    await step(taker, "CALL", {"callee": maker.pk, "instrument": "XAU-USD"}, "RINGING")
    await step(maker, "PICKUP", {}, "OPEN")
    await step(taker, "CHAT", {"text": "5 gold?"}, "OPEN")
    dead = await step(maker, "QUOTE", firm(), "OPEN")
    await taker.refused("no_such_quote", conv, "MINE", {"quote_seq": dead["seq"]})
    acknowledged.append(await maker.say(conv, "QUOTE", firm()))
    hit = await step(taker, "MINE", {"quote_seq": acknowledged[-1]["seq"]}, "AGREED")
    confirm = confirmation(hit, await step(maker, "DONE", {"terms": TERMS}, "AGREED"))
    await maker.refused("wrong_state", conv, "DONE", {"terms": TERMS})
    await step(taker, "CONFIRM", confirm, "OPEN")
    await taker.refused("wrong_state", conv, "CONFIRM", confirm)
    await step(maker, "END", {}, "CLOSED")
    await assert_record_is_complete(relay, taker, conv, [confirm["tid"]])


@pytest.mark.relay_flags("--rate-limit", "0")
async def test_a_kill_in_a_burst_keeps_all_that_anyone_heard(relay):
    taker, maker, conv = await relay.pair()
    burst = [maker.frame(conv, "QUOTE", firm()) for _ in range(400)]
    for frame in burst[:300]:
        await maker.ws.send_json(frame)
    heard = [await taker.next("frame", seq=20)]
    for frame in burst[300:]:
        await maker.ws.send_json(frame)
    relay.kill()
    for line in (taker, maker):
        await line.closed()
        heard += [message for message in line.unread if message["op"] == "frame"]
    await relay.restart(taker, maker)
    rows = await relay.transcript(conv, taker.key)
    assert all(rows[message["seq"] - 1] == message for message in heard)
    await taker.refused("no_such_quote", conv, "MINE", {"quote_seq": len(rows)})
    for frame in burst:
        await maker.ws.send_json(frame)
    assert [m["code"] for m in await maker.drain("reject")] == ["stale_n"] * (len(rows) - 2)
    assert [row["sig"] for row in (await relay.transcript(conv, taker.key))[2:]] == [frame["sig"] for frame in burst]
    await assert_record_is_complete(relay, taker, conv, [])


async def test_n_stays_stale_after_its_frames_have_left_the_journal(relay):
    taker, maker, conv = await relay.pair()
    frame = maker.frame(conv, "QUOTE", firm())
    await maker.submit(frame)
    for _ in range(2):
        await relay.shipped()
        await relay.restart(taker, maker)
        await maker.refused_frame("stale_n", frame)
    await assert_record_is_complete(relay, taker, conv, [await deal(taker, maker, conv)])


async def test_sigterm_closes_the_sockets_and_loses_nothing(relay):
    taker, maker, conv = await relay.pair()
    deals = [await deal(taker, maker, conv)]
    relay.process.terminate()
    await taker.closed()
    relay.process.wait(PATIENCE_S)
    await relay.start()
    await assert_record_is_complete(relay, taker, conv, deals)


async def test_a_line_closed_in_agreed_is_recorded_as_agreed_unconfirmed(relay):
    taker, maker, conv = await relay.pair()
    first = await deal(taker, maker, conv)
    await taker.say(conv, "MINE", await maker.quote(conv))
    await maker.say(conv, "END")
    assert [row["status"] for row in (await taker.sync(conv))["deals"]] == ["confirmed", "agreed, unconfirmed"]
    await relay.restart()
    await assert_record_is_complete(relay, taker, conv, [first, None])


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.sqlite_only
async def test_dealing_goes_on_while_the_record_is_locked_and_it_catches_up(relay, killed):
    taker, maker, conv = await relay.pair()
    await relay.shipped()
    with write_locked(relay.data / "record.db"):
        deals = [await deal(taker, maker, conv)]
        assert (await relay.read(f"/status?conv={conv}"))["unshipped"] == 4
        if killed:
            await relay.restart(taker, maker)
        deals.append(await deal(maker, taker, conv))
        frames, sync = await taker.resume(conv, 2)
        assert ([frame["seq"] for frame in frames], sync["unshipped"] >= 8) == (list(range(3, 11)), True)
        assert (await relay.read("/status"))["unshipped"] >= 8
        assert [row["tid"] for row in (await taker.sync(conv))["deals"]] == deals
        newcomer = await relay.desk()
        await deal(newcomer, maker, await newcomer.talk_to(maker))
    await assert_record_is_complete(relay, taker, conv, deals)


@pytest.mark.parametrize("killed", [False, True])
async def test_a_relay_starts_and_deals_with_a_directory_in_the_records_place(tmp_path, killed):
    relay = Relay(tmp_path)
    (relay.data / "record.db").mkdir(parents=True)
    async with relay:
        taker, maker, conv = await relay.pair()
        deals = [await deal(taker, maker, conv)]
        if killed:
            await relay.restart(taker, maker)
        frames, sync = await taker.resume(conv)
        assert (len(frames), sync["unshipped"]) == (6, 6)
        assert await relay.transcript(conv, taker.key) == frames
        (relay.data / "record.db").rmdir()
        await assert_record_is_complete(relay, taker, conv, deals)


async def test_a_party_reads_its_unshipped_deals_while_the_record_cannot_be_opened(tmp_path):
    relay = Relay(tmp_path)
    (relay.data / "record.db").mkdir(parents=True)
    async with relay:
        taker, maker, conv = await relay.pair()
        tid = await deal(taker, maker, conv)
        sync = await taker.sync(conv)
        assert ([row["tid"] for row in sync["deals"]], sync["unshipped"]) == ([tid], 6)


@pytest.mark.sqlite_only
async def test_a_journal_that_cannot_be_written_refuses_loses_nothing_and_recovers(relay):
    taker, maker, conv = await relay.pair()
    hit = await taker.say(conv, "MINE", await maker.quote(conv))
    await relay.shipped()
    await taker.drain()
    frame, desk = maker.frame(conv, "DONE", {"terms": TERMS}), Key().document("desk1", code="LATE")
    with write_locked(relay.data / "journal.db"):
        refusal = await maker.refused_frame("unavailable", frame)
        assert (refusal["conv"], refusal["n"]) == (conv, 3)
        for status, answer in (await relay.post("/send", frame, maker.key), await relay.post("/reg/desk", desk)):
            assert (status, answer["code"]) == (503, "unavailable")
    assert await taker.drain("frame") == []
    done = await maker.submit(frame)
    assert done.get("seq") == 5, done
    await relay.register(desk)
    await taker.say(conv, "CONFIRM", confirmation(hit, done))
    await relay.restart()
    await assert_record_is_complete(relay, taker, conv, [confirmation(hit, done)["tid"]])


@pytest.mark.sqlite_only
async def test_a_quote_dies_if_the_journal_refused_its_off(relay):
    taker, maker, conv = await relay.pair()
    quote = await maker.quote(conv)
    with write_locked(relay.data / "journal.db"):
        await maker.refused("unavailable", conv, "OFF")
    await taker.refused("no_such_quote", conv, "MINE", quote)


async def test_a_second_relay_on_the_same_folder_is_refused(relay):
    taker, maker, conv = await relay.pair()
    assert str(relay.data) in relay.refuses_to_start()
    await deal(taker, maker, conv)


async def test_a_named_key_is_created_and_no_other_opens_the_journal(relay, tmp_path):
    other_key, missing = tmp_path / "other.key", tmp_path / "missing.key"
    async with Relay(tmp_path / "other", "--key", str(other_key)) as other:
        assert other_key.is_file() and other.pk != relay.pk
    relay_pk = relay.pk
    relay.kill()
    for key in (other_key, missing):
        assert str(key) in relay.refuses_to_start("--key", str(key))
    await relay.start()
    assert relay.pk == relay_pk


@pytest.mark.sqlite_only
async def test_a_missing_journal_is_refused(relay):
    await relay.pair()
    await relay.shipped()
    relay.kill()
    for file in relay.data.glob("journal.db*"):
        file.unlink()
    for _ in range(2):  # The first refusal must not leave an empty journal behind.
        assert "journal.db" in relay.refuses_to_start()
