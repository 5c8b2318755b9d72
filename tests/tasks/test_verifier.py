"""`odw verifier serve`: what it quotes for, and what it runs."""

import contextlib
import json
import shlex
from pathlib import Path

from client.hiring import CHECK, FEE, GOOD, REWARD, allow
from eth_utils import keccak


async def test_a_verifier_declines_with_a_reason(desks):
    for asked, reason in (
        ({"params": "cat deliverable"}, "I run only `grep -q {}`"),
        ({"params": "grep -q gold; true"}, "I run only"),
        ({"params": "grep -q -r"}, "I run only"),
        ({"params": "grep -q ../gold"}, "I run only"),
        ({"pay_in": "WETH"}, "paid only in USDC"),
        ({"spec": "0x" + "11" * 20}, "I serve only spec"),
        ({"worker": "JUDGE"}, "my own deal"),
    ):
        reply = await desks.hirer.mcp("request_sign", **{"worker": "GOLD", "params": CHECK} | asked)
        (answer,) = reply["quotes"]
        assert (reply["outcome"], answer["accepted"], answer.get("sig")) == ("no_deal", False, None)
        assert reason in answer["untrusted_text"]["text"]


async def test_a_desk_that_is_no_verifier_does_not_spoil_the_others_answer(desks):
    await allow(desks.hirer.profile, desks.worker.profile)
    quotes = (await desks.hirer.profile("verifier", "ask", "GOLD", "--check", CHECK))["quotes"]
    assert [(one["verifier"], one["accepted"]) for one in quotes] == [("JUDGE", True), ("GOLD", False)]
    assert quotes[1]["reason"] == "it does not take such calls"


async def test_a_blank_never_reaches_a_shell(desks):
    word = "$(echo gold)"  # A shell would make it `gold`, which the work holds.
    deal = await desks.delivered(quote=await desks.hirer.quote_for(desks.worker, f'grep -q "{word}"'))
    await desks.hirer.act(deal, "verify")
    assert await deal.reason() == "The check failed"


async def test_exec_gets_the_job_on_standard_input(desks, tmp_path):
    record, params = tmp_path / "job.json", "any words; $(exit 1) 'at all"
    script = tmp_path / "judge.py"
    script.write_text(
        "import json, sys\njob = json.load(sys.stdin)\n"
        "json.dump(job | {'content': open(job['file']).read()}, open(sys.argv[1], 'w'))\n"
    )
    await desks.judge.serve("--exec", shlex.join(["python3", str(script), str(record)]))
    deal = await desks.delivered(quote=await desks.hirer.quote_for(desks.worker, params))
    await desks.worker.act(deal, "verify")
    await desks.gains(-REWARD, REWARD - FEE, FEE)
    job = json.loads(record.read_text())
    assert set(job) == {"tid", "hirer", "worker", "spec", "params", "file", "deliverable_hash", "deadline", "content"}
    assert (job["params"], job["content"], job["tid"].removeprefix("0x")) == (params, GOOD, deal.tid)
    assert job["deliverable_hash"] == "0x" + keccak(text=GOOD).hex()
    assert (job["hirer"].lower(), job["worker"].lower()) == (desks.hirer.address.lower(), desks.worker.address.lower())


async def test_a_check_that_runs_too_long_is_inconclusive(desks):
    await desks.judge.serve("--allow", "sleep {}", "--time-limit", "200ms")
    deal = await desks.delivered(quote=await desks.hirer.quote_for(desks.worker, "sleep 30"))
    await desks.hirer.act(deal, "verify")
    assert await deal.reason() == "The check ran out of time"
    await deal.reaches("SETTLING")
    await desks.gains(-REWARD - FEE, 0, FEE)


async def test_the_time_limit_ends_a_judges_children_too(desks, tmp_path):
    noted = tmp_path / "child"
    await desks.judge.serve("--exec", f"sleep 30 & echo $! > {noted}; wait", "--time-limit", "500ms")
    deal = await desks.delivered()
    await desks.hirer.act(deal, "verify")
    assert await deal.reason() == "The check ran out of time"
    with contextlib.suppress(FileNotFoundError):  # It is gone, or is a zombie, which has no command line.
        assert Path(f"/proc/{int(noted.read_text())}/cmdline").read_bytes() == b""
