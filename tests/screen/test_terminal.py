"""Whatever others send and whatever dies, the terminal stays sound and the screen stays truthful."""

import os
import signal
import subprocess
import unicodedata

import pytest
from client import Key, eventually
from client.keys import axe

HOSTILE = "\x1b[2J\x1b]2;owned\x07\x9b31m\u202e\u2066\r\n"
OBEYED = ("\x1b]2;", "\x9b", "\u202e", "\u2066")


def columns(text):
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def assert_framed(text):
    for row in text.splitlines()[1:-3]:
        assert columns(row) == 80 and row[-1] in "│┐┘", text
    assert all(row[39:42].count("│") == 2 for row in text.splitlines()[2:14]), text


async def test_escapes_and_bidi_controls_are_inert(relay, anna, bot, screen, conv):
    key = Key()
    await relay.register(key.document("desk1", code="EVIL", name=HOSTILE))
    await relay.register(axe(key, qty_band="\x1b]2;owned\x07\x9b\u202e"))
    await bot.say(conv, "CHAT", {"text": HOSTILE + " chatted"})
    assert_framed(await screen.shows("chatted"))
    await bot.ring(anna.key, instrument=HOSTILE, note=HOSTILE + " noted", product={HOSTILE: HOSTILE})
    await screen.shows("RINGING")
    await screen.press("Tab")
    assert_framed(await screen.shows("noted"))
    for pane in "axes", "desks":
        await screen.enter("/" + pane)
        assert_framed(await screen.shows(pane.upper(), "EVIL"))
    await screen.wrote("EVIL")
    printed = [await anna.run(*args) for args in (["who"], ["axe", "list"], ["status"], ["tail", "--once"])]
    for output in screen.output, *(run.out + run.err for run in printed):
        assert not [sequence for sequence in OBEYED if sequence in output]
    assert await screen.ask("#{pane_title}") != "owned"


async def test_wide_characters_keep_the_frame(anna, bot, screen, conv):
    for text in "金" * 60, "x" + "価格😀" * 20, "e\u0301" * 50, "last":
        await bot.say(conv, "CHAT", {"text": text})
    await screen.shows("last")
    await screen.paste("買" * 70 + "end")
    text = await screen.shows("買end", "金金", "価格😀")
    assert_framed(text)
    assert columns(text.splitlines()[-1]) == int(await screen.ask("#{cursor_x}")) < 80


async def test_a_small_window_says_so_and_a_larger_one_is_filled(screen):
    await screen.tmux("resize-window", "-x", 30, "-y", 5)
    await screen.shows("Make this window")
    await screen.tmux("resize-window", "-x", 80, "-y", 24)
    assert_framed(await screen.shows("LINES", "flat", "F1: help"))


@pytest.mark.parametrize("how", ["/quit", "C-c", "SIGTERM", "SIGABRT", "SIGSEGV", "SIGKILL"])
async def test_quotes_die_with_the_screen_and_the_terminal_is_restored(anna, bot, screen, conv, how):
    await screen.paste("/q 1/2 5 10min\n", marked=False)
    await screen.shows("ARMED: QUOTE")
    await screen.press("Enter")
    await bot.hears("QUOTE")
    if how == "/quit":
        await screen.enter(how)
    elif how == "C-c":
        await screen.press(how)
    else:
        os.kill(screen.pid, signal.Signals[how])
        if how == "SIGSEGV":
            # Rust's stack guard lets the first go by, since a true fault comes again.
            await screen.press("Tab")
            if "exit " not in await screen.text():
                os.kill(screen.pid, signal.SIGSEGV)
    await bot.hears("OFF")
    if how in ("/quit", "C-c", "SIGTERM"):
        assert await screen.ended() == 0
        assert await screen.left_over() == []
        return
    # A child of the dead screen restores the terminal, perhaps after the shell has printed and noted its settings.
    await screen.wrote(f"exit {128 + signal.Signals[how]}.")
    await eventually(lambda: screen.ask("#{alternate_on}#{cursor_flag}"), lambda flags: flags == "01")
    settings = subprocess.check_output(["stty", "-g", "-F", await screen.ask("#{pane_tty}")], text=True)
    assert settings == (screen.folder / "before").read_text()
    assert set(await screen.left_over()) <= {"raw mode"}


async def test_a_lost_relay_is_shown_disarms_and_comes_back(relay, bot, screen, conv):
    await bot.quote(conv)
    await screen.shows("THEM")
    await screen.press("F3")
    await screen.shows("ARMED: YOU BUY")
    relay.kill()
    await screen.shows("OFFLINE", "DISARMED", without="LIVE")
    await relay.restart(bot)
    await bot.say(conv, "CHAT", {"text": "back again"})
    await screen.shows("ANNA  LIVE", "back again")


async def test_a_relay_that_hangs_is_shown(relay, screen):
    relay.process.send_signal(signal.SIGSTOP)
    await screen.shows("RELAY SILENT", without="LIVE")
    relay.process.send_signal(signal.SIGCONT)
    await screen.shows("ANNA  LIVE")


async def test_a_lost_handset_is_shown_and_started_again(anna, bot, screen, conv):
    await screen.type("kept")
    await anna.kill()
    await screen.wrote("NO HANDSET")
    await bot.say(conv, "CHAT", {"text": "still there?"})
    await screen.shows("ANNA  LIVE", "still there?", "BOT> kept")
    await screen.press("Enter")
    await bot.hears("CHAT")


async def test_without_a_terminal_it_says_what_to_use(anna):
    run = await anna.run("desk")
    assert run.code == 2 and "odw tail" in run.err and "\x1b" not in run.out
