"""Two profiles strike a deal from the command line, and the Python client deals with either."""

import asyncio
import json
import signal

import pytest
from client import PATIENCE_S, TERMS, Home, body, confirmation, firm, kind, tid

BUY = ("--qty", 5, "--max", 3346)


async def test_two_profiles_deal_and_a_third_verifies_offline(relay, anna, gold, tmp_path):
    calling = asyncio.create_task(anna.run("call", "GOLD", "XAU-USD", "--qty", 5, "--wait", 15))
    await gold.hears("ring")
    assert (await gold.run("pickup", "ANNA")).out == "Picked up ANNA, who asks about XAU-USD in 5.\n"
    await gold.quote(anna)
    assert (await calling).out.startswith("GOLD picked up. FIRM 3344.50 / 3345.50 for 5, good for ")
    bought = await anna.run("mine", "GOLD", *BUY)
    sold = await gold.deal()
    short = sold["tid"][:8]
    assert bought.out == f"YOU BOUGHT 5 XAU-USD at 3345.50 from GOLD = 16,727.50 USD. Confirmed. Deal {short}.\n"
    assert (sold["side"], sold["qty"], sold["price"], sold["with"]) == ("sell", "5", "3345.5", "ANNA")
    await anna("export", short[:4], "-o", tmp_path / "anna.odw")
    await gold("export", short, "-o", tmp_path / "gold.odw")
    relay.kill()
    async with Home() as auditor:
        for name in ("anna.odw", "gold.odw"):
            run = await auditor.run("verify", tmp_path / name, "--relay-key", relay.pk)
            assert run.code == 0 and run.out.startswith("VALID: both signatures")
            assert "ANNA bought 5 XAU-USD at 3345.5 from GOLD" in run.out and sold["tid"] in run.out
        assert not list(auditor.path.iterdir())


async def test_every_command_answers_in_json_and_sends_its_verb(relay, anna, gold):
    assert (await anna("line", "start"))["socket"] == str(anna.folder / "line.sock")
    conv = await anna.call(gold, "--side", "sell", "--note", "morning")
    await anna("chat", "gold", "-- a price, please")
    await gold("checking", conv[:4])
    assert not (await gold("quote", "ANNA", "3344/", "--qty", 5, "--indic"))["line"]["our_quote"]["firm"]
    assert (await gold("off", "ANNA"))["line"]["our_quote"] is None
    await gold.quote(anna)
    assert (await gold("off"))["message"] == "Off on 1 line."
    await gold.quote(anna)
    sold = (await anna("yours", "GOLD", "--qty", 5, "--min", 3344))["deal"]
    assert (sold["side"], sold["price"], sold["status"]) == ("sell", "3344.5", "confirmed")
    assert (await anna("deals", sold["tid"][:6]))["deal"] == sold == (await anna.deals())[0]
    assert (await anna("status"))["status"]["lines"][0]["conv"] == conv
    await anna("end", "GOLD", "--reason", "thanks")
    assert (await gold.hears("closed"))["untrusted_text"]["text"] == "thanks"
    verbs = "CALL PICKUP CHAT CHECKING QUOTE OFF QUOTE OFF QUOTE YOURS DONE CONFIRM END"
    assert [kind(frame) for frame in await relay.transcript(conv, anna.key)] == verbs.split()
    assert (await anna.run("--json", "tail", "--once")).rows[-1]["kind"] == "closed"
    assert "not been caught" in (await anna("line", "trust"))["message"]
    assert (await anna("line", "stop"))["message"] == "The handset has stopped."
    assert (await anna("line", "stop"))["message"] == "The handset was not running."


async def test_an_error_exits_1_and_names_the_next_command(home, anna):
    for args, code, advice in [
        (("mine", "GOLD", *BUY), "no_such_line", "odw call"),
        (("export", "abcd"), "no_such_deal", "odw deals"),
    ]:
        reply = await anna(*args, exit=1)
        assert (reply["outcome"], reply["code"]) == ("error", code) and advice in reply["message"]
    assert (await anna("call", "NOBODY", "XAU-USD", exit=1))["code"] == "unknown_callee"
    run = await home.run("status")
    assert (run.code, run.out) == (1, "") and "odw init" in run.err


@pytest.mark.parametrize("args", ["mine BOT --qty 5", "quote BOT 1/2 --qty 5", "quote BOT 2/1 --qty 5 --indic", "deal"])
async def test_bad_usage_exits_2(anna, args):
    assert (await anna(*args.split(), exit=2))["code"] == "usage"


