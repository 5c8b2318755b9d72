"""Exporting a period to a folder, and verifying the folder."""

import csv
import json

import pytest
from client.sealed import buy
from client.terminal import Terminal


@pytest.mark.parametrize("kind", ["odw", "html"])
async def test_a_period_is_exported_and_verified(home, relay, anna, gold, ada, strike, tmp_path, kind):
    folder, flags = tmp_path / "period", ["--html"] if kind == "html" else []
    await anna.status()
    tids = [(await strike(taker, gold))["tid"] for taker in (anna, ada)]
    await anna.hears("deal", lambda event: event["deal"]["tid"] == tids[1])
    run = await anna.run("export", "--from", "2024-01-01", "--with", "GOLD", "-o", folder, *flags)
    assert (run.code, run.err) == (0, ""), "no bar goes to a pipe"
    assert {path.name for path in folder.iterdir()} == {"deals.csv", *(f"{tid}.{kind}" for tid in tids)}
    assert [row["tid"] for row in csv.DictReader((folder / "deals.csv").read_text().splitlines())] == tids[::-1]
    run = await home.run("verify", folder, "--relay-key", relay.pk)
    assert run.code == 0 and "All 2 are valid" in run.out

    assert (await anna("export", "-o", folder, *flags, exit=1))["code"] == "file_exists"
    spoiled = folder / f"{tids[0]}.{kind}"
    spoiled.write_text(spoiled.read_text().replace("3345.5", "3345.4"))
    run = await home.run("verify", folder)
    assert run.code == 1 and f"{spoiled}: INVALID" in run.out and "1 of 2" in run.err


async def test_a_folder_that_lacks_a_listed_deal_is_not_all_valid(home, anna, gold, strike, tmp_path):
    tids = [(await strike(anna, gold))["tid"] for _ in range(2)]
    await anna("export", "-o", tmp_path / "period")
    (tmp_path / "period" / f"{tids[0]}.odw").unlink()
    run = await home.run("verify", tmp_path / "period")
    assert run.code == 1 and tids[0] in run.out + run.err


async def test_a_sealed_deal_is_shown_only_when_disclosed(home, anna, gold, strike, tmp_path):
    await strike(anna, gold, "--sealed", chat="whisper")
    await anna("export", "-o", tmp_path / "closed")
    run = await home.run("verify", tmp_path / "closed")
    assert run.code == 1 and "sealed" in run.out
    refusal = await anna("export", "--html", "-o", tmp_path / "pages", exit=1)
    assert "--disclose" in refusal["message"] and not (tmp_path / "pages" / "deals.csv").exists()
    await anna("export", "--html", "--disclose", "-o", tmp_path / "pages")
    assert "whisper" in next((tmp_path / "pages").glob("*.html")).read_text()
    assert (await home.run("verify", tmp_path / "pages")).code == 0


async def test_a_forgotten_id_does_not_export_every_deal_under_a_files_name(anna, gold, strike, tmp_path):
    await strike(anna, gold)
    run = await anna.run("export", "-o", tmp_path / "deal.odw")
    assert run.code == 2 and not (tmp_path / "deal.odw").exists()


async def test_a_terminal_shows_progress(home, anna, gold, strike, tmp_path):
    await strike(anna, gold)
    async with Terminal(home, "--as", "anna", "export", "-o", tmp_path / "period") as terminal:
        assert await terminal.ended() == 0
        await terminal.shows("Deals written", without="Exporting")
        for words in "Exporting", "0/1":
            await terminal.wrote(words)


async def test_a_line_with_no_deal_is_exported_whole(relay, anna, gold, tmp_path):
    conv = await anna.call(gold)
    await anna("chat", "GOLD", "no deal today")
    assert len(json.loads((await anna.run("export", "--line", "gold")).out)["frames"]) == 3
    await anna("end", conv)
    await anna("export", "--line", conv[:8].upper(), "-o", tmp_path / "line.json")
    saved = json.loads((tmp_path / "line.json").read_text())
    assert [{"op": "frame"} | frame for frame in saved["frames"]] == await relay.transcript(conv, anna.key)
    assert (saved["format"], saved["version"], saved["relay_pk"]) == ("odw-transcript", 1, relay.pk)
    assert (await anna("export", "--line", "nobody", exit=1))["code"] == "no_such_line"
    (tmp_path / "notes").write_text("mine")
    assert (await anna("export", "--line", conv, "-o", tmp_path / "notes", exit=1))["code"] == "file_exists"


async def test_each_verdict_in_a_folder_says_what_was_dealt(anna, gold, tmp_path):
    await buy(anna, gold, await anna.call(gold))
    await anna("export", "--html", "-o", tmp_path / "all")
    assert "ANNA bought 5 XAU-USD at 3345 from GOLD" in (await anna.run("verify", tmp_path / "all")).out
