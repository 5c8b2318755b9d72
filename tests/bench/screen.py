"""The dealing screen's latency, idle cost and start-up, on a pty: `python tests/bench/screen.py BINARY`."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import fcntl
import itertools
import os
import pty
import random
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1])

from client import PATIENCE_S, Home, Line, Profile, Relay, firm, now, odw_binary  # noqa: E402
from client.ledger import clone_deals  # noqa: E402

ROWS, COLUMNS = 50, 160
QUOTE_EVERY_S = 0.34  # The relay allows 30 frames in 10 s.
IDLE_S = 10
OPENINGS = 5
# Letters that the screen never draws by itself, so seeing one is seeing its echo.
LETTERS = "αβγδεζηθικλμνξοπρστυφχψω"


class Screen:
    """The far end of the pty on which `odw desk` runs."""

    def __init__(self, terminal: int, pid: int) -> None:
        self.terminal, self.pid = terminal, pid

    def until(self, words: str) -> None:
        seen, deadline = b"", time.monotonic() + PATIENCE_S
        while words.encode() not in seen:
            assert select.select([self.terminal], [], [], max(0, deadline - time.monotonic()))[0], f"no {words!r}"
            seen += os.read(self.terminal, 1 << 16)

    def watch(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if select.select([self.terminal], [], [], left)[0]:
                os.read(self.terminal, 1 << 16)


@contextlib.contextmanager
def desk(env: dict[str, str], profile: str) -> Iterator[Screen]:
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
    command = [str(odw_binary()), "--as", profile, "desk"]
    env = env | {"TERM": "xterm-256color"}
    with subprocess.Popen(command, env=env, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True) as run:
        try:
            yield Screen(ours, run.pid)
        finally:
            run.kill()
            os.close(ours)
            os.close(theirs)


def report(what: str, result: str) -> None:
    print(f"| {what} | {result} |", flush=True)


def cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def idle(profile: Profile) -> str:
    with desk(profile.home.env, profile.code) as screen:
        screen.until("LIVE")
        screen.watch(1)
        pids = {"screen": screen.pid, "handset": profile.pid}
        before = {name: cpu_seconds(pid) for name, pid in pids.items()}
        screen.watch(IDLE_S)
        used = {name: cpu_seconds(pid) - before[name] for name, pid in pids.items()}
    return ", ".join(f"{name} {spent * 1000:.1f} ms ({spent / IDLE_S:.2%})" for name, spent in used.items())


def keystrokes(env: dict[str, str], profile: str, count: int) -> str:
    """From the write of a key to the read of its echo, as chat on a line that is being quoted."""
    times, chance = [], random.Random(0)
    with desk(env, profile) as screen:
        screen.until("THEM")
        os.write(screen.terminal, b"\t")
        for letter in itertools.islice(itertools.cycle(LETTERS), count):
            screen.watch(chance.uniform(0.01, 0.04))
            began = time.perf_counter()
            os.write(screen.terminal, letter.encode())
            screen.until(letter)
            times.append((time.perf_counter() - began) * 1000)
            if letter == LETTERS[-1]:
                os.write(screen.terminal, b"\x15")
    cuts = statistics.quantiles(times, n=100, method="inclusive")
    return f"p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms, most {max(times):.1f} ms"


async def under_load(relay: Relay, anna: Profile, lines: int, keys: int) -> None:
    sent = 0

    async def quote(maker: Line, conv: str, delay: float) -> None:
        nonlocal sent
        await asyncio.sleep(delay)
        for tick in itertools.cycle(range(100)):
            due = time.monotonic() + QUOTE_EVERY_S
            await maker.say(conv, "QUOTE", firm(5_000, bid=3300 + tick, offer=3301 + tick))
            maker.unread.clear()
            sent += 1
            await asyncio.sleep(due - time.monotonic())

    calls = []
    async with anna.socket() as rpc:
        for number in range(lines):
            maker = await relay.desk(f"M{number:03}")
            conv = (await rpc("call", code=f"M{number:03}", instrument="XAU-USD", wait_s=0))["line"]["conv"]
            await maker.say(conv, "PICKUP")
            calls.append((maker, conv, QUOTE_EVERY_S * number / lines))
    # The typist has a process of its own, so that it never waits for the quoters' interpreter lock.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        async with asyncio.TaskGroup() as group:
            began, quoters = time.monotonic(), [group.create_task(quote(*call)) for call in calls]
            result = await asyncio.wrap_future(pool.submit(keystrokes, anna.home.env, anna.code, keys))
            rate = sent / (time.monotonic() - began)
            for quoter in quoters:
                quoter.cancel()
    report(f"Keystroke to paint, {lines} lines, {rate:.0f} quotes a second", result)


def opening(profile: Profile) -> float:
    began = time.perf_counter()
    with desk(profile.home.env, profile.code) as screen:
        screen.until("BOUGHT")
        return (time.perf_counter() - began) * 1000


async def long_blotter(relay: Relay, home: Home, deals: int) -> None:
    book, gold = await home.init("BOOK", relay.url), await home.init("GOLD", relay.url)
    await book.call(gold)
    await gold.quote(book)
    await book("mine", "GOLD", "--qty", 5, "--max", 3346)
    await book.deal()
    await clone_deals(book, deals - 1, now() - deals * 300_000, 300_000)
    report(f"First paint of {deals:,} deals, starting the handset", f"{opening(book):.0f} ms")
    await book.status()
    times = [opening(book) for _ in range(OPENINGS)]
    report("The same with the handset running", f"median {statistics.median(times):.0f} ms, most {max(times):.0f} ms")
    began = time.perf_counter()
    sheet, _ = await (await home.spawn("--as", book.code, "deals", "--csv")).communicate()
    assert sheet.count(b"\n") == deals + 1
    report("`odw deals --csv` over them", f"{time.perf_counter() - began:.2f} s, {len(sheet) / 1e6:.0f} MB")


async def measure(folder: Path, lines: int, keys: int, deals: int) -> None:
    async with Relay(folder) as relay, Home() as home:
        print("| What | Result |\n|---|---|")
        anna = await home.init("ANNA", relay.url)
        report(f"CPU over {IDLE_S} s idle", idle(anna))
        await under_load(relay, anna, lines, keys)
        await anna.kill()
        await long_blotter(relay, home, deals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the odw binary")
    parser.add_argument("--lines", type=int, default=50)
    parser.add_argument("--keys", type=int, default=1_000)
    parser.add_argument("--deals", type=int, default=100_000)
    options = parser.parse_args()
    os.environ["ODW_BIN"] = options.binary
    with tempfile.TemporaryDirectory(prefix="odw-bench-") as folder:
        asyncio.run(measure(Path(folder), options.lines, options.keys, options.deals))


if __name__ == "__main__":
    main()
