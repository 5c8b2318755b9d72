"""What could not settle is refused, with its cause, before anything is signed or sent. Secrets stay out of sight."""

import json

import pytest
from client import firm
from client.chain import EXPIRY, START, STRANGER, collar, terms
from client.chain_services import Hermes, Provider


@pytest.fixture
def refused(chain, anna, bot):
    async def call(*flags):
        reply = await anna("call", "BOT", "XAU-USD", *(flags or collar()), exit=1)
        assert (await bot.drain("frame"), await chain.sent(anna.address)) == ([], 0)
        return reply["message"]

    return call


async def test_a_provider_of_another_chain(provider, anna, party, refused):
    assert "not chain 1" in (await anna("chain", "set", "--chain-id", 1, exit=1))["message"]
    provider.answers["eth_chainId"] = {"result": "0x1"}
    assert "serves chain 1, not chain 31337" in await refused()


async def test_a_provider_cannot_misstate_the_decimals_of_usdc(provider, relay, home):
    provider.answers["eth_chainId"] = {"result": hex(8453)}
    provider.answers["eth_call"] = {"result": f"0x{18:064x}"}
    carl = await home.init("CARL", relay.url)
    run = await carl.run("chain", "set", "--rpc", provider.url)
    assert "USDC is 0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913, with 6 decimals" in run.out, run


async def test_too_little_gas(chain, anna, party, refused):
    await chain.give_gas(anna.address, 1)
    assert "too little for gas" in await refused()


async def test_a_counterparty_with_no_link(refused):
    assert "BOT has linked no wallet" in await refused()


async def test_no_link_of_our_own(chain, relay, home, party):
    bare = await home.init("BARE", relay.url)
    await chain.configure(bare)
    reply = await bare("call", "BOT", "XAU-USD", *collar(), exit=1)
    assert reply["code"] == "no_link" and "odw wallet new" in reply["message"]
    assert await party.line.drain("frame") == []


async def test_no_hermes_access(chain, party, refused):
    chain.hermes.key = "another"
    assert "--hermes-key" in await refused()


async def test_a_closed_market(party, refused):
    saturday = EXPIRY + 3 * 86_400
    assert "market is closed" in await refused(*collar(expiry=saturday * 1000))


async def test_a_template_that_is_not_deployed(chain, anna, party, refused):
    await chain.rpc("anvil_setCode", chain.collars.address, "0x")
    await chain.rpc("anvil_setNonce", chain.collars.address, "0x0")
    assert "`odw deploy CollarDealV2`" in await refused()
    for flags, sent in (["--dry-run"], 0), ([], 1), ([], 1):
        assert (await anna("deploy", "CollarDealV2", *flags))["address"] == chain.collars.address
        assert await chain.sent(anna.address) == sent
    assert (await party.answer(anna))[1]["settlement"]["address"] == chain.collars.address


async def test_too_little_balance_stops_a_hit_and_a_firm_quote(chain, anna, party):
    await chain.tokens["USDC"].send(anna.address, "transfer", STRANGER, (START - 724) * 10**6)
    conv, product = await party.answer(anna)
    await party.line.say(conv, "QUOTE", firm(product=product))
    await party.line.drain()
    for command in ("mine", conv, "--max", 3345), ("quote", conv, "3345/", "--firm", "1m"):
        reply = await anna(*command, "--qty", 5, exit=1)
        assert reply["code"] == "balance" and "holds 724.00 USDC, and needs 725.00 USDC" in reply["message"]
    assert await party.line.drain("frame") == []


async def test_their_missing_allowance_is_named_and_nothing_is_opened(chain, anna, party):
    tid = (await party.sell(anna)).tid
    await anna.progress(tid, "their wallet has too little balance or allowance")
    assert (await anna("settle", tid, "--send"))["deal"]["settlement"]["progress"]["stage"] == "CONFIRMED"
    assert await chain.sent(anna.address) == 1  # Her own approval.


async def test_excess_precision_is_refused_and_never_rounded(anna, party):
    conv, _ = await party.answer(anna, *terms(schema="swap1"), instrument="WETH-USDC")
    await party.line.drain()
    reply = await anna("quote", conv, "3345.0000001/", "--qty", 1, "--firm", "1m", exit=1)
    assert reply["code"] == "bad_terms" and "3345.0000001" in reply["message"]
    assert await party.line.drain("frame") == []


async def test_no_output_or_log_holds_the_rpc_path_or_the_hermes_key(chain, provider, watched, relay, anna, party):
    tid = (await party.sell(anna)).tid
    await anna.progress(tid, "allowance")
    provider.is_down = watched.is_down = True
    await anna.progress(tid, "no JSON-RPC answer")
    shown = [json.dumps(await relay.read("/status"))]
    for command in "chain show", "chain set", "status", "deals", "tail --once", f"settle {tid}", "deploy SwapDeal":
        for form in [], ["--json"]:
            shown.append(str(await anna.run(*form, *command.split())))
    shown += [relay.log.read_text(), (anna.folder / "line.log").read_text()]
    assert any(provider.origin in text for text in shown)
    assert [text for text in shown if Provider.SECRET in text or Hermes.KEY in text] == []


async def test_a_secret_that_a_service_echoes_is_not_shown(chain, provider, party, refused):
    chain.hermes.key, chain.hermes.refusal = "another", f"invalid token {Hermes.KEY}"
    said = await refused()
    provider.answers["eth_chainId"] = {"error": {"code": -32000, "message": f"{Provider.SECRET} is over its quota"}}
    said += await refused()
    assert "quota" in said and Hermes.KEY not in said and Provider.SECRET not in said


async def test_a_mistyped_url_is_not_repeated(provider, anna):
    run = await anna.run("chain", "set", "--rpc", provider.url.replace("http", "htp"))
    assert run.code == 2 and "https://" in run.err and Provider.SECRET not in run.err
