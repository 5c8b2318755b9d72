"""Today's binary opens what each earlier one stored, and refuses what a later one might."""

import json
import sqlite3
from contextlib import closing

import pytest
from client import Key, Profile, Relay, eventually, sha256
from client.carrier import Carrier
from client.encoding import check_signatures
from client.market import Market
from eth_account import Account
from formats.conftest import PASSPHRASE, SAMPLES, copy, edit

EVER = ("--from", "2020-01-01", "--to", "2199-12-31")


def samples_with(name):
    return pytest.mark.parametrize(
        "sample", sorted(path.parent.name for path in SAMPLES.glob(f"*/{name}")), indirect=True
    )


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement, values).fetchall()


def assert_holds(found, wanted):
    """A later version may add members, at any depth."""
    if isinstance(wanted, dict):
        for name, value in wanted.items():
            assert_holds(found[name], value)
    elif isinstance(wanted, list):
        for row, old in zip(found, wanted, strict=True):
            assert_holds(row, old)
    else:
        assert found == wanted


async def assert_serves(relay, home, sample, expected):
    anna, ada = (Key.read(sample / "home" / name / "key.json") for name in ("anna", "anna.agents/ada/default"))
    assert relay.pk == expected["relay_pk"]
    for name in ("directory", "tape", "axes"):
        assert_holds((await relay.read(f"/pub/{name}", anna))["rows"], expected[name])
    published = (await relay.read("/pub/revocations"))["rows"]
    assert_holds([row for row in published if row["v"] != "restore1"], expected["revocations"])
    for deal in expected["deals"]["anna"]:
        frames = await relay.transcript(deal["conv"], ada if "agent" in deal else anna)
        assert frames[deal["hit_seq"] - 1]["chain"] == deal["transcript_hash"]
    # The line that was left open has been idle for too long to deal on, but its frames remain.
    said = [json.loads(frame["body"]) for frame in await relay.transcript(expected["open_line"], anna)]
    assert [body["type"] for body in said] == ["CALL", "PICKUP", "CHAT"] and "still here" in said[2]["body"].values()
    carrier = Carrier(relay, home)
    assert_holds((await carrier("usage", *EVER))["usage"], expected["usage"]["usage"])
    assert (await carrier("check"))["frames"] == sum(desk["messages"] for desk in expected["usage"]["usage"])


async def buy(taker, maker, conv):
    await maker("quote", conv, "3344.5/3345.5", "--qty", 3, "--firm", "10m")
    tid = (await taker("mine", conv, "--qty", 3, "--max", 3346, "--wait", 10))["deal"]["tid"]
    await maker.hears("deal", lambda event: (event["deal"]["tid"], event["deal"]["status"]) == (tid, "confirmed"))
    return tid


def test_the_samples_hold_no_paths_and_no_leftovers():
    for file in (path for path in SAMPLES.rglob("*") if path.is_file()):
        assert not file.name.endswith(("-wal", "-shm", ".log", "lock")), file
        assert not any(path in file.read_bytes() for path in (b"/tmp/", b"/home/", b"/root/")), file


def test_a_sample_is_of_the_version_that_names_it(sample, request):
    version = int(request.node.callspec.params["sample"].removeprefix("version-"))
    for name in ("relay/journal.db", "relay/record.db", "home/anna/ledger.db"):
        assert sql(sample / name, "PRAGMA user_version") == [(version,)]


async def test_a_relay_serves_what_it_held(relay, home, sample, expected):
    await assert_serves(relay, home, sample, expected)
    await relay.restart()
    await assert_serves(relay, home, sample, expected)


async def test_profiles_keep_their_deals_and_deal_again(profiles, relay, home, sample, expected):
    anna, gold, ada = profiles
    for profile in profiles:
        await profile.status()
        if (sample / "home" / profile.folder.name / "ledger.db").exists() or profile is ada:
            assert_holds(await profile.deals(), expected["deals"][profile.folder.name])
    agents = {agent["handle"]: (agent["halted"], agent["revoked"]) for agent in (await anna("agent", "list"))["agents"]}
    assert agents == {"ada": (True, False), "bob": (False, True)}

    tids = [await buy(anna, gold, await anna.call(gold, *flags)) for flags in ((), ("--sealed",))]

    conv = await ada.call(gold)
    assert (await ada("quote", conv, "3344.5/3345.5", "--qty", 1, "--firm", "10s", exit=3))["code"] == "halted"
    await anna("halt", "ada", "--lift")

    async def is_free():
        return not (await ada.run("quote", conv, "3344.5/3345.5", "--qty", 1, "--firm", "10s")).code

    await eventually(is_free)
    await ada("off", conv)
    tids.append(await buy(ada, gold, conv))

    await relay.shipped()
    assert [row["tid"] for row in (await relay.read("/pub/tape"))["rows"]] == [*expected["tids"].values(), *tids]
    await Carrier(relay, home)("check")
    for name in ("clear", "sealed"):
        file = sample / f"{name}-again.odw"
        await anna("export", expected["tids"][name], "--disclose", "-o", file)
        assert (await anna("verify", file, "--relay-key", relay.pk))["proof"]["tid"] == expected["tids"][name]


@pytest.mark.parametrize(("name", "qty"), [("clear", "5"), ("sealed", "7")])
async def test_an_exported_deal_verifies(sample, expected, home, name, qty):
    file = sample / f"{name}.odw"
    reply = (await home.run("--json", "verify", file, "--relay-key", expected["relay_pk"])).reply
    proof = reply["proof"]
    assert reply["valid"] and reply["confirmed"]
    assert (proof["tid"], proof["qty"], proof["price"]) == (expected["tids"][name], qty, "3345.5")
    assert (proof["buyer"]["pk"], proof["seller"]["pk"]) == (expected["keys"]["anna"], expected["keys"]["gold"])
    edit(file, version=99)
    run = await home.run("verify", file)
    assert run.code and "99" in run.out + run.err, run


