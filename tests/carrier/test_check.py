"""Online backups, and what `odw relay check` finds."""

import asyncio
import json

import pytest
from client import Relay, deal


@pytest.mark.both_databases
@pytest.mark.relay_flags("--rate-limit", "0")
async def test_a_backup_under_load_is_sound_and_holds_all_that_came_before_it(relay, carrier, home):
    pairs, is_done = [await relay.pair() for _ in range(3)], asyncio.Event()

    async def load(taker, maker, conv):
        while not is_done.is_set():
            await deal(taker, maker, conv)
            await taker.drain(), await maker.drain()

    async with asyncio.TaskGroup() as group:
        for pair in pairs:
            group.create_task(load(*pair))
        while not (await relay.read("/pub/tape"))["rows"]:
            await deal(*await relay.pair())
        acknowledged = sum([(await taker.sync(conv))["seq"] for taker, _, conv in pairs])
        backup = await carrier.back_up()
        await carrier("check")
        is_done.set()
    found = (await home.run("--json", "relay", "check", "--data", backup)).reply
    assert found["faults"] == 0 and found["frames"] >= acknowledged, found
    assert all(path.stat().st_mode & 0o077 == 0 for path in (backup, backup / "relay.key"))
    assert "not empty" in await carrier.refuses("backup", backup)
    assert not list(backup.parent.glob("*.part-*"))


async def test_a_key_that_is_kept_apart_stays_out_of_the_backup(home, tmp_path):
    async with Relay(tmp_path, stores=("--key", str(tmp_path / "vault.key"))) as relay:
        assert (await home.run("relay", "backup", tmp_path / "backup", *relay.storage)).code == 0
    assert not list((tmp_path / "backup").glob("*.key"))
    restore = ("relay", "restore", tmp_path / "backup", "--data", tmp_path / "new")
    assert "relay.key" in (await home.run(*restore)).err
    assert (await home.run(*restore, *relay.stores)).code == 0


@pytest.mark.parametrize("command", [["check"], ["backup", "copy"]])
async def test_a_mistyped_folder_is_not_taken_for_an_empty_relay(home, tmp_path, command):
    name, *folders = command
    run = await home.run("relay", name, *(tmp_path / folder for folder in folders), "--data", tmp_path / "typo")
    assert run.code > 0 and "typo" in run.err and not list(tmp_path.iterdir())


@pytest.mark.both_databases
async def test_check_finds_each_kind_of_damage(relay, carrier):
    taker, maker, conv = await relay.pair()
    await deal(taker, maker, conv)
    await relay.shipped()
    frames = await relay.transcript(conv, taker.key)
    relay.kill()
    assert await carrier("check") == {"frames": 6, "conversations": 1, "documents": 2, "faults": 0, "examples": []}

    def swap(store, table, column, old, new):
        return [
            (store, f"UPDATE {table} SET {column} = replace({column}, '{a}', '{b}')")
            for a, b in ((old, new), (new, old))
        ]

    def edit(old, new):
        return swap("record", "cdp_msg", "message", old, new)

    def hide(seq):
        back = f"INSERT INTO cdp_msg VALUES ('{conv}', {seq}, '{json.dumps(frames[seq - 1])}')"
        return [("record", f"DELETE FROM cdp_msg WHERE seq = {seq}"), ("record", back)]

    # Only the record is to hold the frames, as it does once the relay has trimmed its log.
    carrier.sql("journal", "DELETE FROM log")
    missed = []
    for said, (damage, repair) in [
        (f"frame 3 of {conv}: its signature", edit("3344.5", "1111.5")),
        (f"frame 3 of {conv}: its chain", edit(frames[2]["chain"], "a" * 64)),
        (f"frame 4 of {conv}: its receipt", edit(frames[3]["receipt"], "b" * 128)),
        (f"frame 4 of {conv}: it cannot be read", edit(frames[3]["sig"], "no signature")),
        (f"frame 4 of {conv}: the frame before it is missing", hide(3)),
        (f"frame 2 of {conv}: the frame before it is missing", hide(1)),
        (f"frame 6 of {conv}: the journal gave it", hide(6)),
        ("document 1", swap("journal", "document", "document", f"D{taker.pk[:10]}", "STOLEN")),
        ("document 2", swap("record", "registry", "document", f"D{maker.pk[:10]}", "STOLEN")),
    ]:
        carrier.sql(*damage)
        run = await carrier.run("check")
        if run.code == 0 or said not in run.out:
            missed.append((said, run.out))
        carrier.sql(*repair)
    await carrier("check")
    assert missed == []


async def test_check_says_that_a_file_is_cut_short(relay, carrier, home):
    await deal(*await relay.pair())
    await relay.shipped()
    record = await carrier.back_up() / "record.db"
    record.write_bytes(record.read_bytes()[: record.stat().st_size // 2])
    run = await home.run("relay", "check", "--data", record.parent)
    assert run.code > 0 and "record.db" in run.err
