"""Listings and the three searches, over plain HTTP."""

import json
import re
import sqlite3
from pathlib import Path

from client.chain import STRANGER
from client.market import another_spec, task_deal
from eth_account import Account

KINDS = ("trader", "contract", "verifier")
MALFORMED = (400, "malformed")
COMMON_WORDS = (
    "a an and are at be by can for from i in is it me my need of on or some someone that the this to want who with"
)
"""Those that the market leaves out of its keyword match."""
QUALITY_FLOOR = 0.75
"""Guards today's 77% against getting worse. The target is 90%, which search misses: see docs/market.md."""


def names(results):
    return [found["untrusted_text"]["name"] for found in results]


async def test_meaning_finds_what_shares_no_word_and_the_parts_add_up(market):
    await market.join("Aurum", "Sells bullion bars.")
    await market.join("Lingua", "Translates French documents into English.")
    member = await market.join("Rusty", "Fixes compiler errors in Rust programs.")
    results = await member.search("trader", "buy gold")
    assert names(results)[0] == "Aurum" and results[0]["score"]["keyword"] == 0
    worded = await member.search("trader", "translating documents")
    assert names(worded)[0] == "Lingua" and worded[0]["score"]["keyword"] > 0
    for ranked in results, worded:
        totals = [found["score"].pop("total") for found in ranked]
        assert totals == sorted(totals, reverse=True) == [sum(found["score"].values()) for found in ranked]
    assert names(await member.search("trader", "buy gold", limit=1)) == ["Aurum"]


async def test_a_trader_changes_and_withdraws_its_listing(market):
    member = await market.join("Ann", "Sells gold.")
    await market.join("Only looking")

    async def change(**fields):
        await market("register", **await market.login(member.account), **fields)
        return await member.search("trader", "gold")

    assert (await change(name="Anna"))[0]["untrusted_text"] == {"name": "Anna", "description": "Sells gold."}
    (found,) = await change(description="Walks dogs.")
    assert found["untrusted_text"] == {"name": "Anna", "description": "Walks dogs."} and found["score"]["keyword"] == 0
    assert await change(description="") == []


async def test_contracts_are_filtered_by_every_tag(market, chain):
    member = await market.join()
    for fee, name, tags in (1, "Art", ["Design", " fixed  price "]), (2, "Logos", ["design", "DESIGN"]):
        address = (await task_deal(chain, fee)).address
        await member("list_contract", address=address, name=name, description="Escrow for drawings.", tags=tags)
    assert sorted(names(await member.search("contract", "escrow"))) == ["Art", "Logos", "ODW TaskDeal"]
    assert sorted(names(await member.search("contract", "escrow", tags=["design"]))) == ["Art", "Logos"]
    (found,) = await member.search("contract", "escrow", tags=["DESIGN", "Fixed Price"])
    assert found["untrusted_text"]["tags"] == ["design", "fixed price"] and found["specs"] == ["0x" + "0" * 40]
    assert await member.search("contract", "escrow", tags=["design", "task"]) == []


async def test_a_contract_must_implement_the_interface_and_be_nobody_elses(market, chain):
    first, second, words = await market.join(), await market.join(), {"name": "Mine", "description": "Escrow."}
    for address in STRANGER, chain.tokens["USDC"].address, "0x12", None:
        assert await first.refusal("list_contract", address=address, **words) == MALFORMED
    ours, standard = await task_deal(chain, 1), await task_deal(chain)
    await first("list_contract", address=ours.address, **words)
    for contract in ours, standard:
        assert await second.refusal("list_contract", address=contract.address, **words) == (403, "taken")
    await first("list_contract", address=ours.address, name="Mine", description="")
    assert [found["address"] for found in await first.search("contract", "escrow")] == [standard.address]


async def test_verifiers_are_found_by_query_spec_or_both(market, chain, spec):
    other = await another_spec(chain)
    for name, description, specs in (
        ("Tester", "Runs unit tests on code.", [spec]),
        ("Reader", "Checks translations for accuracy.", [spec, other]),
        ("Viewer", "Checks photographs for sharpness.", [other]),
    ):
        member = await market.join()
        await member("list_verifier", name=name, description=description, specs=specs)
    assert names(await member.search("verifier", "is this picture blurry"))[0] == "Viewer"
    assert sorted(names(await member.search("verifier", spec=spec.lower()))) == ["Reader", "Tester"]
    assert names(await member.search("verifier", "does my program work", spec=spec)) == ["Tester", "Reader"]
    assert await member.search("verifier", spec=STRANGER) == []
    for neither in {}, {"query": "  "}:
        status, answer = await market.request("POST", "search_verifiers", member.token, json=neither)
        assert status == 400 and "`query`" in answer["error"] and "`spec`" in answer["error"]
    for specs in [], [STRANGER], [chain.tokens["USDC"].address], ["nonsense"], [spec] * 11:
        assert await member.refusal("list_verifier", name="V", description="Checks.", specs=specs) == MALFORMED


