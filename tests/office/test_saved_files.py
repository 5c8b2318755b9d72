"""Files read the same after an editor has saved them, and the shell can complete commands."""

import json
import subprocess

import pytest

SAVES = {
    "notepad": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "padded": lambda text: ("\n\n" + text.replace("\n", " \t\n").rstrip()).encode(),
}


@pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
async def test_profiles_keys_and_exports(home, anna, gold, ada, strike, tmp_path, save):
    tid = (await strike(anna, gold, chat="é 金"))["tid"]
    limits = await ada.limits(lambda left: left["supervised"])
    for name, flags in ("deal.odw", []), ("deal.html", ["--html"]):
        await anna("export", tid, "-o", tmp_path / name, *flags)
        (tmp_path / name).write_bytes(save((tmp_path / name).read_text()))
        assert (await home.run("--json", "verify", tmp_path / name)).reply["proof"]["tid"] == tid
    for profile in anna, ada:
        await profile.kill()
        for path in profile.folder / "profile.json", profile.folder / "key.json":
            path.write_bytes(save(json.dumps(json.loads(path.read_text()), indent="\t", sort_keys=True)))
        assert (await profile.status())["pk"] == profile.pk
    assert await ada.limits(lambda left: left["supervised"]) == limits


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("profile.json", lambda text: text.replace("manual_confirm", "manual_confrim").encode(), "manual_confrim"),
        ("profile.json", lambda text: text.encode("utf-16"), "UTF-8"),
        ("profile.json", lambda text: text.replace("{", '{"code": "GOLD",', 1).encode(), "duplicate field `code`"),
        ("key.json", lambda text: (text.rstrip().removesuffix("}") + ",}").encode(), "trailing comma"),
    ],
    ids=["mistyped", "utf-16", "twice", "comma"],
)
async def test_a_spoiled_file_is_named_with_the_cause(anna, name, spoil, cause):
    path = anna.folder / name
    path.write_bytes(spoil(path.read_text()))
    message = (await anna("status", exit=1))["message"]
    assert name in message and cause in message


@pytest.mark.parametrize(("typed", "wanted"), [("doc", "doctor"), ("deals --cs", "--csv"), ("key res", "restore")])
async def test_bash_completes(home, typed, wanted):
    script = f"""{(await home.run("completions", "bash")).out}
        COMP_WORDS=(odw {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        $(complete -p odw | sed 's/.*-F \\([^ ]*\\).*/\\1/') odw "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}"
    """
    run = subprocess.run(["bash", "--norc"], input=script, capture_output=True, text=True)
    assert (run.stdout, run.stderr) == (wanted + "\n", "")


@pytest.mark.parametrize("shell", ["zsh", "fish"])
async def test_other_shells_get_a_script(home, shell):
    assert "supervise" in (await home.run("completions", shell)).out
