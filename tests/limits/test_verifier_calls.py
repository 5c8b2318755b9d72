"""A verifier has no port, but it picks up for any stranger on its relay."""

import asyncio
import json

import pytest
from client import body
from client.chain import Contract
from client.hiring import Verifier
from client.market import task_deal
from client.sealed import SealedEnd
from limits.rough import cap

INQUIRY = {
    "chain_id": 5,
    "treasury": {"address": "0x" + "11" * 20, "fee": 0},
    "token": {"address": "0x" + "22" * 20, "decimals": 6},
    "params": "grep -q gold",
    "hirer": "0x" + "33" * 20,
    "worker": "0x" + "44" * 20,
    "spec": "0x" + "55" * 20,
    "deadline": 1,
}


@pytest.fixture
async def judge(chain, relay, home):
    await Contract(chain, "CommandSpec").deploy()
    await task_deal(chain)
    desk = await chain.equip(await home.init("JUDGE", relay.url))
    judge = await Verifier(desk, desk.address).serve()
    cap(judge.process.pid, "handset")
    yield judge
    assert judge.process.returncode is None


async def ring(line, judge, service):
    return await line.ring(judge.key, instrument=service, sealed=True, x25519_pk=line.key.x25519_pk)


async def tell(line, judge, service, text):
    conv = await ring(line, judge, service)
    end = SealedEnd(line, conv, body(await line.next("frame", conv=conv, seq=2)))
    await end.say("CHAT", {"text": text})
    return end


async def test_nonsense_and_a_flood_of_silent_calls_are_hung_up_on(relay, judge):
    rude, polite = await relay.desk(), await relay.desk()
    for service in "ODW-SIGN", "ODW-FILE":
        for text in "[" * 900 + "]" * 900, '{"params":', json.dumps({"hash": "0x" + "00" * 32, "bytes": 1 << 64}):
            end = await tell(rude, judge, service, text)
            assert (await rude.hears("END"))["conv"] == end.conv

    await asyncio.gather(*(ring(rude, judge, "ODW-SIGN") for _ in range(100)))
    for _ in range(100 - 8):
        await rude.hears("END")
    _, answer = await (await tell(polite, judge, "ODW-SIGN", json.dumps(INQUIRY))).hears("CHAT")
    assert "I serve only chain" in json.loads(answer["text"])["reason"]
