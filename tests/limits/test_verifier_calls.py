"""A verifier has no port, but it quotes to any stranger on its relay."""

import asyncio
import json

import pytest
from client import body, kind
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
    for text in "[" * 900 + "]" * 900, '{"params":', json.dumps({"deadline": 1 << 64}):
        end = await tell(rude, judge, "ODW-SIGN", text)
        assert (await rude.hears("END"))["conv"] == end.conv
    conv = await ring(rude, judge, "ODW-SIGN")
    await SealedEnd(rude, conv, body(await rude.next("frame", conv=conv, seq=2))).say("CHECKING", {})
    assert (await rude.hears("END"))["conv"] == conv
    conv = await ring(rude, judge, "ODW-FILE")
    assert kind(await rude.next("frame", conv=conv, seq=2)) == "END"

    await asyncio.gather(*(ring(rude, judge, "ODW-SIGN") for _ in range(100)))
    for _ in range(100 - 8):
        await rude.hears("END")
    _, answer = await (await tell(polite, judge, "ODW-SIGN", json.dumps(INQUIRY))).hears("CHAT")
    assert "I serve only chain" in json.loads(answer["text"])["reason"]
