"""Keys and business stay private, and other people's text stays inert."""

import asyncio
import fcntl
import json
import os
import pty
import termios

from client import PATIENCE_S, TERMS, Profile

PASSPHRASE = "correct hörse battery"
HOSTILE = "\x1b[2J\x1b]0;x\x07\x9b31m\u202e\u2066\r\nYOU BOUGHT"


async def at_a_terminal(home, args, *answers):
    """Runs a command on a real terminal, answers each prompt, and returns its exit code and the screen."""
    ours, theirs = pty.openpty()
    control = {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
    process = await home.spawn(*args, stdin=theirs, stdout=theirs, stderr=theirs, **control)
    screen, loop = bytearray(), asyncio.get_running_loop()
    loop.add_reader(ours, lambda: screen.extend(os.read(ours, 4096)))
    try:
        async with asyncio.timeout(PATIENCE_S):
            for prompt, answer in answers:
                # Nothing announces that the echo has gone off.
                while prompt.encode() not in screen or termios.tcgetattr(theirs)[3] & termios.ECHO:
                    await asyncio.sleep(0.01)
                os.write(ours, answer.encode() + b"\n")
            await process.wait()
            os.write(theirs, b"<end>")
            while not screen.endswith(b"<end>"):
                await asyncio.sleep(0.01)
    finally:
        loop.remove_reader(ours)
        os.close(ours)
        os.close(theirs)
    return process.returncode, screen.decode()


async def test_a_terminal_asks_for_the_passphrase_and_never_shows_it(home, relay):
    init = ("init", "ANNA", "--relay", relay.url)
    code, screen = await at_a_terminal(home, init, ("Choose", PASSPHRASE), ("again", "slip"))
    assert code == 2 and "differ" in screen and not list(home.path.glob("*/key.json"))
    code, screen = await at_a_terminal(home, init, ("Choose", PASSPHRASE), ("again", PASSPHRASE))
    assert code == 0 and "encrypted under your passphrase" in screen and PASSPHRASE not in screen
    code, screen = await at_a_terminal(home, ["status"], ("Passphrase", PASSPHRASE))
    assert code == 0 and "ANNA is connected" in screen and PASSPHRASE not in screen
    assert (await Profile(home, "default")("status"))["status"]["connected"], "a running handset asks for nothing"


async def test_an_encrypted_key_opens_only_with_its_passphrase(home, relay):
    anna = await home.init("ANNA", relay.url, env={"ODW_PASSPHRASE": PASSPHRASE})
    for anna.env in ({}, {"ODW_PASSPHRASE": "wrong"}):
        assert (await anna("status", exit=1))["code"] == "passphrase"
    anna.env = {"ODW_PASSPHRASE": PASSPHRASE}
    assert (await anna("status"))["status"]["pk"] == anna.pk
    assert not any(PASSPHRASE.encode() in path.read_bytes() for path in anna.folder.iterdir() if path.is_file())


async def test_files_are_private_and_the_log_holds_no_business(proxy, anna, gold, tmp_path):
    await anna.call(gold)
    await anna("chat", "GOLD", "whisper")
    await gold.quote(anna, "/7654.321")
    await anna("mine", "GOLD", "--qty", 5, "--max", 8765.432)
    await anna("export", (await anna.deal())["tid"], "-o", tmp_path / "deal.odw")
    proxy.down = lambda message: [message | {"chain": "0" * 64}] if "body" in message else [message]
    await anna("chat", "GOLD", "whisper", exit=5)
    for path in (anna.folder, *anna.folder.iterdir(), tmp_path / "deal.odw"):
        assert path.stat().st_mode & 0o077 == 0, path
    log = (anna.folder / "line.log").read_text()
    assert "dealing is stopped" in log
    assert not [secret for secret in (anna.key.seed.hex(), "7654.321", "8765.432", "whisper") if secret in log]


async def test_a_counterpartys_control_characters_are_inert(anna, bot, tmp_path):
    conv = await bot.ring(anna.key, note=HOSTILE, side=HOSTILE, product={HOSTILE: HOSTILE})
    await bot.ring(anna.key, instrument=HOSTILE)
    await anna.hears("ring")
    runs = [await anna.run("pickup", conv), await anna.run("quote", conv, "/3345", "--qty", 5, "--firm", "1m")]
    await bot.say(conv, "CHAT", {"text": HOSTILE})
    await bot.say(conv, "MINE", {"quote_seq": 3})
    await bot.say(conv, "DONE", {"terms": TERMS | {"memo" + HOSTILE: HOSTILE}})
    deal = (await anna.deal("disputed"))["deal_id"]
    await bot.say(conv, "END", {"reason": HOSTILE})
    await anna.hears("closed")
    await anna("export", deal, "-o", tmp_path / "deal.odw")
    for args in (["status"], ["tail", "--once"], ["deals", deal], ["export", deal], ["verify", tmp_path / "deal.odw"]):
        runs += [await anna.run(*args), await anna.run("--json", *args)]
    for run in runs:
        assert run.code == 0 and not set(run.out) & set("\x1b\x07\x9b\u202e\u2066\r"), run
        assert "\nYOU BOUGHT" not in run.out
    chat = await anna.hears("chat")
    assert chat["untrusted_text"]["text"] == HOSTILE and "BOUGHT" not in json.dumps(chat["message"])
