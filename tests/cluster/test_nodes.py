"""No client can tell that the other side is on another node."""

import asyncio
import base64
import os

import pytest
from client import PATIENCE_S, Key, deal, eventually, firm, new_conv
from client.keys import axe


async def test_two_parties_on_different_nodes_hear_each_frame_once_and_deal(nodes, across):
    taker, maker, conv = across
    tids = [await deal(taker, maker, conv), await deal(maker, taker, conv)]
    rows = await nodes[0].transcript(conv, taker.key)
    assert rows == await nodes[1].transcript(conv, maker.key)
    for line in taker, maker:
        assert await line.drain("frame") == [row for row in rows if row["pk"] != line.pk]
        await line.relay.shipped()
        assert [row["tid"] for row in (await line.sync(conv))["deals"]] == tids
        assert [row["tid"] for row in (await line.relay.read("/pub/tape"))["rows"]] == tids


async def test_two_handsets_on_different_nodes_deal(nodes, home):
    anna, gold = await home.init("ANNA", nodes[0].url), await home.init("GOLD", nodes[1].url)
    await anna.call(gold)
    await gold.quote(anna)
    bought = (await anna("mine", "GOLD", "--qty", 5, "--max", 3346))["deal"]
    assert (bought["status"], bought["tid"]) == ("confirmed", (await gold.deal())["tid"])


async def test_one_frame_or_one_name_sent_to_both_nodes_at_once_is_taken_once(nodes, across):
    taker, maker, conv = across
    for attempt in range(10):
        frame = taker.frame(conv, "CHECKING", {})
        sent = await asyncio.gather(*(node.post("/send", frame, taker.key) for node in nodes))
        assert sorted(answer.get("code", "") for _, answer in sent) == ["", "stale_n"]
        claims = (node.post("/reg/desk", Key().document("desk1", code=f"SAME{attempt}")) for node in nodes)
        assert [status for status, _ in await asyncio.gather(*claims)].count(200) == 1
    assert len(await maker.relay.transcript(conv, maker.key)) == 12


async def test_presence_and_the_directory_follow_a_key_from_node_to_node(nodes):
    maker, taker = await nodes[0].desk("MAKER"), await nodes[1].desk()

    async def statuses():
        return {(await node.read("/pub/directory?code=MAKER"))["rows"][0]["status"] for node in nodes}

    assert await statuses() == {"ONLINE"}
    conv = await taker.talk_to(maker)
    assert await statuses() == {"BUSY"}
    await maker.ws.send_json({"op": "presence", "conv": conv, "typing": True})
    await maker.ws.send_json({"op": "presence", "away": True})
    await taker.next("presence", typing=True)
    await taker.next("presence", away=True)
    assert await statuses() == {"AWAY"}
    twin = await nodes[1].line(maker.key)
    await maker.close()
    await nodes[0].shows("sockets", 0)
    assert await taker.drain("presence") == []
    await twin.close()
    await taker.next("presence", connected=False)
    assert await statuses() == {"OFFLINE"}
    await maker.connect()
    await taker.next("presence", connected=True)
    nodes.pop(0).kill()
    await taker.next("presence", connected=False)
    await eventually(statuses, lambda seen: seen == {"OFFLINE"})


async def test_long_polls_are_woken_from_another_node(nodes, across):
    taker, maker, conv = across
    await maker.close()
    (row,) = (await nodes[0].read("/pub/inbox", maker.key))["rows"]
    paths = [f"/pub/cdp_msg?conv={conv}&after=2&wait=", f"/pub/inbox?after={row['cursor']}&wait="]
    polls = asyncio.gather(*(nodes[0].read(path + "30", maker.key) for path in paths))
    assert (await nodes[0].read(paths[0] + "0.2", maker.key))["rows"] == []
    said, rung = await taker.say(conv, "CHECKING"), await taker.ring(maker)
    frames, inbox = await asyncio.wait_for(polls, PATIENCE_S)
    assert (frames["rows"], [row["conv"] for row in inbox["rows"]]) == ([said], [rung])


@pytest.mark.parametrize("by", ["halt", "halt_all", "suspension"])
async def test_a_stop_on_one_node_holds_at_once_on_the_other(nodes, home, by):
    operator, taker = await nodes[0].desk("BOSS"), await nodes[1].desk()
    agent = await nodes[1].agent(operator)
    conv, other = await taker.talk_to(agent), await taker.talk_to(agent)
    quote = await agent.quote(conv)
    if by == "suspension":
        assert (await home.run("relay", "suspend", "BOSS", "--data", nodes[0].data, "--ground", "sanctions")).code == 0
    else:
        await operator.say(*((conv, "HALT", {"scope": "conv"}) if by == "halt" else (other, "HALT", {"scope": "all"})))
    await taker.refused("no_such_quote", conv, "MINE", quote)
    await agent.refused("suspended" if by == "suspension" else "halted", conv, "QUOTE", firm())
    assert (await taker.next("sync", conv=conv))["quotes"] == []


