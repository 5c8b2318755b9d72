"""What real providers and Hermes do, and the stand-ins by default do not."""

import asyncio
import json

import pytest
from aiohttp import web
from client.chain import EXPIRY, START, VOID_AT, eventually
from client.encoding import canonical


async def ask_the_chain(anna, home):
    """The default finality, which `equip` overrides."""
    await anna.kill()
    for path in home.path.rglob("profile.json"):
        settings = json.loads(path.read_text())
        del settings["chain"]["confirmations"]
        path.write_text(json.dumps(settings))
    await anna("line", "start")


async def test_a_price_that_hermes_fails_to_look_up_is_not_voided(chain, anna, tid):
    honest = chain.hermes.handle
    chain.hermes.ticks |= {EXPIRY: 3400, VOID_AT: 3400}

    async def handle(request):
        if request.path.endswith("latest") or not chain.hermes.is_failing:
            return await honest(request)
        return web.Response(status=404, text="Update data not found")

    chain.hermes.is_failing = True
    async with type("Front", (type(chain.hermes),), {"handle": staticmethod(handle)})() as front:
        await anna("chain", "set", "--hermes", front.origin)
        await chain.warp(VOID_AT)
        now = await eventually(lambda: anna.progress(tid), lambda now: now.get("needs_you") or now.get("done"))
        assert now["stage"] == "ACTIVE"
        chain.hermes.is_failing = False
        await anna.progress(tid, stage="CLAIMED", done=True)
    assert await chain.balance(anna.address) == START + 275


async def stall_finality(chain, provider):
    """Keeps `finalized` at block 1. Each answer put in the list that it returns is given once instead."""
    own, first, failures = provider._own_answer, await chain.rpc("eth_getBlockByNumber", "0x1", False), []

    def answer(call):
        if call["method"] == "eth_getBlockByNumber" and call["params"][0] == "finalized":
            return failures.pop() if failures else {"result": first}
        return own(call)

    provider._own_answer = answer
    return failures


async def test_a_passing_error_does_not_make_a_block_final(chain, provider, home, anna, tid):
    error = await stall_finality(chain, provider)
    await ask_the_chain(anna, home)
    await chain.expire(3400)
    await anna.progress(tid, stage="CLAIMED", done=True)
    await chain.mine(70)
    await asyncio.sleep(1)
    assert not (await anna.progress(tid)).get("finished")
    error.append({"error": {"code": -32603, "message": "Internal error"}})
    await chain.mine()
    await asyncio.sleep(1)
    assert not error and not (await anna.progress(tid)).get("finished")


async def test_unfinal_blocks_are_not_all_read_again_at_each_head(chain, provider, home, anna, tid):
    own, first, asked = provider._own_answer, await chain.rpc("eth_getBlockByNumber", "0x1", False), []

    def answer(call):
        asked.extend([call] if call["method"] == "eth_getLogs" else [])
        is_final = call["method"] == "eth_getBlockByNumber" and call["params"][0] == "finalized"
        return {"result": first} if is_final else own(call)

    provider._own_answer, provider.log_range = answer, 10
    await ask_the_chain(anna, home)
    await chain.mine(300)
    await asyncio.sleep(4)
    asked.clear()
    await chain.mine()
    await asyncio.sleep(2)
    assert 0 < len(asked) <= 3, len(asked)


async def test_a_transaction_that_is_already_known_is_not_sent_under_another_nonce(chain, provider, anna, party):
    forward = provider._forward

    async def twice(call):  # A gateway that retried.
        answer = await forward(call)
        if call["method"] == "eth_sendRawTransaction" and "result" in answer:
            return {"jsonrpc": "2.0", "id": call["id"], "error": {"code": -32000, "message": "already known"}}
        return answer

    await party.approve()
    await chain.rpc("evm_setAutomine", False)
    provider._forward = twice
    await party.sell(anna)
    await asyncio.sleep(1.5)
    assert [len(sent) for sent in (await chain.rpc("txpool_content"))["pending"].values()] == [1]


async def test_an_address_that_echoes_its_input_has_not_signed(relay, bot):
    message = {"v": "evmlink1", "ed_pk": bot.pk, "evm_addr": "0x" + "00" * 19 + "04"}
    await relay.register(message | {"sig_ed": bot.key.sign(canonical(message)), "sig_evm": "0x00"}, "bad_signature")


@pytest.mark.parametrize(
    "failure",
    [
        {"error": {"code": -32603, "message": "Internal error"}},
        {"error": {"code": -32000, "message": "finalized block not found"}},
        {"result": None},
    ],
    ids=["gateway", "geth", "reth"],
)
async def test_an_error_on_the_first_request_does_not_make_a_block_final(chain, provider, home, anna, tid, failure):
    failures = await stall_finality(chain, provider)
    await ask_the_chain(anna, home)
    await chain.expire(3400)
    await anna.progress(tid, stage="CLAIMED", done=True)
    await anna.kill()
    await chain.mine(70)
    failures.append(failure)
    await anna("line", "start")
    await asyncio.sleep(2)
    await chain.mine()
    await asyncio.sleep(1)
    trail = (await anna.progress(tid))["trail"]
    assert not failures and not trail[-1]["final"], trail[-1]


async def test_a_provider_that_names_no_final_block_needs_a_depth(chain, provider, home, anna):
    own = provider._own_answer
    await ask_the_chain(anna, home)
    unknown = {"error": {"code": -32602, "message": "invalid argument 0"}}
    provider._own_answer = lambda call: unknown if "finalized" in call["params"] else own(call)
    assert "--confirmations" in (await anna("chain", "set", "--max-gas-price", 400, exit=1))["message"]
    assert "--confirmations" in (await anna.run("doctor")).out
    assert (await anna("chain", "set", "--confirmations", 12))["confirmations"] == 12
