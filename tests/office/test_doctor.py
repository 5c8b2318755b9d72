"""`odw doctor`, with each thing broken in turn."""

import json

import pytest
from client import Key, eventually
from client.market import task_deal


async def troubles(profile):
    """The checks that are not ok."""
    run = await profile.run("--json", "doctor")
    found = {c["name"]: f"{c['health']}: {c['message']}" for c in run.rows[0]["checks"] if c["health"] != "ok"}
    assert run.code == any(text.startswith("fail") for text in found.values()), run
    return found


async def only(profile, name):
    found = await troubles(profile)
    assert list(found) == [name]
    return found[name]


async def test_a_healthy_desk(anna):
    run = await anna.run("doctor")
    assert [row.split()[:2] for row in run.out.splitlines()] == [
        ["ok", name] for name in ("keys", "relay", "clock", "link", "rpc")
    ]


async def test_keys(anna):
    await anna.status()
    anna.folder.chmod(0o755)
    assert "chmod 700" in await only(anna, "keys")
    anna.folder.chmod(0o700)
    (anna.folder / "key.json").write_text("{")
    assert "key.json" in await only(anna, "keys")
    (anna.folder / "key.json").unlink()
    assert "key.json" in await only(anna, "keys")


async def test_a_locked_key(home, relay):
    anna = await home.init("ANNA", relay.url, env={"ODW_PASSPHRASE": "right"})
    anna.env = {}
    assert "odw line start" in await only(anna, "link")
    anna.env = {"ODW_PASSPHRASE": "wrong"}
    assert (await troubles(anna))["keys"].startswith("fail")


@pytest.mark.parametrize(("seconds", "health"), [(60, "warn"), (-3600, "fail")])
async def test_clock(proxy, anna, seconds, health):
    await anna.status()
    proxy.http = lambda path, answer: answer | {"now": answer["now"] + seconds * 1000} if path == "/status" else answer
    found = await only(anna, "clock")
    assert found.startswith(health) and "NTP" in found


async def test_relay_and_link(relay, proxy, anna):
    await anna.status()
    proxy.http = lambda path, answer: answer | {"relay_pk": Key().pk} if path == "/status" else answer
    assert "not the pinned" in await only(anna, "relay")
    relay.kill()
    await anna.status(lambda status: not status["connected"])
    found = await troubles(anna)
    assert found["relay"].startswith("fail") and found["link"].startswith("fail")


async def test_a_suspended_desk(home, relay, anna):
    await anna.status()
    assert (await home.run("relay", "suspend", "ANNA", "--data", relay.data, "--ground", "sanctions")).code == 0
    await eventually(lambda: anna("who", "ANNA"), lambda reply: reply["dealers"][0]["barred"])
    assert "suspended" in await only(anna, "link")


async def test_rpc_and_oracle(chain, anna):
    provider = await chain.provider()
    anna = await chain.equip(anna, rpc=provider.url)
    assert "odw deploy TaskDeal" in await only(anna, "rpc")
    await task_deal(chain)
    assert await troubles(anna) == {}
    await chain.give_gas(anna.address, 0)
    assert "no coin for gas" in await only(anna, "rpc")
    await chain.give_gas(anna.address)

    chain.hermes.key = "another"
    assert (await only(anna, "oracle")).startswith("fail")
    await chain.rpc("anvil_setCode", chain.oracle.address, "0x")
    assert "holds no contract" in await only(anna, "oracle")

    provider.answers["eth_chainId"] = {"result": "0x1"}
    assert (await troubles(anna))["rpc"].startswith("fail")
    provider.is_down = True
    found = await troubles(anna)
    assert found["rpc"].startswith("fail") and provider.SECRET not in json.dumps(found)