async def test_a_supervisor_on_another_node_hears_frames_and_swaps_notes(nodes):
    operator, taker = await nodes[0].desk(supervise=True), await nodes[1].desk()
    agent = await nodes[1].agent(operator)
    conv = await taker.talk_to(agent)
    assert (await operator.hears("PICKUP"))["conv"] == conv
    note = {"n": os.urandom(12).hex(), "ct": base64.b64encode(os.urandom(32)).decode()}
    for sender, recipient in (agent, operator), (operator, agent):
        await sender.ws.send_json({"op": "presence", "pk": recipient.pk, "note": note})
        await recipient.next("presence", pk=sender.pk, note=note)


@pytest.mark.relay_flags("--rate-limit", "4")
async def test_a_second_node_gives_no_second_allowance(nodes, across):
    taker, _, conv = across
    twin = await nodes[0].line(taker.key)
    twin.counters = taker.counters
    for line in twin, taker, twin:
        await line.say(conv, "CHECKING")
    for line in taker, twin:
        await line.refused("rate_limited", conv, "CHECKING")


async def test_a_ring_times_out_once_by_the_databases_clock(database, cluster):
    database.loosen_clock()
    caller, callee = [await node.desk() for node in await cluster.grow(2)]
    conv = await caller.ring(callee)
    await callee.hears("CALL")
    database.run("UPDATE shift SET ahead = '121 s'")
    for line in caller, callee:
        await line.next("sync", conv=conv, state="CLOSED")
    for line in caller, callee:
        assert await line.drain("sync") == []
        await line.relay.shows("open_conversations", 0)


async def test_a_late_node_knows_all_that_went_before(cluster):
    first = await cluster.add()
    taker, maker, conv = await first.pair()
    await deal(taker, maker, conv)
    live, halted = await maker.quote(conv), await taker.talk_to(maker)
    await maker.say(halted, "HALT")
    taker.relay = await cluster.add()
    await taker.close()
    await taker.connect()
    assert (await taker.resume(conv))[0] == await first.transcript(conv, maker.key)
    assert (await taker.sync(halted))["halted"] == [maker.pk]
    await taker.say(conv, "MINE", live)


async def test_a_late_nodes_first_frame_reaches_a_socket_on_an_old_one(cluster):
    taker, maker, conv = await (await cluster.add()).pair()
    late = await cluster.add()
    for _ in range(5):
        await maker.drain()
        await late.restart()
        status, said = await late.post("/send", taker.frame(conv, "CHECKING", {}), taker.key)
        assert (status, [frame["seq"] for frame in await maker.drain("frame")]) == (200, [said["seq"]])


@pytest.mark.parametrize("text", ["a\0b", base64.b64encode(os.urandom(2625)).decode()], ids=["nul", "long"])
async def test_text_that_postgresql_cannot_hold_or_index_breaks_no_node(nodes, across, text):
    taker, maker, conv = across
    node, agent = taker.relay, Key()
    documents = [
        Key().document("desk1", code=text),
        Key().document("desk1", code="ODD", name=text),
        agent.document("agent1", mandate=taker.key.mandate(agent, nonce=text)),
        taker.key.document("revoke1", mandate_nonce=text),
        axe(taker.key, nonce=text),
        axe(taker.key, text),
    ]
    for document in documents:
        status, answer = await node.post("/reg/" + document["v"].removesuffix("1"), document)
        assert status < 500, (document["v"], answer)
    for path in "directory?code=", "directory?after=", "directory?q=", "axes?instrument=", "axes?after=":
        assert (await node.get("/pub/" + path + text.replace("\0", "%00")))[0] < 500, path
    greeting = {"callee": maker.pk, "instrument": "XAU-USD", "mandate": taker.key.mandate(agent, nonce=text + "2")}
    answers = [await (line := await node.line(agent)).submit(line.frame(new_conv(), "CALL", greeting))]
    answers.append(await taker.submit(taker.frame(conv, "CHAT", {"text": text})))
    assert "unavailable" not in [answer.get("code") for answer in answers]
    await taker.say(conv, "MINE", await maker.quote(conv))
    terms = {"schema": "freeform1", "instrument": text, "qty": 5, "price": 3345.0}
    assert (await maker.submit(maker.frame(conv, "DONE", {"terms": terms}))).get("code") != "unavailable"
    await taker.say(conv, "END")
    await node.shipped()
    assert [await one.gauge("record_up") for one in nodes] == [1, 1]
