"""Moving a carrier from SQLite to PostgreSQL."""

import pytest
from client import Key, Relay, deal
from client.keys import axe


@pytest.mark.relay_flags("--per-message", "0.01")
@pytest.mark.parametrize("steps", [["--journal"], ["--record"], ["--record", "--journal"]], ids=" ".join)
async def test_a_move_changes_nothing_that_a_client_sees(relay, carrier, home, database, steps):
    taker, maker, conv = await relay.pair()
    await relay.register((agent := Key()).document("agent1", mandate=taker.key.mandate(agent, nonce="ended")))
    await relay.register(taker.key.document("revoke1", mandate_nonce="ended"))
    await relay.register(axe(maker.key))
    await taker.say(conv, "CHAT", {"text": "naïve \u0000 \\ ' ?1 $1 🙂"})

    async def seen():
        await relay.shipped()
        feeds = [await relay.read(f"/pub/{feed}") for feed in ("tape", "axes", "mandates", "revocations", "directory")]
        inbox = await relay.read("/pub/inbox", maker.key)
        return relay.pk, feeds, inbox, await relay.transcript(conv, taker.key), await carrier("usage")

    for flag in steps:
        await deal(taker, maker, conv)
        before, old = await seen(), relay.stores
        move = ("relay", "move", "--data", relay.data, flag, database.url)
        assert (await home.run(*move)).code > 0, "a running relay was moved"
        relay.kill()
        assert "odw relay move" in relay.refuses_to_start(*([] if flag in old else [flag, database.url]))
        assert (await home.run(*move)).out.startswith("Moved")
        assert "already moved" in (await home.run(*move)).out
        assert "was moved" in relay.refuses_to_start()
        relay.stores = (flag, database.url)
        await relay.restart(taker, maker)
        assert await seen() == before
    await deal(taker, maker, conv)
    await relay.shipped()
    assert len((await relay.read("/pub/tape"))["rows"]) == len(steps) + 1
    await carrier("check")


async def test_a_move_that_was_cut_short_is_not_served_and_is_finished_by_repeating_it(relay, home, database):
    taker, maker, conv = await relay.pair()
    await deal(taker, maker, conv)
    relay.kill()
    move = ("relay", "move", "--data", relay.data, "--journal", database.url)
    assert (await home.run(*move)).code == 0
    for file in relay.data.glob("*.moved"):
        file.rename(file.with_suffix(""))
    assert "odw relay move" in relay.refuses_to_start()
    assert (await home.run(*move)).code == 0
    relay.stores = move[-2:]
    await relay.restart(taker, maker)
    await deal(taker, maker, conv)
    assert len(await relay.transcript(conv, taker.key)) == 10


async def test_a_move_onto_another_carrier_is_refused_and_spoils_neither(relay, home, database, tmp_path):
    taker, maker, conv = await relay.pair()
    async with Relay(tmp_path / "other", stores=("--journal", database.url)) as other:
        relay.kill()
        run = await home.run("relay", "move", "--data", relay.data, *other.stores)
        assert run.code > 0 and "already holds" in run.err
        await relay.restart(taker, maker)
        await deal(taker, maker, conv)
        await deal(*await other.pair())
        await other.shipped()
        assert len((await other.read("/pub/tape"))["rows"]) == 1