async def test_a_wallet_opens(profiles, sample, expected):
    file = sample / "home/gold/wallet.json"
    (address,) = (row["evm_link"]["evm_addr"] for row in expected["directory"] if row["evm_link"])
    assert (await profiles[1]("wallet", "link"))["address"] == address
    assert Account.from_key(Account.decrypt(file.read_text(), PASSPHRASE["ODW_PASSPHRASE"])).address == address


def test_a_recovery_key_is_the_one_that_its_desk_named(sample, expected):
    assert Key.read(sample / "recovery.key").pk == expected["directory"][0]["desk"]["recovery_pk"]


@samples_with("gold.backup")
async def test_a_key_backup_restores(relay, home, sample, expected):
    gold = Profile(home, "GOLD")
    gold.env = PASSPHRASE
    await gold("key", "restore", sample / "gold.backup")
    edit(gold.folder / "profile.json", relay=relay.url)
    for name in ("key.json", "wallet.json"):
        assert (gold.folder / name).read_bytes() == (sample / "home/gold" / name).read_bytes()

    async def has_its_deals():
        return {deal["tid"] for deal in await gold.deals()} == set(expected["tids"].values())

    await eventually(has_its_deals)


@samples_with("relay-backup")
async def test_a_relay_backup_restores(home, sample, expected, tmp_path):
    restored = Relay(tmp_path)
    await Carrier(restored, home)("restore", sample / "relay-backup")
    for row in expected["directory"]:
        row["halted"] = row["handle"] is not None
    async with restored:
        await assert_serves(restored, home, sample, expected)


@samples_with("market")
async def test_a_market_keeps_its_listings_and_a_task_store_its_token(sample, relay, home, chain):
    tokens, later = sample / "market/market.db", 2**52
    sql(tokens, "UPDATE token SET expires_at = ?", later)
    issued = sql(tokens, "SELECT * FROM token")
    async with Market(sample, chain) as market:
        hirer = Profile(home, "HIRER")
        copy(sample / "hirer", hirer.folder)
        file, store = hirer.folder / "profile.json", hirer.folder / "tasks.db"
        old = json.loads(file.read_text())
        here = old["chain"] | {"rpc": chain.url, "hermes": chain.hermes.origin}
        edit(file, relay=relay.url, relay_pk=relay.pk, chain=here, market=market.url)
        renew = "UPDATE note SET name = replace(name, ?, ?), value = json_set(value, '$.expires_at', ?)"
        sql(store, renew + " WHERE kind = 'session'", old["market"], market.url, later)
        for query, name in (("render French in English", "Translator"), ("precious metals", "Analyst")):
            reply = await hirer("market", "search-traders", query)
            assert reply["results"][0]["untrusted_text"]["name"] == name
        assert sql(tokens, "SELECT * FROM token") == issued, "it logged in again"
        await hirer("market", "recover-token")
        assert sql(store, "SELECT content FROM file") == [(b"gold is up\n",)]

        await hirer.kill()
        sql(store, "PRAGMA user_version = 99")
        assert "newer" in (await hirer("market", "search-traders", "gold", exit=1))["message"]
        await market.kill()
        sql(tokens, "PRAGMA user_version = 99")
        with pytest.raises(RuntimeError, match="newer"):
            await market.start()


@pytest.mark.parametrize("file", sorted(SAMPLES.glob("*/fault-*.json")), ids=lambda file: file.parent.name)
def test_a_proof_of_fault_reads(file):
    """No command reads one: it is for a third party."""
    proof = json.loads(file.read_text())
    held, offered = proof["held"][-1], proof["offered"]
    check_signatures(proof["relay_pk"], held | {"op": "frame"})
    assert offered["seq"] == held["seq"] + 1 and offered["chain"] != sha256(held["chain"] + offered["sig"])


def make_newer(path):
    if path.suffix == ".db":
        sql(path, "PRAGMA user_version = 99")
    else:
        edit(path, version=99)


@pytest.mark.parametrize("name", ["journal.db", "relay.key"])
def test_newer_relay_data_is_refused(sample, name):
    make_newer(sample / "relay" / name)
    assert "newer" in Relay(sample).refuses_to_start()


async def test_a_newer_record_is_an_outage_and_is_left_alone(sample, home):
    record = sample / "relay/record.db"
    make_newer(record)
    async with Relay(sample) as relay:

        async def says_so():
            return "newer" in relay.log.read_text()

        await eventually(says_so)
        assert "newer" in await Carrier(relay, home).refuses("check")
    assert sql(record, "PRAGMA user_version") == [(99,)]


@pytest.mark.parametrize("name", ["ledger.db", "profile.json", "key.json"])
async def test_a_newer_profile_is_refused(profiles, name):
    anna = profiles[0]
    make_newer(anna.folder / name)
    assert "newer" in (await anna("status", exit=1))["message"]


async def test_checking_copying_and_restoring_leave_a_store_as_it_is(sample, home, tmp_path):
    def stores():
        return {file: file.read_bytes() for file in sample.rglob("*.db")}

    before, data = stores(), sample / "relay"
    assert (await home.run("relay", "check", "--data", data)).code == 0
    assert (await home.run("relay", "backup", tmp_path / "backup", "--data", data)).code == 0
    assert (await home.run("relay", "restore", data, "--data", tmp_path / "restored")).code == 0
    assert stores() == before
