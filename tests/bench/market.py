"""Search latency, start-up time and memory of a market with many listings: `python tests/bench/market.py BINARY`."""

from __future__ import annotations

import argparse
import asyncio
import itertools
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1])

from client import Home, Json, Relay  # noqa: E402
from client.chain import Chain  # noqa: E402
from client.market import Market  # noqa: E402

VERBS = "Quotes, Reviews, Audits, Translates, Writes, Checks, Prices, Summarises, Repairs, Archives"
THINGS = (
    "gold forwards, smart contracts, legal agreements, product manuals, unit tests, freight invoices, fx options, "
    "research papers, web pages, medical records, tax returns, sales forecasts, podcast transcripts, floor plans, "
    "database schemas, insurance claims, grain futures, job adverts, patent filings, satellite images"
)
CLIENTS = "banks, start-ups, farmers, hospitals, law firms, schools, shipping lines, miners, retailers, charities"
PLACES = "London, Singapore, Nairobi, Toronto, Zurich, Mumbai, Sydney, Dubai, Lima, Tokyo"
TERMS = "Pays in USDC, Fixed price, Two revisions included, No minimum size, Samples on request, Open at weekends"
QUERIES = (
    "{thing}",
    "{thing} for {client}",
    "who in {place} {verb} {thing} at a fixed price",
    "I work with {client} near {place} and need someone reliable who {verb} {thing} and delivers within a few hours",
)
WRITERS = 4
WARM_UP = 10


def descriptions(count: int, chance: random.Random) -> list[str]:
    """All differ. The vocabulary is small, so a query's words match many listings, which is the slow case."""
    choices = list(itertools.product(*(words.split(", ") for words in (VERBS, THINGS, CLIENTS, PLACES, TERMS))))
    return [
        f"{verb} {thing} for {client} in {place}. {terms}, and delivers within {chance.randint(2, 96)} hours."
        for verb, thing, client, place, terms in chance.sample(choices, count)
    ]


def query(chance: random.Random) -> str:
    verb, thing, client, place = (chance.choice(words.split(", ")) for words in (VERBS, THINGS, CLIENTS, PLACES))
    return chance.choice(QUERIES).format(verb=verb.lower(), thing=thing, client=client, place=place)


async def latency(search: Callable[[str], Awaitable[Json]], count: int, chance: random.Random) -> str:
    times = []
    for asked in [query(chance) for _ in range(WARM_UP + count)]:
        began = time.perf_counter()
        answer = await search(asked)
        times.append((time.perf_counter() - began) * 1000)
        assert answer["results"], answer
    cuts = statistics.quantiles(times[WARM_UP:], n=100, method="inclusive")
    return f"p50 {cuts[49]:.1f} ms, p95 {cuts[94]:.1f} ms"


def memory(market: Market) -> str:
    assert market.process
    status = dict(line.split(":", 1) for line in Path(f"/proc/{market.process.pid}/status").read_text().splitlines())
    now, peak = (int(status[name].split()[0]) / 1024 for name in ("VmRSS", "VmHWM"))
    return f"{now:.0f} MiB resident, {peak:.0f} MiB at the peak"


def report(what: str, result: str) -> None:
    print(f"| {what} | {result} |", flush=True)


async def measure(folder: Path, listings: int, searches: int) -> None:
    chance = random.Random(0)
    async with (
        Chain() as chain,
        Relay(folder) as relay,
        Market(folder, chain, "--relay", relay.url) as market,
        Home() as home,
    ):
        print("| What | Result |\n|---|---|")
        waiting = enumerate(descriptions(listings, chance))

        async def write() -> None:
            for number, description in waiting:
                await market.join(f"Desk {number}", description)

        began = time.perf_counter()
        await asyncio.gather(*(write() for _ in range(WRITERS)))
        report(f"Registering {listings:,} traders", f"{listings / (time.perf_counter() - began):.0f} a second")

        await market.kill()
        began = time.perf_counter()
        await market.start()
        report("Start-up", f"{time.perf_counter() - began:.2f} s")
        assert (await market.status())["listings"] > listings

        member, profile = await market.join(), await home.init("BENCH", relay.url)
        report("Search over HTTP", await latency(lambda text: member("search_traders", query=text), searches, chance))
        await profile("market", "register", "--market", market.url)
        through_cli = await latency(lambda text: profile("market", "search-traders", text), searches, chance)
        report("Search from the command line", through_cli)
        report("Memory", memory(market))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the odw binary")
    parser.add_argument("--listings", type=int, default=10_000)
    parser.add_argument("--searches", type=int, default=300, help="how many to time, one after another, on each route")
    options = parser.parse_args()
    os.environ["ODW_BIN"] = options.binary
    with tempfile.TemporaryDirectory(prefix="odw-bench-") as folder:
        asyncio.run(measure(Path(folder), options.listings, options.searches))


if __name__ == "__main__":
    main()
