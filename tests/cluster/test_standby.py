"""A primary and its standby, by PostgreSQL's own streaming replication."""

import asyncio

import pytest
from client import Relay, eventually
from client.carrier import Carrier, readiness
from client.cluster import Cluster, Load
from client.postgres import Postgres


@pytest.fixture
def journal(postgres):
    return postgres.create()


@pytest.fixture
def standby(postgres, journal):
    with Postgres(standby_of=postgres) as server:
        yield server


async def fall_behind(primary, standby):
    """The standby takes all that the primary has so far, and nothing later."""
    ((written,),) = primary.admin.rows("SELECT pg_current_wal_lsn()")

    async def rows(sql):
        return standby.admin.rows(sql)

    await eventually(lambda: rows(f"SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{written}'"))
    standby.admin.run("ALTER SYSTEM SET primary_conninfo = ''; SELECT pg_reload_conf()")
    await eventually(lambda: rows("SELECT 1 WHERE NOT EXISTS (SELECT FROM pg_stat_wal_receiver)"))


async def test_nodes_follow_a_failover_and_lose_nothing(postgres, journal, standby, tmp_path, home):
    postgres.wait_for_standbys()
    async with Cluster(tmp_path, journal.at(standby.address, postgres.address), "--rate-limit", "0") as cluster:
        async with Load(await cluster.grow(3)) as load:
            await load.deals_go_on(30)
            await asyncio.to_thread(postgres.kill)
            await asyncio.to_thread(standby.promote)
            await load.deals_go_on(30)
        await cluster.whole()
        await load.audit(home)


async def test_a_standby_that_is_behind_is_never_backed_up(postgres, journal, standby, tmp_path, home):
    async with Relay(tmp_path, stores=("--journal", journal.url)) as relay:
        await fall_behind(postgres, standby)
        await relay.pair()
        run = await home.run(
            "relay", "backup", tmp_path / "old", "--data", relay.data, "--journal", journal.at(standby.address)
        )
        assert run.code > 0 and "it is a standby" in run.err, run
        relay.stores = ("--journal", journal.at(standby.address, postgres.address))
        journal.run(f"ALTER DATABASE {journal.name} SET default_transaction_read_only = on")
        checked = await home.run("--json", "relay", "check", "--data", await Carrier(relay, home).back_up())
        assert checked.reply["frames"] == 2


async def test_a_promoted_standby_that_lacks_frames_gives_no_receipt_twice(postgres, journal, standby, tmp_path, home):
    async with Relay(tmp_path, stores=("--journal", journal.at(postgres.address, standby.address))) as relay:
        taker, maker, conv = await relay.pair()
        await fall_behind(postgres, standby)
        lost = taker.frame(conv, "CHECKING", {})
        assert (await taker.submit(lost))["seq"] == 3
        postgres.kill()
        await taker.closed()
        standby.promote()

        async def log():
            return relay.log.read_text()

        await eventually(log, lambda text: "gone back in time" in text)
        await readiness(relay, 503)
        relay.kill()
        assert "odw relay restore" in relay.refuses_to_start()
        assert (await Carrier(relay, home).restore())["closed"] == 1
        assert (await taker.submit(lost))["op"] == "reject"
        assert len(await relay.transcript(conv, maker.key)) == 2
