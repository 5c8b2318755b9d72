"""Making, renewing and revoking an agent, and its counterparty's check of the mandate."""

import json

import pytest
from client import Key, eventually, now
from client.agent import verbs


async def test_an_agents_home_is_private_and_holds_no_key_of_the_operators(relay, anna, ada):
    assert (await ada("status"))["status"]["code"] == "ANNA/ada"
    seed = anna.key.seed
    for path in ada.home.path.rglob("*"):
        assert path.stat().st_mode & 0o077 == 0, path
        assert not path.is_file() or not any(form in path.read_bytes() for form in (seed, seed.hex().encode()))
    (mandate,) = (await relay.read("/pub/mandates"))["rows"]
    assert (mandate["operator_pk"], mandate["agent_pk"], mandate["max_notional_usd"]) == (anna.pk, ada.pk, 100000)


async def test_a_mistaken_grant_makes_no_agent(relay, anna):
    grant = ("agent", "new", "ada", "--instrument", "XAU-USD", "--per-deal", "1k")
    for slip in ("--position", "XAG-USD=5"), ("--band", "XAU-USD=3400..3300"), ("--escrow", "USDC=5"):
        await anna(*grant, *slip, exit=2)
    assert (await anna("agent", "list"))["agents"] == (await relay.read("/pub/mandates"))["rows"] == []
    await anna(*grant)
    assert (await anna(*grant, exit=1))["code"] == "profile_exists"


async def test_an_agent_cannot_widen_its_own_powers(ada):
    new = ("agent", "new", "sub", "--instrument", "*", "--per-deal", "1bn")
    for command in new, ("agent", "renew", "ada", "--per-deal", "1bn"), ("halt", "--lift"):
        assert (await ada(*command, exit=1))["outcome"] == "error"
    assert (await ada.limits())["per_deal_usd"] == "100000"


async def test_an_edited_policy_does_not_load(ada):
    path = ada.folder / "profile.json"
    signed = path.read_text()
    assert "3400" in signed
    path.write_text(signed.replace('\\"3400\\"', '\\"9400\\"'))
    assert "policy" in (await ada("status", exit=1))["message"]


async def test_a_renewal_reaches_an_agent_that_was_offline(relay, anna, ada, bot):
    await anna("agent", "renew", "ada", "--per-deal", "1k")
    assert "not running" in (await anna.run("agent", "list")).out
    conv = await ada.ring(bot)
    assert (await ada.offer(conv))["code"] == "per_deal"
    left = await ada.limits()
    assert (left["per_deal_usd"], left["day_left_usd"], left["bands"]) == ("1000", "1000000", {"XAU-USD": "3300..3400"})


async def test_a_renewal_pulls_live_quotes_and_outlasts_a_restart(anna, ada, bot, conv):
    await ada.offer(conv)
    await anna("agent", "renew", "ada", "--per-day", "1k")
    await bot.hears("OFF")
    await anna.kill()
    await ada.kill()
    assert (await ada.limits())["day_left_usd"] == "1000"


async def test_a_renewal_lasts_as_long_as_the_last_mandate(anna, hire):
    await hire(**{"for": "2h"})
    before = now()
    await anna("agent", "renew", "ada")
    (agent,) = (await anna("agent", "list"))["agents"]
    assert before <= json.loads(agent["papers"])["mandate"]["valid_until"] - 7_200_000 <= now()


async def test_a_renewal_with_none_removes_a_limit(anna, hire, bot):
    ada = await hire(position="XAU-USD=1", approve_above=1)
    conv = await ada.ring(bot)
    assert (await ada.offer(conv))["code"] == "position"
    await anna("agent", "renew", "ada", "--position", "XAU-USD=none", "--approve-above", "none")
    await eventually(lambda: ada.offer(conv), lambda reply: reply["outcome"] == "ok")
    await anna("agent", "renew", "ada", "--band", "XAU-USD=none")
    await ada.limits(lambda left: not left.get("bands"))
    assert (await ada.offer(conv))["code"] == "price_band"


async def test_a_revoked_agent_deals_nothing(relay, anna, ada, bot, conv):
    quote = (await ada.offer(conv))["line"]["our_quote"]
    await anna("agent", "revoke", "ada")
    await bot.refused("no_such_quote", conv, "MINE", {"quote_seq": quote["seq"]})
    assert (await ada.offer(conv))["outcome"] == "refused"
    assert (await verbs(bot, conv, ada)).count("QUOTE") == 1
    assert "[REVOKED]" in (await anna.run("agent", "list")).out
    assert (await relay.read(f"/pub/directory?pk={ada.pk}"))["rows"][0]["revoked"]


async def test_a_revoked_agent_cannot_fall_back_on_a_renewal_that_it_never_countersigned(relay, anna, ada):
    await ada("line", "stop")
    await anna("agent", "renew", "ada")
    (unused,) = (await anna("agent", "list"))["agents"]
    await anna("agent", "renew", "ada")
    await anna("agent", "revoke", "ada")
    mandate = json.loads(unused["papers"])["mandate"]
    await relay.register(ada.key.document("agent1", mandate=mandate), refused="mandate_invalid")


async def called_by(gold, agent, **fields):
    conv = await agent.ring(gold.key, **fields)
    await gold.hears("ring")
    await gold("pickup", conv)
    await agent.quote(conv)
    await gold.hears("quote")
    return conv


async def declines(gold, conv, saying):
    for command in ("quote", conv, "/3345", "--firm", 60), ("mine", conv, "--max", 3346, "--wait", 0):
        reply = await gold(*command, "--qty", 5, exit=3)
        assert reply["code"] == "their_mandate" and saying in reply["message"]


@pytest.mark.parametrize(
    ("mandate", "saying"), [({"max_notional_usd": 16700}, "25.00 over"), ({"instruments": ["BTC-USD"]}, "not cover")]
)
async def test_a_counterparty_neither_quotes_nor_hits_beyond_a_mandate(relay, gold, bot, mandate, saying):
    agent = await relay.agent(bot, **mandate)
    conv = await called_by(gold, agent)
    await declines(gold, conv, saying)
    assert await verbs(agent, conv, gold) == ["PICKUP"]


async def test_a_counterparty_neither_quotes_nor_hits_an_agent_listed_as_revoked(relay, proxy, gold, bot):
    agent = await relay.agent(bot)

    def revoke(_path, answer):
        for row in answer.get("rows", []):
            row["revoked"] = row.get("pk") == agent.pk
        return answer

    # The relay itself would refuse a revoked agent's quote, and leave nothing to hit.
    proxy.http = revoke
    conv = await called_by(gold, agent)
    await declines(gold, conv, "revoked")
    assert await verbs(agent, conv, gold) == ["PICKUP"]


@pytest.mark.parametrize("forgery", ["edited", "a_strangers"])
async def test_a_counterparty_believes_no_forged_mandate(relay, proxy, gold, bot, forgery):
    agent = await relay.agent(bot, max_notional_usd=1)

    def forge(_path, answer):
        for row in answer.get("rows", []):
            if row.get("pk") == agent.pk:
                edited = row["mandate"] | {"max_notional_usd": 10**9, "valid_until": now() + 10**9}
                row["mandate"] = edited if forgery == "edited" else Key().mandate(agent.key)
        return answer

    proxy.http = forge
    conv = await called_by(gold, agent)
    await declines(gold, conv, "Nothing was sent")
    assert await verbs(agent, conv, gold) == ["PICKUP"]
