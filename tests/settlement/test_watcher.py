"""The relay reports what the chain shows of a deal: all of it, and nothing else."""

import pytest
from client import Key, eventually, new_conv, seal, tid
from client.chain import CHAIN_ID, EXPIRY, STRANGER, Contract, artifact, init_code
from client.chain_party import Party, Ticket
from client.market import task_deal
from client.record import recorded
from eth_utils import keccak

ACTIVE = ["CONFIRMED", "OPENED", "FUNDED", "FUNDED", "ACTIVE"]


@pytest.fixture
async def ticket(chain, anna, party):
    """A signed deal with both approvals in place, which moves only when the test moves it."""
    await anna("chain", "set", "--escrow-limit", "USDC=0")
    ticket = await party.sell(anna)
    await anna.kill()
    await party.approve()
    await chain.tokens["USDC"].send(anna.address, "approve", chain.collars.address, 725 * 10**6)
    return ticket


async def shows(party, ticket, lifecycle):
    status = await eventually(
        lambda: party.line.sync(ticket.terms["conv"]), lambda now: now["deals"][0]["lifecycle"] == lifecycle
    )
    return status["deals"][0]["chain_events"]


async def feed(relay, after=0):
    return (await relay.read(f"/pub/chain_events?after={after}"))["rows"]


def stages(relay):
    return recorded(relay, "SELECT lifecycle, tx_hash FROM confirm_record")


async def test_the_lifecycle_is_on_status_the_feed_and_the_record(chain, relay, anna, party, ticket):
    await shows(party, ticket, ["CONFIRMED"])
    opening = (await party.send("openAndFund", ticket))["transactionHash"]
    await chain.expire(3400)
    await party.send("settle", ticket, [chain.hermes.update(EXPIRY)], value=1)
    for side in anna, party:
        await party.send("claim", ticket, side.address)
    events = await shows(party, ticket, [*ACTIVE, "SETTLED", "CLAIMED", "CLAIMED"])
    assert [event["side"] for event in events] == [None, "buy", "sell", None, None, "buy", "sell"]
    assert stages(relay) == [("CLAIMED", opening)]
    rows = sorted(await feed(relay), key=lambda row: (row["block"], row["log_index"]))
    assert [{name: row[name] for name in row if name != "cursor"} for row in rows] == events
    assert set(rows[0]) == {"cursor", "chain_id", "tid", "event", "side", "tx", "block", "log_index", "final"}
    assert (rows[0]["chain_id"], rows[0]["tid"], rows[0]["tx"]) == (CHAIN_ID, ticket.tid, opening)
    assert "deals" not in await relay.read(f"/status?conv={ticket.terms['conv']}")


async def test_a_cancelled_deal_ends_so(chain, party, ticket):
    await party.send("open", ticket)
    await party.send("fund", ticket)
    await chain.warp(ticket.fund_by + 1)
    await party.send("cancel", ticket)
    await party.send("claim", ticket, party.address)
    events = await shows(party, ticket, ["CONFIRMED", "OPENED", "FUNDED", "CANCELLED", "CLAIMED"])
    assert [event["side"] for event in events] == [None, "sell", None, "sell"]


async def test_a_void_deal_ends_so(chain, relay, party, ticket):
    await party.send("openAndFund", ticket)
    await chain.warp(EXPIRY + 31 * 86_400)
    await party.send("voidDeal", ticket)
    await shows(party, ticket, [*ACTIVE, "VOID"])
    assert stages(relay)[0][0] == "VOID"


async def test_a_fact_is_final_only_with_its_block_and_then_comes_again(chain, relay, party, ticket):
    await party.send("open", ticket)
    await chain.mine(1)
    await party.send("fund", ticket)
    assert [event["final"] for event in await shows(party, ticket, ACTIVE[:3])] == [False, False]
    cursor = (await feed(relay))[-1]["cursor"]
    await chain.mine(1)
    rows = await eventually(lambda: feed(relay, cursor))
    assert [(row["event"], row["final"]) for row in rows] == [("OPENED", True)]


async def test_a_reorganisation_invents_and_misses_nothing(chain, relay, party, ticket):
    await chain.mine(3)
    before = await chain.rpc("evm_snapshot")
    await party.send("openAndFund", ticket)
    await shows(party, ticket, ACTIVE)
    await chain.rpc("evm_revert", before)
    await chain.mine(1)
    await shows(party, ticket, ["CONFIRMED"])
    assert (await feed(relay), stages(relay)) == ([], [("CONFIRMED", None)])
    opening = (await party.send("open", ticket))["transactionHash"]
    await shows(party, ticket, ACTIVE[:2])
    assert stages(relay) == [("OPENED", opening)]


