"""Stores that could give a receipt twice are not served."""

import shutil

import pytest
from client import Relay, deal, firm
from client.carrier import readiness


def put_back(relay, folder, store):
    for file in relay.data.glob(f"{store}.db*"):
        file.unlink()
    for file in folder.glob(f"{store}.db*"):
        shutil.copy(file, relay.data)


@pytest.fixture
async def gone_back(relay, tmp_path):
    """A line on a stopped relay, whose journal is a copy from before its last deal."""
    taker, maker, conv = await relay.pair()
    relay.kill()
    shutil.copytree(relay.data, tmp_path / "old", ignore=shutil.ignore_patterns("*.sock"))
    await relay.restart(taker, maker)
    await deal(taker, maker, conv)
    await relay.shipped()
    relay.kill()
    put_back(relay, tmp_path / "old", "journal")
    return taker, maker, conv


async def test_a_backup_is_not_served(relay, carrier):
    await relay.pair()
    relay.data = await carrier.back_up()
    assert "odw relay restore" in relay.refuses_to_start()


async def test_a_journal_that_went_back_is_refused_until_it_is_restored(relay, carrier, gone_back):
    taker, maker, conv = gone_back
    assert "back in time" in relay.refuses_to_start()
    await carrier.restore()
    await maker.refused("closed", conv, "QUOTE", firm())
    assert len(await relay.transcript(conv, taker.key)) == 6
    await carrier("check")


async def test_a_journal_that_went_back_stops_once_its_record_shows_that(relay, gone_back, tmp_path):
    taker, maker, conv = gone_back
    (away := tmp_path / "away").mkdir()
    for file in relay.data.glob("record.db*"):
        file.rename(away / file.name)
    (relay.data / "record.db").mkdir()
    await relay.restart(taker, maker)
    for file in away.glob("record.db-*"):
        file.rename(relay.data / file.name)
    (relay.data / "record.db").rmdir()
    (away / "record.db").rename(relay.data / "record.db")
    await readiness(relay, 503)
    await maker.refused("unavailable", conv, "QUOTE", firm())


async def test_another_relays_record_is_refused(relay, tmp_path):
    async with Relay(tmp_path / "other") as other:
        for each in (relay, other):
            await each.pair()
            await each.shipped()
    relay.kill()
    put_back(relay, other.data, "record")
    assert "record" in relay.refuses_to_start()
