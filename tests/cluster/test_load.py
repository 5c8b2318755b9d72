"""Dealing under load while things fail at random. ODW_CHAOS_S and ODW_OUTAGE_S make the runs longer."""

import asyncio
import os
import random
import time

import pytest
from client import eventually
from client.cluster import SEED, Cluster, Load

CHAOS_S = float(os.environ.get("ODW_CHAOS_S") or 10)
OUTAGE_S = float(os.environ.get("ODW_OUTAGE_S") or 1)


async def handsets_deal(anna, gold, conv):
    await gold.quote(anna)
    bought = (await anna("mine", conv, "--qty", 5, "--max", 3346))["deal"]
    assert (bought["status"], bought["tid"]) == ("confirmed", (await gold.deal())["tid"])


async def test_three_nodes_lose_nothing_while_they_and_postgresql_are_killed(postgres, tmp_path, home):
    rng, done = random.Random(SEED), []
    async with Cluster(tmp_path, postgres.create().url, "--rate-limit", "0") as cluster:
        nodes = await cluster.grow(3)
        anna, gold = await home.init("ANNA", nodes[0].url), await home.init("GOLD", nodes[1].url)
        conv = await anna.call(gold)
        async with Load(nodes) as load:
            end, victims = time.monotonic() + CHAOS_S, []
            while victims or time.monotonic() < end:
                victims = victims or rng.sample([*nodes, postgres.stop, postgres.kill], 5)
                await load.deals_go_on(rng.randint(3, 20))
                done.append(victim := victims.pop())
                if victim in nodes:
                    victim.kill()
                    await asyncio.sleep(rng.random() / 2)
                    await victim.start()
                else:
                    await asyncio.to_thread(victim)
                    await asyncio.to_thread(postgres.start)
            await load.deals_go_on()
        await cluster.whole()
        for profile in anna, gold:
            await profile.status()
        await handsets_deal(anna, gold, conv)
        await load.audit(home)
        print(f"seed {SEED}, {len(done)} failures: {dict(load.counts)}")
        assert load.counts["no_such_quote"], "no hit ever lost its race"


@pytest.mark.parametrize("how", ["stopped", "frozen"])
async def test_dealing_goes_on_without_the_record_which_then_catches_up(database, postgres, tmp_path, home, how):
    async with Cluster(tmp_path, database.url, "--rate-limit", "0", record=postgres.create().url) as cluster:
        nodes = await cluster.grow(2)
        anna, gold = await home.init("ANNA", nodes[0].url), await home.init("GOLD", nodes[1].url)
        await gold.status()
        async with Load(nodes) as load:
            await load.deals_go_on(30)
            await asyncio.to_thread(postgres.stop if how == "stopped" else postgres.pause)
            end, before = time.monotonic() + OUTAGE_S, await nodes[1].gauge("unshipped_frames")
            await handsets_deal(anna, gold, await anna.call(gold))
            await load.deals_go_on()
            while time.monotonic() < end:
                await load.deals_go_on()
            peak = await eventually(lambda: nodes[1].gauge("unshipped_frames"), lambda count: count > before)
            await asyncio.to_thread(postgres.start if how == "stopped" else postgres.resume)
            await load.deals_go_on()
        await cluster.whole()
        for node in nodes:
            await node.shipped()
        await load.audit(home)
        print(f"{how}, {peak} unshipped at most: {dict(load.counts)}")
        assert not load.counts["lost"] + load.counts["unavailable"]
