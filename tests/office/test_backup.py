"""`odw key backup` and `odw key restore`."""

import shutil

import pytest
from client import Profile, eventually

LOCKED = {"ODW_PASSPHRASE": "correct hörse battery"}


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "anna.backup"


async def key(profile, action, path, env=LOCKED):
    return (await profile.home.run("--as", profile.code, "--json", "key", action, path, env=env)).reply


async def test_deals_wallet_and_agents_come_back(home, chain, anna, gold, hire, backup, tmp_path):
    anna, gold = await chain.equip(anna), await chain.equip(gold)
    ada = await hire(home=tmp_path / "ada")
    assert (await key(anna, "backup", backup))["outcome"] == "ok"
    assert backup.stat().st_mode & 0o077 == 0 and anna.key.seed.hex() not in backup.read_text()
    tid = (await anna.buy(gold))["tid"]
    await anna.progress(tid, stage="ACTIVE")
    await anna.kill()
    shutil.rmtree(anna.folder)

    assert (await key(anna, "restore", backup))["outcome"] == "ok"
    assert (await anna.status())["pk"] == anna.pk
    await anna.progress(tid, stage="ACTIVE")
    await chain.expire(3400)
    assert (await anna.progress(tid, done=True))["payout"] == "1000"
    assert [agent["pk"] for agent in (await anna("agent", "list"))["agents"]] == [ada.pk]
    await ada.limits(lambda left: left["supervised"])
    conv = await ada.call(gold)
    await anna("halt")
    await eventually(lambda: ada.offer(conv), lambda reply: reply.get("code") == "halted")


async def test_nothing_is_overwritten_and_a_bad_backup_makes_nothing(home, anna, gold, backup):
    assert (await key(anna, "backup", backup, env={}))["code"] == "passphrase" and not backup.exists()
    await key(anna, "backup", backup)
    saved, golds = backup.read_text(), (gold.folder / "key.json").read_bytes()
    assert (await key(gold, "backup", backup))["outcome"] == "error" and backup.read_text() == saved
    assert (await key(gold, "restore", backup))["code"] == "profile_exists"
    assert (gold.folder / "key.json").read_bytes() == golds

    new = Profile(home, "NEW")
    assert (await key(new, "restore", backup, env={"ODW_PASSPHRASE": "wrong"}))["code"] == "passphrase"
    backup.write_text(saved[: len(saved) // 2])
    assert "damaged" in (await key(new, "restore", backup))["message"] and not new.folder.exists()

    backup.write_bytes(("\ufeff\r\n" + "".join(f"  {line} \r\n" for line in saved.splitlines())).encode())
    assert (await key(new, "restore", backup))["outcome"] == "ok", "as mail and Windows leave it"
    assert (await new.status())["pk"] == anna.pk


async def test_agents_come_back_with_their_desk(home, anna, hire, backup, tmp_path):
    ada, far = await hire(), await hire("far", home=tmp_path / "far")
    (anna.folder.with_suffix(".agents") / "far").unlink()
    message = (await key(anna, "backup", backup))["message"]
    assert "holds agent ada" in message and "LACKS agent far" in message and far.pk != ada.pk
    assert (await key(Profile(home, "NEW"), "restore", backup))["outcome"] == "ok"
    for name in "key.json", "profile.json":
        assert (home.path / "new.agents/ada/default" / name).read_bytes() == (ada.folder / name).read_bytes()


async def test_a_link_to_a_home_that_has_gone_stops_no_restore(anna, backup, tmp_path):
    await anna("agent", "new", "far", "--instrument", "*", "--per-deal", 1, "--home", tmp_path / "far")
    await key(anna, "backup", backup)
    await anna.kill()
    for folder in anna.folder, tmp_path / "far":
        shutil.rmtree(folder)
    assert (await key(anna, "restore", backup))["outcome"] == "ok"
    assert (anna.folder.with_suffix(".agents") / "far/default/key.json").exists()


@pytest.mark.parametrize("flags", [(), ("--sealed",)], ids=["clear", "sealed"])
async def test_a_restored_profile_deals_no_second_time_under_an_id(home, anna, gold, backup, flags):
    await key(anna, "backup", backup)
    conv = await anna.call(gold, *flags)
    order = ("mine", conv, "--qty", 5, "--max", 3346, "--id", "order-1")
    await gold.quote(anna)
    first = await anna(*order)
    await gold.deal()
    await anna("line", "stop")
    new = Profile(home, "NEW")
    await key(new, "restore", backup)
    await gold("quote", conv, "3344.5/3345.5", "--qty", 5, "--firm", "10m")
    again = await new(*order)
    assert again["repeated"] and again["deal"]["tid"] == first["deal"]["tid"] and len(await new.deals()) == 1
    assert (await new(*order[:-1], "order-2"))["deal"]["tid"] != first["deal"]["tid"]
