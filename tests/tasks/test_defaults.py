"""What a hirer, a worker and a verifier are spared without asking."""

import asyncio
import json
from pathlib import Path

import pytest
from client import eventually
from client.chain import START
from client.chain_party import link
from client.encoding import kind
from client.hiring import BAD, CHECK, FEE, GOOD, REWARD, units
from eth_account import Account

GUARD_S = 6 * 3600


async def test_a_file_that_comes_too_late_to_be_checked_earns_nothing(desks):
    deal = await desks.started()
    await desks.hirer.profile.kill()
    await desks.worker.act(deal, "deliver", text=BAD)
    await desks.worker.profile.kill()
    await desks.hirer.sees(deal, "WAITING_CONFIRM", has_file=False)
    await deal.warp("WAITING_CONFIRM", -GUARD_S)
    await deal.warp("VERIFYING", -200)
    assert await deal.reason() == "The file never arrived"
    await desks.hirer.sees(deal, "SETTLING")
    await desks.worker.profile.status()
    guide = await desks.hirer.sees(deal, "SETTLING", has_file=True)
    assert "takes, 0.00 USDC to the worker" in guide["if_you_do_nothing"]


async def test_strangers_cannot_keep_a_file_from_its_verifier(desks, relay):
    deal, calls = await desks.delivered(BAD), []
    for _ in range(32):
        stranger = await relay.desk()
        for instrument in ["ODW-FILE"] + ["ODW-SIGN"] * 8:
            greeting = {"instrument": instrument, "sealed": True, "x25519_pk": stranger.key.x25519_pk}
            calls.append((instrument, stranger, await stranger.ring(desks.judge.key, **greeting)))
    await desks.hirer.act(deal, "verify")
    assert await deal.reason() == "The check failed"
    for _, stranger, conv in (call for call in calls if call[0] == "ODW-FILE"):
        assert not any("PICKUP" in row["body"] for row in await relay.transcript(conv, stranger.key))


async def test_the_fee_for_a_verdict_stays_reserved_after_the_reward_is_paid_in(desks):
    hirer = desks.hirer
    await desks.chain.tokens["USDC"].send(hirer.address, "transfer", "0x" + "11" * 20, units(START - 2 * REWARD - FEE))
    await desks.started()
    await asyncio.sleep(2.1)  # The balance that the handset last read has aged.
    assert (await desks.haggle(await hirer.quote_for(desks.worker)))["code"] == "balance"


@pytest.mark.parametrize(
    ("command", "reason"),
    [("python3 -c 'import missing'", "The check gave no answer"), ("exit 10", "The check failed")],
)
async def test_a_judge_that_crashes_fails_no_work(desks, command, reason):
    await desks.judge.serve("--exec", command)
    deal = await desks.delivered(GOOD)
    await desks.hirer.act(deal, "verify")
    assert await deal.reason() == reason


async def test_a_check_ends_in_time_for_its_verdict_whatever_its_limit(desks, tmp_path):
    began = tmp_path / "began"
    slow = ("--exec", f"touch {began}; sleep 20", "--time-limit", "3h")
    await desks.judge.serve(*slow)
    deal = await desks.delivered()
    await desks.hirer.act(deal, "verify")
    await eventually(lambda: asyncio.to_thread(began.exists))
    await desks.judge("line", "stop")
    await deal.warp("VERIFYING", -61)
    await desks.judge.serve(*slow)
    assert await deal.reason() == "The check ran out of time"


async def test_a_verifier_serves_on_when_its_settings_change(desks):
    await desks.judge("chain", "set", "--max-gas-price", 400)
    assert desks.judge.pid == desks.judge.process.pid
    assert await desks.hirer.quote_for(desks.worker)
    await desks.judge("line", "stop")
    assert await desks.judge.process.wait() == 0


