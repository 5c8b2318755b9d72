"""`odw deals --csv`."""

import csv
import io
from datetime import UTC, datetime

import pytest
from client.ledger import clone_deals

MARCH_1 = int(datetime(2024, 3, 1, tzinfo=UTC).timestamp() * 1000)
HOUR = 3_600_000


async def sheet(profile, *flags):
    run = await profile.run("deals", "--csv", *flags)
    assert run.code == 0 and run.out.startswith("time_utc,"), run
    return list(csv.DictReader(io.StringIO(run.out), strict=True))


async def test_each_deal_is_a_row_and_negative_numbers_stay_numbers(anna, gold, strike):
    assert await sheet(anna) == []
    bought, sold = await strike(anna, gold, "--set", 'memo=a, "b"'), await strike(anna, gold, hit="yours")
    newest, oldest = await sheet(anna)
    wanted = {"tid": sold["tid"], "status": "confirmed", "side": "SELL", "qty": "5", "position_change": "-5"}
    wanted |= {"price": "3344.5", "value": "-16722.5", "counterparty": "GOLD", "counterparty_key": gold.pk}
    assert newest == newest | wanted
    assert (oldest["tid"], oldest["product"]) == (bought["tid"], bought["untrusted_text"]["product"])
    assert datetime.fromisoformat(oldest["time_utc"] + "Z").timestamp() == bought["at"] // 1000


async def test_days_are_whole_and_paging_loses_nothing(anna, gold, strike):
    await strike(anna, gold)
    await clone_deals(anna, 1200, MARCH_1, HOUR, together=7)
    tids = [row["tid"] for row in await sheet(anna)]
    assert [int(tid, 16) for tid in tids[1:]] == list(range(1200, 0, -1))
    days = await sheet(anna, "--from", "2024-03-02", "--to", "2024-03-05")
    assert len(days) == 4 * 24 * 7
    assert (days[0]["time_utc"][:10], days[-1]["time_utc"][:10]) == ("2024-03-05", "2024-03-02")
    assert len(await sheet(anna, "--limit", 501)) == 501


async def test_a_counterparty_takes_in_its_agents(anna, gold, hire, relay, home, strike):
    krkn, bob = await home.init("KRKN", relay.url), await hire("bob", gold)
    await gold.status()
    tids = [(await strike(taker, anna))["tid"] for taker in (gold, bob, krkn)]
    for typed, wanted in ("gold", tids[:2]), ("GOLD/bob", tids[1:2]), (krkn.pk, tids[2:]):
        assert [row["tid"] for row in await sheet(anna, "--with", typed)] == wanted[::-1]
    assert [row["agent"] for row in await sheet(gold)] == ["bob", ""]


@pytest.mark.parametrize(
    "flags", [("--from", "01/02/2024"), ("--to", "2024-02-30"), ("--from", "2024-03-02", "--to", "2024-03-01")]
)
async def test_a_period_that_is_unclear_or_backwards_is_refused(anna, flags):
    run = await anna.run("deals", "--csv", *flags)
    assert (run.code, run.out) == (2, "") and ("YYYY-MM-DD" in run.err or "after the last" in run.err)


async def test_a_mistyped_counterparty_is_not_just_an_empty_sheet(anna):
    assert "nobody" in (await anna.run("deals", "--csv", "--with", "NOBODY")).err.lower()


async def test_what_a_counterparty_wrote_is_never_a_formula(relay, anna):
    other = await relay.desk("-2-3")

    async def quoted(instrument):
        conv = await other.ring(anna.key, instrument=instrument, product={"=1": "@SUM(A1)\n=1\u202e"})
        await anna.hears("ring", lambda event: event["conv"] == conv)
        await anna("pickup", conv)
        return (await anna.run("--json", "quote", conv, "/3", "--qty", 2, "--firm", "1m")).reply

    for instrument in "=1+1", "+1", "@SUM(A1)", "\t=1":
        assert (await quoted(instrument))["code"] == "bad_instrument"
    line = (await quoted("-1-1"))["line"]
    await other.say(line["conv"], "MINE", {"quote_seq": line["our_quote"]["seq"]})
    await anna.deal("agreed")
    (row,) = await sheet(anna)
    assert (row["instrument"], row["counterparty"]) == ("'-1-1", "'-2-3")
    assert (row.pop("position_change"), row.pop("value")) == ("-2", "-6")
    assert all(cell.isprintable() and not cell.startswith(tuple("=+-@")) for cell in row.values()), row
