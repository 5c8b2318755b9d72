"""A restore from an old backup, or from the record alone, never forks the notary."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from client import Key, Profile, Relay, canonical, deal, firm, new_conv, now, verify
from client.agent import GRANT, Agent, AgentHome, flags, hired
from client.carrier import eventually

pytestmark = pytest.mark.parametrize("stores", ["sqlite", "postgres"], indirect=True)


async def rows(relay, path, key=None):
    return (await relay.read(path, key))["rows"]


async def listing(relay, line):
    (row,) = await rows(relay, f"/pub/directory?pk={line.pk}")
    return row


async def recovered(profile):
    with closing(sqlite3.connect(profile.folder / "ledger.db")) as ledger:
        return ledger.execute("SELECT value FROM fact WHERE name = 'recovered'").fetchone()


def halt(operator, agent, halted, **fields):
    return operator.key.document("halt1", agent_pk=agent.pk, halted=halted, **operator.restore | fields)


async def test_no_seq_is_given_twice_and_the_restore_is_published(relay, carrier):
    taker, maker, old = await relay.pair()
    await deal(taker, maker, old)
    quote = await maker.quote(old)
    backup = await carrier.back_up()
    await deal(taker, maker, old)
    lost = await taker.talk_to(maker)
    await deal(taker, maker, lost)
    given = await relay.transcript(old, taker.key) + await relay.transcript(lost, taker.key)
    await relay.shipped()
    calls, tape = await rows(relay, "/pub/inbox", maker.key), await rows(relay, "/pub/tape")
    relay_pk = relay.pk
    carrier.lose()
    restored = await carrier.restore(backup)

    assert relay.pk == relay_pk
    assert (await relay.read("/status"))["restored_at"] == restored["at"]
    (notice,) = await rows(relay, "/pub/revocations")
    assert (taker.welcome["restored"], taker.welcome["convs"]) == (canonical(notice), [])
    verify(relay_pk, notice["sig"], canonical({"v": "restore1", "relay_pk": relay_pk, "ts": restored["at"]}))

    for frame in given:
        sender = taker if frame["pk"] == taker.pk else maker
        await sender.refused_frame("clock_skew", {field: frame[field] for field in ("pk", "sig", "body")})
    for conv, code in ((old, "closed"), (lost, "unknown_conv")):
        await taker.refused(code, conv, "MINE", quote)
        await maker.refused(code, conv, "QUOTE", firm())
        await maker.refused(code, conv, "END")
    await taker.refused("conv_exists", old, "CALL", {"callee": maker.pk, "instrument": "XAU-USD"})
    assert await relay.transcript(old, taker.key) == given[:7]
    sync = await taker.sync(old)
    assert (sync["state"], sync["seq"], sync["chain"], sync["rts"]) == ("CLOSED", 7, given[6]["chain"], given[6]["rts"])

    new = await taker.talk_to(maker)
    tid = await deal(taker, maker, new)
    await relay.shipped()
    assert [row["conv"] for row in await rows(relay, f"/pub/inbox?after={calls[-1]['cursor']}", maker.key)] == [new]
    assert [row["tid"] for row in await rows(relay, f"/pub/tape?after={tape[-1]['cursor']}")] == [tid]
    assert (await rows(relay, "/pub/tape"))[-1]["cursor"] < 2**53
    assert (await carrier("check"))["frames"] == 13
    assert restored["closed"] == 1


@pytest.mark.parametrize("lead_ms", [5_000, 299_000])
async def test_a_call_or_a_lift_that_was_dated_ahead_is_not_taken_again(relay, carrier, lead_ms):
    taker, maker = await relay.desk(), await relay.desk()
    agent = await relay.agent(taker)
    backup = await carrier.back_up()
    dated = now() + lead_ms
    call = taker.frame(new_conv(), "CALL", {"callee": maker.pk, "instrument": "XAU-USD"}, ts=dated)
    lift = halt(taker, agent, False, ts=dated)
    assert (await taker.submit(call))["seq"] == 1
    await relay.register(lift)
    carrier.lose()
    await carrier.restore(backup)
    if lead_ms < 10_000:
        await asyncio.sleep((dated - now()) / 1000)
    await taker.refused_frame("clock_skew", call)
    stale = {"callee": maker.pk, "instrument": "XAU-USD", "restored_at": 1}
    assert "restored_at" in (await taker.refused("clock_skew", new_conv(), "CALL", stale))["error"]
    await relay.register(lift, refused="clock_skew")
    await relay.register(halt(taker, agent, True, ts=dated))
    await taker.say(await taker.talk_to(maker), "CHAT", {"text": "other frames may be dated ahead"}, ts=dated)


async def test_a_receipt_bars_the_id_of_a_lost_conversation_for_good(relay, carrier):
    taker, maker, kept = await relay.pair()
    backup = await carrier.back_up()
    lost = await taker.talk_to(maker)
    calls = [(await relay.transcript(conv, taker.key))[0] for conv in (kept, lost)]
    status, refusal = await relay.post("/reg/receipts", calls)
    assert (status, refusal["code"]) == (409, "wrong_state")
    carrier.lose()
    await carrier.restore(backup)

    free = new_conv()
    for shown, code in (([calls[1] | {"conv": free}], "bad_signature"), ([{"conv": free}], "malformed")):
        assert (await relay.post("/reg/receipts", shown))[1]["code"] == code
    bare = {field: calls[1][field] for field in ("conv", "seq", "chain", "rts", "receipt")}
    assert "200" in (await relay.post("/reg/receipts", [bare] * 201))[1]["error"]
    assert await relay.post("/reg/receipts", calls) == (200, {"lost": 1})
    await relay.restart(taker, maker)
    call = {"callee": maker.pk, "instrument": "XAU-USD"}
    await taker.refused("conv_exists", lost, "CALL", call)
    await taker.say(free, "CALL", call | taker.restore)


async def test_a_handset_bars_the_ids_of_its_lost_lines_though_they_had_closed(relay, carrier, home):
    gold, taker = await home.init("GOLD", relay.url), await relay.desk()
    backup = await carrier.back_up()
    lost = [await taker.ring(gold.key) for _ in range(2)]
    await taker.say(lost[0], "END")
    await gold.hears("missed")
    await gold("line", "stop")
    carrier.lose()
    await carrier.restore(backup)
    await gold.status()
    await eventually(lambda: recovered(gold))
    for conv in lost:
        await taker.refused("conv_exists", conv, "CALL", {"callee": gold.key.pk, "instrument": "XAU-USD"})


async def test_a_second_restore_does_not_free_the_ids_that_the_first_lost(relay, carrier, home):
    gold, taker = await home.init("GOLD", relay.url), await relay.desk()
    backup = await carrier.back_up()
    lost = await taker.ring(gold.key)
    await gold.hears("ring")
    carrier.lose()
    await carrier.restore(backup)
    first = await eventually(lambda: recovered(gold))
    for _ in range(200):
        await taker.say(last := await taker.ring(gold.key), "END")
    await gold.hears("missed", lambda event: event["conv"] == last)
    await relay.shipped()
    carrier.lose("journal")
    await carrier.restore()
    await eventually(lambda: recovered(gold), lambda at: at != first)
    await taker.refused("conv_exists", lost, "CALL", {"callee": gold.key.pk, "instrument": "XAU-USD"} | taker.restore)


async def test_a_used_key_with_empty_stores_is_published_as_a_restore(relay, carrier):
    taker, maker, conv = await relay.pair()
    call = (await relay.transcript(conv, taker.key))[0]
    (cursor,) = (row["cursor"] for row in await rows(relay, "/pub/inbox", maker.key))
    await deal(taker, maker, conv)
    await relay.shipped()
    (printed,) = await rows(relay, "/pub/tape")
    assert "restored_at" not in await relay.read("/status")
    carrier.lose("journal", "record")
    await relay.restart(taker, maker)
    for desk in (taker, maker):
        await relay.register(desk.key.document("desk1", code="D" + desk.pk[:10]))
    (notice,) = await rows(relay, "/pub/revocations")
    assert (notice["v"], taker.welcome["restored"]) == ("restore1", canonical(notice))
    await taker.refused_frame("clock_skew", {field: call[field] for field in ("pk", "sig", "body")})
    new = await taker.talk_to(maker)
    assert [row["conv"] for row in await rows(relay, f"/pub/inbox?after={cursor}", maker.key)] == [new]
    tid = await deal(taker, maker, new)
    await relay.shipped()
    assert [row["tid"] for row in await rows(relay, f"/pub/tape?after={printed['cursor']}")] == [tid]
    await relay.restart(taker, maker)
    assert await rows(relay, "/pub/revocations") == [notice]
    await relay.shipped()
    await carrier("check")


async def test_agents_stay_halted_until_a_fresh_lift(relay, carrier):
    operator, maker = await relay.desk(), await relay.desk()
    agent = await relay.agent(operator)
    backup = await carrier.back_up()
    old_lift = halt(operator, agent, False)
    for document in (old_lift, halt(operator, agent, True)):
        await relay.register(document)
    carrier.lose()
    assert (await carrier.restore(backup))["halted"] == 1
    await relay.register(old_lift, refused="clock_skew")
    await relay.restart(agent, maker)
    conv = await agent.talk_to(maker)
    await agent.refused("halted", conv, "QUOTE", firm())
    await relay.register(halt(operator, agent, False))
    await deal(maker, agent, conv)


async def test_an_agent_that_the_backup_never_knew_does_not_escape_its_halt(relay, carrier):
    operator, maker, key = await relay.desk(), await relay.desk(), Key()
    backup = await carrier.back_up()
    mandate = operator.key.mandate(key)
    await relay.register(key.document("agent1", mandate=mandate))
    await relay.register(halt(operator, key, True))
    carrier.lose()
    await carrier.restore(backup)
    await relay.register(halt(operator, await relay.agent(operator), False))
    agent = await relay.line(key)
    await agent.refused("halted", conv := await agent.talk_to(maker, mandate=mandate), "QUOTE", firm())
    await relay.register(halt(operator, key, False))
    await agent.quote(conv)


@pytest.mark.parametrize("has_backup", [True, False], ids=["old-backup", "record-alone"])
async def test_a_record_that_survives_brings_back_all_that_it_holds(relay, carrier, home, has_backup):
    taker, maker, old = await relay.pair()
    barred = await relay.desk("BARRED")
    revoked = await relay.agent(taker, nonce="first")
    backup = [await carrier.back_up()] if has_backup else []
    late = await relay.agent(await relay.desk("LATE"))
    new = await maker.talk_to(taker)
    for conv in (old, new):
        await deal(taker, maker, conv)
    await maker.quote(new)
    await relay.register(taker.key.document("revoke1", mandate_nonce="first"))
    assert (await home.run("relay", "suspend", "BARRED", "--data", relay.data, "--ground", "sanctions")).code == 0
    await maker.say(old, "CHAT", {"text": "shipped after the documents"})
    await relay.shipped()

    async def history():
        transcripts = [await relay.transcript(conv, taker.key) for conv in (old, new)]
        feeds = [await rows(relay, f"/pub/{feed}") for feed in ("tape", "mandates", "revocations")]
        return transcripts, feeds[:2], feeds[2][:2], await carrier("usage")

    before = await history()
    carrier.lose("journal")
    assert "restore" in relay.refuses_to_start()
    await carrier.restore(*backup)
    assert await history() == before
    assert (await listing(relay, revoked))["revoked"] and (await listing(relay, late))["halted"]
    await barred.refused("suspended", new_conv(), "CALL", {"callee": maker.pk, "instrument": "XAU-USD"})
    for conv in (old, new):
        await maker.refused("closed", conv, "QUOTE", firm())
        await maker.refused("conv_exists", conv, "CALL", {"callee": taker.pk, "instrument": "XAU-USD"})
    await deal(taker, maker, await taker.talk_to(maker))
    await relay.shipped()
    await carrier("check")


async def test_a_second_restore_keeps_the_first_in_public(relay, carrier):
    taker, maker, _ = await relay.pair()
    backup, times = await carrier.back_up(), []
    for _ in range(2):
        carrier.lose("journal")
        times.append((await carrier.restore(backup))["at"])
        await deal(taker, maker, await taker.talk_to(maker))
        await relay.shipped()
    await carrier("check")
    assert [notice["ts"] for notice in await rows(relay, "/pub/revocations")] == times


async def test_a_restore_overwrites_nothing(relay, carrier, home, tmp_path):
    taker, maker, conv = await relay.pair()
    backup = await carrier.back_up()
    await carrier.refuses("restore")
    if relay.stores:
        run = await home.run("relay", "restore", "--data", tmp_path / "b", "--key", backup / "relay.key", *relay.stores)
        assert run.code > 0 and "stop them" in run.err
    relay.kill()
    assert "already holds" in await carrier.refuses("restore", backup)
    await relay.restart(taker, maker)
    await deal(taker, maker, conv)


async def test_a_restore_that_was_refused_for_its_key_can_be_repeated(relay, carrier, tmp_path):
    await relay.pair()
    backup = await carrier.back_up()
    carrier.lose()
    stranger = tmp_path / "other" / "relay" / "relay.key"
    (tmp_path / "other").mkdir()
    async with Relay(tmp_path / "other"):
        pass
    assert "key" in await carrier.refuses("restore", backup, "--key", stranger)
    await carrier.restore(backup)


async def test_handsets_carry_on_and_keep_their_deals(relay, carrier, home, tmp_path):
    anna, gold = await home.init("ANNA", relay.url), await home.init("GOLD", relay.url)

    async def buy(taker, conv):
        await gold("quote", conv, "3344.5/3345.5", "--qty", 5, "--firm", "10m")
        await taker.hears("quote", lambda event: event["conv"] == conv)
        return (await taker("mine", conv, "--qty", 5, "--max", 3346))["deal"]["tid"]

    old = await anna.call(gold)
    backup = await carrier.back_up()
    lost = await anna.call(gold)
    tids = [await buy(anna, old), await buy(anna, lost)]
    for _ in tids:
        await gold.deal()
    carrier.lose()
    await carrier.restore(backup)
    for profile in (anna, gold):
        assert {(await profile.hears("closed"))["conv"] for _ in range(2)} == {old, lost}
        await profile.kill()
        assert not (await profile.status()).get("fault")
    tids.append(await buy(anna, await anna.call(gold)))
    await gold.deal()
    await anna("export", tids[1], "-o", tmp_path / "lost.odw")
    assert (await home.run("verify", tmp_path / "lost.odw", "--relay-key", relay.pk)).code == 0
    assert {row["tid"]: row["status"] for row in await anna.deals()} == dict.fromkeys(tids, "confirmed")
    assert {row["tid"] for row in await gold.deals()} == set(tids)
    assert not list(home.path.glob("*/fault-*"))


async def test_a_desk_that_the_backup_never_knew_takes_its_code_again(relay, carrier, home):
    gold = await home.init("GOLD", relay.url)
    backup = await carrier.back_up()
    late = await home.init("LATE", relay.url)
    await late.call(gold)
    carrier.lose()
    await carrier.restore(backup)
    for profile in (late, gold):
        await profile.hears("closed")
    await eventually(lambda: rows(relay, "/pub/directory?code=LATE"))
    await late.call(gold)


async def test_a_desk_and_its_agent_post_again_what_the_backup_lacks(relay, carrier, home, tmp_path):
    gold = await home.init("GOLD", relay.url)
    grant = flags(**GRANT)
    await gold("agent", "new", "fired", *grant)
    backup = await carrier.back_up()
    await gold("wallet", "new")
    await gold("agent", "revoke", "fired")
    late = await gold("agent", "new", "late", *grant, "--on-disconnect", "off", "--home", tmp_path / "late")

    async def directory():
        listed = await rows(relay, "/pub/directory?prefix=gold")
        return [(row["handle"], row["revoked"], row["evm_link"], row["posture"]["on_disconnect"]) for row in listed]

    async with AgentHome(tmp_path / "late") as agents_home:
        agent = Agent(agents_home, late)
        await agent.status()
        before = await directory()
        assert [(handle, revoked) for handle, revoked, *_ in before] == [
            (None, False),
            ("fired", True),
            ("late", False),
        ]
        carrier.lose()
        await carrier.restore(backup)
        for profile in (gold, agent):
            await eventually(lambda profile=profile: recovered(profile))
        assert await directory() == before


async def test_a_wallet_link_is_posted_again_though_the_handset_never_read_it_back(relay, carrier, home):
    gold = await home.init("GOLD", relay.url)
    backup = await carrier.back_up()
    await gold("line", "stop")
    await gold("wallet", "new")
    link = (await listing(relay, gold.key))["evm_link"]
    carrier.lose()
    await carrier.restore(backup)
    await gold.status()
    await eventually(lambda: recovered(gold))
    assert link and (await listing(relay, gold.key))["evm_link"] == link


@pytest.mark.parametrize("kept", [False, True], ids=["both-lost", "first-kept"])
async def test_no_replaced_wallet_link_comes_back_by_a_replay_or_an_old_key_backup(
    relay, carrier, home, tmp_path, kept
):
    gold, copy = await home.init("GOLD", relay.url), Profile(home, "COPY")
    backup = await carrier.back_up()
    gold.env = copy.env = {"ODW_PASSPHRASE": "correct horse"}
    await gold("wallet", "new")
    old = (await listing(relay, gold.key))["evm_link"]
    backup = await carrier.back_up("later") if kept else backup
    await gold("key", "backup", tmp_path / "keys")
    (gold.folder / "wallet.json").unlink()
    await gold("wallet", "new")
    new = (await listing(relay, gold.key))["evm_link"]
    await gold.status()
    carrier.lose()
    await carrier.restore(backup)
    await eventually(lambda: recovered(gold))
    await relay.register(old, refused="stale_document")
    await gold("line", "stop")
    await copy("key", "restore", tmp_path / "keys")
    await copy.status()
    await eventually(lambda: recovered(copy))
    assert (await listing(relay, gold.key))["evm_link"] == new != old


async def test_more_revocations_than_an_address_may_post_at_once_are_all_posted_again(relay, carrier, home):
    anna = await home.init("ANNA", relay.url)
    await anna("agent", "new", "ada", *flags(**GRANT))
    backup = await carrier.back_up()
    for _ in range(3):
        await anna("agent", "renew", "ada")
    await anna("agent", "revoke", "ada")
    carrier.lose()
    relay.flags = ("--edge-limit", "3")
    await carrier.restore(backup)
    await eventually(lambda: recovered(anna))
    nonces = [row["mandate_nonce"] for row in await rows(relay, "/pub/revocations") if row["v"] == "revoke1"]
    assert len(nonces) == len(set(nonces)) == 4


async def test_a_revoked_mandate_stays_revoked_though_it_was_renewed(relay, carrier, home):
    anna = await home.init("ANNA", relay.url)
    ada = await anna("agent", "new", "ada", *flags(**GRANT))
    backup = await carrier.back_up()
    await anna("agent", "revoke", "ada")
    await anna("agent", "renew", "ada", "--per-deal", "1k")
    carrier.lose()
    await carrier.restore(backup)
    await eventually(lambda: recovered(anna))
    assert (await rows(relay, f"/pub/directory?pk={ada['pk']}"))[0]["revoked"]


async def test_an_old_key_backup_revokes_no_later_mandate(relay, carrier, home, tmp_path):
    anna = await home.init("ANNA", relay.url)
    backup = await carrier.back_up()
    carrier.lose()
    await carrier.restore(backup)
    async with hired(anna, "ada") as ada:
        await ada.status()
        await anna("agent", "revoke", "ada")
        copy = Profile(home, "COPY")
        anna.env = copy.env = {"ODW_PASSPHRASE": "correct horse"}
        await anna("key", "backup", tmp_path / "keys")
        await anna("agent", "renew", "ada")
        await eventually(lambda: listing(relay, ada), lambda row: not row["revoked"])
        await anna("line", "stop")
        await copy("key", "restore", tmp_path / "keys")
        await copy.status()
        await eventually(lambda: recovered(copy))
        assert not (await listing(relay, ada))["revoked"]


async def test_a_mandate_that_an_old_key_backup_revoked_stays_revoked(relay, carrier, home, tmp_path):
    anna, copy = await home.init("ANNA", relay.url), Profile(home, "COPY")
    async with hired(anna, "ada") as ada:
        await ada.status()
        first = (await listing(relay, ada))["mandate"]
        anna.env = copy.env = {"ODW_PASSPHRASE": "correct horse"}
        await anna("key", "backup", tmp_path / "keys")
        await anna("agent", "renew", "ada")
        await eventually(lambda: listing(relay, ada), lambda row: row["mandate"] != first)
        backup = await carrier.back_up()
        await anna("line", "stop")
        await copy("key", "restore", tmp_path / "keys")
        await copy("agent", "revoke", "ada")
        carrier.lose()
        await carrier.restore(backup)
        await eventually(lambda: recovered(copy))
        assert (await listing(relay, ada))["revoked"]