async def test_a_verifier_that_the_desk_disallows_is_disallowed_for_its_agents(employ, operator, tmp_path):
    ada, bob = await employ("ada", home=tmp_path / "elsewhere"), await employ("bob")
    assert await ada.quote_for(bob)
    await operator("chain", "set", "--verifier", "JUDGE=", "--escrow-limit", "USDC=5")
    assert (await ada.mcp("request_sign", worker=bob.code, params=CHECK))["code"] == "not_allowed"
    shown = await bob.profile("chain", "show")
    assert (shown["verifiers"], shown["tokens"]["USDC"]["escrow_limit"]) == ({}, None)

    await ada.profile("line", "stop")
    (tmp_path / "elsewhere").rename(tmp_path / "moved")
    assert "NOT agent ada" in (await operator("chain", "set", "--max-gas-price", 400, exit=1))["message"]
    assert (await bob.profile("chain", "show"))["max_gas_price_gwei"] == 400
    await operator("agent", "revoke", "ada")
    await operator("chain", "set", "--max-gas-price", 300)
    (tmp_path / "moved").rename(tmp_path / "elsewhere")


async def test_new_settings_pass_over_agents_that_are_revoked_or_on_another_chain(operator):
    homes = {}
    for handle in "fired", "abroad", "loyal":
        made = await operator("agent", "new", handle, "--instrument", "*", "--per-deal", 1)
        homes[handle] = Path(made["home"], "default/profile.json")
    await operator("agent", "revoke", "fired")
    abroad = json.loads(homes["abroad"].read_text())
    abroad["chain"]["chain_id"] = 8453
    homes["abroad"].write_text(json.dumps(abroad))
    assert sorted((await operator("chain", "set", "--hermes-key", "rotated"))["agents_left"]) == ["abroad", "fired"]
    assert [handle for handle, file in homes.items() if "rotated" in file.read_text()] == ["loyal"]
    await operator("chain", "set", "--verifier", "JUDGE=")
    await operator("agent", "renew", "fired")
    assert "rotated" in homes["fired"].read_text() and "JUDGE" not in homes["fired"].read_text()


async def test_a_provider_that_lags_does_not_make_a_delivery_look_refused(desks, chain):
    provider, worker = await chain.provider(), desks.worker.profile
    deal = await desks.started()
    await worker("chain", "set", "--rpc", provider.url)
    provider.answers["eth_getBlockByNumber"] = {"result": await chain.rpc("eth_getBlockByNumber", "latest", False)}
    delivering = worker.begin("task", "act", deal.tid, "deliver", "--text", GOOD)
    await deal.reaches("WAITING_CONFIRM")
    await asyncio.sleep(0.5)
    provider.answers.clear()
    assert (await delivering).reply["outcome"] == "ok"


async def test_one_wallet_cannot_fill_a_verifiers_lines_from_many_keys(desks, relay):
    deal, folder, calls = await desks.delivered(BAD), desks.hirer.profile.folder, []
    await desks.hirer.act(deal, "verify")
    await deal.reason()
    keystore, password = ((folder / name).read_text() for name in ("wallet.json", "wallet.password"))
    wallet = Account.from_key(Account.decrypt(keystore, password))
    for _ in range(10):
        alias = await relay.desk()
        await relay.register(link(alias.key, wallet))
        greeting = {"instrument": "ODW-FILE", "sealed": True, "x25519_pk": alias.key.x25519_pk}
        await alias.ring(desks.judge.key, **greeting)
        calls.append(kind(await alias.until(lambda m: m["op"] == "frame" and m["pk"] == desks.judge.pk)))
    assert "PICKUP" in calls and calls.count("PICKUP") <= 8


async def test_a_lapsed_heartbeat_says_nothing_on_a_line_to_a_verifier(employ, operator, party):
    await operator("chain", "set", "--verifier", f"BOT={party.address}")
    ada, bot = (await employ("ada")).profile, party.line
    dealing, asking, heard = await ada.ring(bot, instrument="TASK-USDC"), [], []
    await operator.kill()
    # Such a line lasts a few seconds, so they overlap until the heartbeat has lapsed.
    while not any(kind(frame) == "CHECKING" for frame in heard):
        assert len(asking) < 20
        asking.append(asyncio.create_task(ada.ask("request_sign", worker="JUDGE", params=CHECK)))
        await asyncio.sleep(1.5)
        heard += (frames := await bot.drain("frame"))
        for call in (frame for frame in frames if "ODW-SIGN" in frame["body"]):
            await bot.ws.send_json(bot.frame(call["conv"], "PICKUP", {"x25519_pk": bot.key.x25519_pk}))
    await asyncio.gather(*asking)
    heard += await bot.drain("frame")
    assert [frame["conv"] for frame in heard if kind(frame) == "CHECKING"] == [dealing]