async def test_a_halted_side_exits_3(relay, anna, bot, conv):
    await bot.quote(conv)
    await (await relay.line(anna.key)).say(conv, "HALT", n=100)
    await anna.status(lambda status: status["lines"][0]["halted"])
    reply = await anna("mine", "BOT", *BUY, exit=3)
    assert (reply["outcome"], reply["code"]) == ("refused", "halted")


async def test_a_declined_call_exits_4(anna, gold):
    calling = anna.begin("call", "GOLD", "XAU-USD", "--wait", 15)
    await gold.hears("ring")
    await gold("decline", "ANNA", "--reason", "closed")
    run = await calling
    assert (run.code, run.reply["outcome"], run.reply["code"]) == (4, "no_deal", "declined")


@pytest.mark.parametrize("python_calls", [True, False])
async def test_the_python_client_takes_and_makes_against_the_handset(anna, bot, python_calls):
    if python_calls:
        conv = await bot.ring(anna.key)
        await anna.hears("ring")
        await anna("pickup", "BOT")
    else:
        conv = (await anna("call", "BOT", "XAU-USD", "--wait", 0))["line"]["conv"]
        await bot.say(conv, "PICKUP")
        await anna.hears("pickup")

    await anna("quote", "BOT", "3344.5/3345.5", "--qty", 5, "--firm", "1m")
    hit = await bot.say(conv, "YOURS", {"quote_seq": (await bot.hears("QUOTE"))["seq"]})
    done = await bot.hears("DONE")
    parties = {"buyer": {"ed_pk": anna.pk}, "seller": {"ed_pk": bot.pk}}
    terms = TERMS | parties | {"price": 3344.5, "conv": conv, "deal_id": f"{conv}:{hit['seq']}"}
    assert confirmation(hit, done)["terms"] == terms
    await bot.say(conv, "CONFIRM", confirmation(hit, done))
    assert (await anna.deal())["tid"] == tid(conv, done["seq"], hit["chain"])

    await bot.quote(conv)
    buying = anna.begin("mine", "BOT", *BUY)
    hit = await bot.hears("MINE")
    done = await bot.say(conv, "DONE", {"terms": TERMS})
    assert body(await bot.hears("CONFIRM")) == confirmation(hit, done)
    assert (await buying).reply["deal"]["tid"] == tid(conv, done["seq"], hit["chain"])


async def test_a_code_is_never_taken_for_the_start_of_a_strangers_line_id(relay, anna, bot):
    await relay.desk("ABCD")
    conv = "abcd" + "0" * 12  # The caller picks it.
    await bot.say(conv, "CALL", {"callee": anna.pk, "instrument": "XAU-USD"})
    await anna.hears("ring")
    await anna("pickup", "BOT")
    await anna("call", "ABCD", "XAU-USD", "--wait", 0)
    await bot.say(conv, "QUOTE", firm())
    await anna.hears("quote")
    assert (await anna("mine", "ABCD", *BUY, "--wait", 0, exit=1))["code"] == "not_picked_up"
    assert await anna.deals() == []


async def test_the_tour_plays_a_deal_and_touches_no_profile(home):
    run = await home.run("demo", "--tour", "--json")
    assert run.code == 0 and all({"step", "message"} <= row.keys() for row in run.rows)
    assert "The worker is paid" in run.out and "YOU BOUGHT" in run.out and "VALID" in run.out
    assert not list(home.path.iterdir())


async def test_the_headless_demo_deals_with_the_command_line_and_cleans_up(home, tmp_path):
    demo = await home.spawn("demo", "--headless", "--json", env={"TMPDIR": str(tmp_path)})
    env = {"ODW_HOME": json.loads(await asyncio.wait_for(demo.stdout.readline(), PATIENCE_S))["home"]}
    try:
        assert "FIRM" in (await home.run("call", "GOLD", "XAU-USD", "--qty", 5, "--wait", 15, env=env)).out
        assert "YOU BOUGHT 5" in (await home.run("mine", "GOLD", "--qty", 5, "--max", 3400, env=env)).out
    finally:
        demo.send_signal(signal.SIGINT)
        assert await asyncio.wait_for(demo.wait(), PATIENCE_S) == 0
    assert not list(tmp_path.iterdir())
