"""The operator's live view, the heartbeat and its private channel, and waking an idle agent."""

import asyncio
import base64
import json
import os

from client import PATIENCE_S, eventually
from client.agent import verbs


async def test_the_supervisor_sees_its_agents_lines_events_and_deals(anna, ada, gold):
    conv = await ada.call(gold)
    await gold.quote(ada)
    await ada("mine", conv, "--qty", 5, "--max", 3346)
    deal = await anna.deal()
    assert (deal["agent"], deal["with"], deal["tid"]) == ("ada", "GOLD", (await ada.deal())["tid"])
    assert [row["deal_id"] for row in await anna.deals()] == [deal["deal_id"]]
    status = await anna.status()
    assert [(line["conv"], line["agent"]) for line in status["lines"]] == [(conv, "ada")] and status["positions"] == {}
    assert "Agent ada BOUGHT 5 XAU-USD" in (await anna.run("tail", "--once")).out
    assert (await anna("quote", conv, "/3345", "--qty", 5, "--firm", 5, exit=1))["code"] == "no_such_line"


async def test_the_posture_is_published_and_carried_out_until_the_heartbeat_returns(relay, anna, ada, bot, conv):
    posture = (await relay.read(f"/pub/directory?pk={ada.pk}"))["rows"][0]["posture"]
    assert (posture["operator_pk"], posture["on_disconnect"]) == (anna.pk, ["off", "no_hits", "checking"])
    await ada.shown(bot, conv)
    await ada.offer(conv)
    await anna.kill()
    await bot.hears("CHECKING")
    for reply in await ada.offer(conv), await ada.ask("mine", line=conv, qty=5, max_price=3346):
        assert (reply["outcome"], reply["code"]) == ("refused", "supervision")
    assert await verbs(bot, conv, ada) == ["CALL", "QUOTE", "OFF", "CHECKING"]
    await anna("line", "start")
    await ada.limits(lambda left: left["supervised"])
    assert (await ada.offer(conv))["outcome"] == "ok"


async def test_an_empty_posture_deals_on_without_the_operator(relay, anna, hire, bot):
    ada = await hire(on_disconnect="none")
    await anna.kill()
    assert (await relay.read(f"/pub/directory?pk={ada.pk}"))["rows"][0]["posture"]["on_disconnect"] == []
    assert (await ada.offer(await ada.ring(bot)))["outcome"] == "ok" and not (await ada.limits())["supervised"]


async def test_the_relay_cannot_read_supervision_notes(proxy, anna, ada):
    notes = []
    proxy.down = lambda message: (notes.append(message) if "note" in message else None) or [message]
    await anna("agent", "renew", "ada", "--per-day", 7654321)
    await ada.limits(lambda left: left["day_left_usd"] == "7654321")
    assert {note["pk"] for note in notes} == {anna.pk, ada.pk}
    for note in notes:
        seen = json.dumps(note).encode() + base64.b64decode(note["note"]["ct"])
        assert not any(word in seen for word in (b"7654321", b"XAU-USD", b"heartbeat"))


async def test_a_counterpartys_long_terms_cannot_choke_the_agents_reports(anna, hire, bot):
    ada = await hire(free_terms="true", approve_above="1k")
    conv = await ada.rung_by(bot, product={"memo": '"' * 725})
    await ada.ask("pickup", line=conv)
    outcomes = [(await ada.offer(conv, qty))["outcome"] for qty in range(1, 11)]
    assert set(outcomes) <= {"needs_approval", "refused"}

    async def listed():
        return len((await anna("approve"))["waiting"])

    await eventually(listed, lambda count: count == outcomes.count("needs_approval"))


async def test_notes_pass_only_between_an_agent_and_its_operator(relay, bot):
    operator = await relay.desk(supervise=True)
    agent, sibling = await relay.agent(operator), await relay.agent(operator)
    everyone, passed = [operator, agent, sibling, bot], set()
    note = {"n": os.urandom(12).hex(), "ct": base64.b64encode(os.urandom(32)).decode()}
    for sender in everyone:
        for recipient in everyone:
            await sender.ws.send_json({"op": "presence", "pk": recipient.pk, "note": note})
    for recipient in everyone * 2:
        passed |= {(sent["pk"], recipient.pk) for sent in await recipient.drain("presence") if sent.get("note") == note}
    assert passed == {pair for one in (agent, sibling) for pair in ((one.pk, operator.pk), (operator.pk, one.pk))}


async def test_tail_exec_wakes_a_program_with_each_event_of_theirs_as_data(ada, bot, conv, tmp_path):
    woken, text = tmp_path / "woken", "$(exit 1); `false` '\""
    woken.touch()
    cursor = (await ada("status"))["cursor"]
    tail = await ada.home.spawn("tail", "--since", cursor, "--exec", f"cat >> '{woken}'; false")
    await ada.ask("chat", line=conv, text="ours")
    for said in text, "last":
        await bot.say(conv, "CHAT", {"text": said})
    await eventually(lambda: asyncio.to_thread(woken.read_text), lambda lines: lines.count("\n") == 2)
    assert [json.loads(line)["untrusted_text"]["text"] for line in woken.read_text().splitlines()] == [text, "last"]
    assert b"going on" in await asyncio.wait_for(tail.stderr.readline(), PATIENCE_S)
