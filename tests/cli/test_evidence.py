"""An export survives being saved again, and nothing else."""

import copy
import json

import pytest
from client import Key


@pytest.fixture
async def export(anna, gold):
    """CALL, PICKUP, CHAT, QUOTE, MINE, DONE and CONFIRM."""
    await anna.call(gold)
    await anna("chat", "GOLD", "é 金 😀 \x7f")
    await gold.quote(anna)
    await anna("mine", "GOLD", "--qty", 5, "--max", 3346)
    return json.loads((await anna.run("export", (await anna.deal())["tid"])).out)


@pytest.fixture
def verify(home, tmp_path):
    async def run(content, *flags):
        (tmp_path / "deal.odw").write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return await home.run("--json", "verify", tmp_path / "deal.odw", *flags)

    return run


def flipped(text):
    return ("1" if text[0] == "0" else "0") + text[1:]


def changes(frames, at):
    """Every way to spoil one frame, as new lists of frames."""
    frame, before, after = frames[at], frames[:at], frames[at + 1 :]
    edits = [{name: flipped(frame[name])} for name in ("sig", "pk", "chain", "conv", "receipt") if name in frame]
    edits += [{"body": frame["body"] + " "}, {"body": frame["body"].replace('"ts":1', '"ts":2')}, {"seq": at + 2}]
    edits += [{"sig": "zz"}, Key().wrap(frame["body"])]
    if "receipt" in frame:
        edits += [{"rts": frame["rts"] + 1}, {"receipt": None}]
    yield from ([*before, frame | edit, *after] for edit in edits)
    yield before + after
    if after:
        yield [*before, after[0], frame, *after[1:]]
        yield [*before, after[0] | {"seq": at + 1}, frame | {"seq": at + 2}, *after[1:]]


async def test_any_change_to_a_frame_fails_and_names_it(export, verify):
    assert len(export["frames"]) == 7
    for at in range(7):
        for number, frames in enumerate(changes(export["frames"], at)):
            run = await verify(export | {"frames": frames})
            assert (run.code, run.reply["code"]) == (1, "invalid"), (at, number)
            assert f"frame {at + 1}" in run.reply["message"], (at, number, run.out)


async def test_a_changed_claim_fails(export, verify):
    desks = copy.copy(export["desks"])
    desks[0] = desks[0].replace("ANNA", "BANK")
    for edit in (
        {"tid": flipped(export["tid"])},
        {"tid": None},
        {"conv": flipped(export["conv"])},
        {"hit_seq": 4},
        {"relay_pk": Key().pk},
        {"desks": desks},
        {"frames": export["frames"] + export["frames"][-1:]},
        {"format": "other"},
    ):
        assert (await verify(export | edit)).code == 1, edit
    assert "upgrade" in (await verify(export | {"version": 2})).reply["message"]
    assert "not by the key that you gave" in (await verify(export, "--relay-key", Key().pk)).reply["message"]


async def test_another_notary_cannot_sign_the_receipts_again(export, verify):
    notary = Key()
    for frame in export["frames"]:
        frame["receipt"] = notary.sign("odw-receipt1|{conv}|{seq}|{chain}|{rts}".format_map(frame))
    assert "named another relay" in (await verify(export | {"relay_pk": notary.pk})).reply["message"]


async def test_a_byte_order_mark_line_ends_and_indentation_change_nothing(export, verify):
    pretty, expected = json.dumps(export, indent="\t", sort_keys=True), (await verify(export)).reply
    assert expected["valid"]
    for text in (pretty, "\ufeff" + pretty, pretty.replace("\n", "\r\n"), json.dumps(export, ensure_ascii=False)):
        assert (await verify(text)).reply == expected


async def test_an_export_replaces_another_file_only_when_forced(anna, export, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("keep me")
    assert (await anna("export", export["tid"], "-o", notes, exit=1))["code"] == "file_exists"
    assert notes.read_text() == "keep me"
    await anna("export", export["tid"], "-o", notes, "--force")
    assert json.loads(notes.read_text()) == export
