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