async def test_bad_and_oversized_input_is_refused(market, chain):
    member = await market.join("x" * 80, "é" * 1000)
    await member.search("trader", "é" * 500, limit=50)
    for search in (
        *({}, {"query": ""}, {"query": 5}, {"query": "x" * 501}, {"query": "a", "page": 2}),
        *({"query": "a", "limit": limit} for limit in (0, 51, -1, 2**64, "3")),
        *({"query": "a", "tags": ["t"]}, {"query": "a", "spec": STRANGER}),
    ):
        assert await member.refusal("search_traders", **search) == MALFORMED, search
    assert await member.refusal("search_verifiers", spec="CommandSpec") == MALFORMED
    for fields in {"name": " "}, {"name": "x" * 81}, {"name": "x", "description": "x" * 1001}:
        assert await market.refusal("register", **await market.login(Account.create()), **fields) == MALFORMED
    assert await market.refusal("register", address=member.address, signature="zz") == MALFORMED
    assert await market.refusal("get_nonce", wallet_address="0x12") == MALFORMED
    listing = {"address": (await task_deal(chain, 1)).address, "name": "x", "description": "x"}
    for tags in ["x" * 41], list("abcdefghijk"):
        assert await member.refusal("list_contract", **listing, tags=tags) == MALFORMED
    for data in b"", b"{", b"null", b"\xff\xfe", b"[" * 10_000, b'{"query": "\\ud800"}':
        status, answer = await market.request("POST", "search_traders", member.token, data=data)
        assert (status, answer["code"]) == MALFORMED
    assert await market.refusal("nowhere") == (404, "not_found")
    assert (await market.request("GET", "register"))[0] == 405


async def test_a_search_takes_no_more_tags_than_a_listing(market):
    assert await (await market.join()).refusal("search_contracts", query="a", tags=["task"] * 11) == MALFORMED


async def test_a_huge_body_is_refused(market):
    data = json.dumps({"wallet_address": STRANGER}).encode() + b" " * 1_000_000
    status, answer = await market.request("POST", "get_nonce", data=data)
    assert (status, answer["code"]) == (413, "too_large")


async def test_an_accent_matches_however_it_was_typed(market):
    await market.join("Aurum", "Sells bullion bars.")
    await market.join("Rusty", "Fixes compiler errors.")
    member = await market.join("Ann", "Writes your r\u00e9sum\u00e9.")
    for query in "r\u00e9sum\u00e9", "re\u0301sume\u0301", "RESUME":
        found = await member.search("trader", query)
        assert names(found)[0] == "Ann" and found[0]["score"]["keyword"] > 0, query


async def test_a_query_is_never_read_as_syntax(market):
    member = await market.join("Ann", 'Sells "gold"; DROP TABLE listing; -- \0 NEAR(')
    for query in (
        *('"', '"gold', "gold*", "gold AND", "NOT gold", "OR", "NEAR(gold silver, 2)", "text:gold", "^gold", "-gold"),
        *("{a b}:c", "'; DROP TABLE listing; --", "%", "the", "gold\0bar", "金を買う", "🙂", "\u200b", "²½", "İ", "ा"),
        "g " * 250,
    ):
        assert names(await member.search("trader", query)) == ["Ann"], query


async def test_quality_on_the_labelled_set(market, chain, spec, capsys):
    folder = Path(__file__).parent / "search"
    listings, queries = (
        [json.loads(line) for line in (folder / f"{name}.jsonl").read_text().splitlines()]
        for name in ("listings", "queries")
    )
    ids, keywords = {}, sqlite3.connect(":memory:")
    for kind in KINDS:
        keywords.execute(f"CREATE VIRTUAL TABLE {kind} USING fts5(id UNINDEXED, text, tokenize = 'porter unicode61')")
    for number, listing in enumerate(listings, 1):
        kind, name, description, tags = (listing.get(key, []) for key in ("kind", "name", "description", "tags"))
        member = await market.join(name, description if kind == "trader" else None)
        address = (await task_deal(chain, number)).address if kind == "contract" else member.address
        if kind == "contract":
            await member("list_contract", address=address, name=name, description=description, tags=tags)
        elif kind == "verifier":
            await member("list_verifier", name=name, description=description, specs=[spec])
        ids[address] = listing["id"]
        keywords.execute(f"INSERT INTO {kind} VALUES (?, ?)", (listing["id"], " ".join([name, description, *tags])))

    async def by_market(kind, query):
        return [ids.get(found["address"]) for found in await member.search(kind, query, limit=3)]

    async def by_keyword(kind, query):
        words = [f'"{word}"' for word in re.findall(r"[^\W_]+", query.lower()) if word not in COMMON_WORDS.split()]
        sql = f"SELECT id FROM {kind} WHERE {kind} MATCH ? ORDER BY bm25({kind}) LIMIT 3"
        return [row[0] for row in keywords.execute(sql, [" OR ".join(words)])]

    share, report = {}, [""]
    for half in "tuning", "held_out":
        asked = [query for query in queries if query["half"] == half]
        for name, search in ("market", by_market), ("keywords alone", by_keyword):
            answers = [(query["want"], await search(query["kind"], query["query"])) for query in asked]
            first, three = (sum(want in top[:depth] for want, top in answers) for depth in (1, 3))
            share[half, name] = three / len(asked)
            report.append(f"{half}, {name}: of {len(asked)}, {three} in the top three and {first} first")
    keywords.close()
    with capsys.disabled():
        print("\n".join(report))
    assert share["held_out", "market"] >= QUALITY_FLOOR > share["held_out", "keywords alone"]