async def test_a_look_alike_contract_is_ignored(chain, relay, party, ticket):
    copy = await chain.send(STRANGER, None, "0x" + init_code("CollarDeal", ticket.fields).hex())
    genuine = await party.send("open", ticket)
    assert [(log["topics"], log["data"]) for log in copy["logs"]] == [
        (log["topics"], log["data"]) for log in genuine["logs"]
    ]
    await party.send("fund", ticket)
    await shows(party, ticket, ACTIVE[:3])
    assert copy["transactionHash"] not in [row["tx"] for row in await feed(relay)]


async def test_a_stranger_cannot_open_a_sealed_deal(chain, relay, party, ticket):
    other, conv = await Party(chain, await relay.desk()).join(), new_conv()
    taker, maker = other.line, party.line
    await taker.say(conv, "CALL", {"callee": maker.pk, "sealed": True, "x25519_pk": taker.key.x25519_pk})
    await maker.say(conv, "PICKUP", {"x25519_pk": maker.key.x25519_pk})

    async def say(line, verb, **clear):
        return await line.say(conv, verb, seal(Key().seed, conv, verb, line.pk, {}) | clear)

    _, hit, done = await say(maker, "QUOTE"), await say(taker, "MINE"), await say(maker, "DONE")
    await say(taker, "CONFIRM", done_seq=done["seq"])
    made_up = Ticket(ticket.terms | {"buyer": {"evm": other.address}}, tid(conv, done["seq"], hit["chain"]))
    await Contract(chain, "CollarDeal", made_up.fields).deploy()  # Neither party has signed or sent anything.
    await party.send("open", ticket)
    await shows(party, ticket, ACTIVE[:2])
    assert (await maker.sync(conv))["deals"][0]["lifecycle"] == ["CONFIRMED"]


async def test_an_outage_and_a_capped_range_miss_nothing(chain, relay, watched, party, ticket):
    async def refused():
        return watched.refused

    watched.is_down = True
    await party.send("open", ticket)
    await chain.mine(60)
    await party.send("openAndFund", ticket)
    await chain.mine(60)
    await eventually(refused)
    watched.is_down, watched.log_range, watched.refused = False, 7, 0
    assert all(event["final"] for event in await shows(party, ticket, ACTIVE))
    assert watched.refused and len(await feed(relay)) == 4


async def test_a_restart_resumes_with_no_gap_and_no_repeat(chain, relay, party, ticket):
    await party.send("open", ticket)
    await chain.mine(3)
    before = await eventually(lambda: feed(relay), lambda rows: rows and rows[0]["final"])
    relay.kill()
    await party.send("openAndFund", ticket)
    await chain.mine(10)
    await relay.start()
    await shows(party, ticket, ACTIVE)
    after = await feed(relay)
    assert (after[:1], len(after)) == (before, 4)


async def test_published_templates_are_the_artifacts_and_the_deployed_code(chain, relay):
    rows = {row["name"]: row for row in (await relay.read("/pub/templates"))["rows"]}
    assert set(rows) == {"CollarDealV2", "CollarDeal", "SwapDeal", "TaskDeal"} and rows["CollarDeal"]["address"] is None
    tasks, row = await task_deal(chain), rows.pop("TaskDeal")
    assert row["address"].lower() == tasks.address.lower()
    assert (row["abi"], row["code_hash"]) == (artifact("TaskDeal")["abi"], None)
    assert row["bytecode"] + row["arguments"][2:] == "0x" + tasks.init_code.hex()
    assert row["init_code_hash"] == "0x" + keccak(tasks.init_code).hex()
    for name, row in rows.items():
        built = artifact(name)
        assert (row["abi"], row["bytecode"]) == (built["abi"], built["bytecode"])
        assert row["code_hash"] == "0x" + keccak(hexstr=built["deployedBytecode"]).hex()
        assert row["init_code_hash"] == "0x" + keccak(hexstr=built["bytecode"]).hex()
    for contract in chain.collars, chain.swaps:
        code = await chain.rpc("eth_getCode", rows[contract.name]["address"], "latest")
        assert rows[contract.name]["code_hash"] == "0x" + keccak(hexstr=code).hex()
