"""The published schemas are true, and a handset hits only the product that it asked for."""

import json

import jsonschema
import pytest
from client import body, firm
from client.chain import EXPIRY, collar, terms

ELSEWHERE = "0x" + "11" * 20


def shape(value):
    if isinstance(value, dict):
        return {name: shape(member) for name, member in value.items()}
    return float if type(value) is int else type(value)


@pytest.mark.parametrize(
    ("name", "instrument", "flags"),
    [
        ("freeform1", "XAU-USD", terms(delivery="T+2")),
        ("collar1", "XAU-USD-COLLAR-JUN27", collar(submitter="buyer")),
        ("swap1", "WETH-USDC", terms(schema="swap1")),
    ],
)
async def test_a_schemas_example_is_valid_and_like_a_real_deal(anna, gold, name, instrument, flags):
    (entry,) = (await anna("schemas", name))["schemas"]
    dealt = (await anna.buy(gold, *flags, instrument=instrument))["untrusted_text"]
    real, example = json.loads(dealt["terms"]), entry["example_terms"]
    for instance in real, example:
        jsonschema.validate(instance, entry["terms"])
    assert shape(real) == shape(example)
    assert shape(json.loads(dealt["product"])) == shape(entry["example_product"])
    for field in "schema", "instrument", "qty", "price", "notional_usd", "strike_low", "strike_high", "underlying":
        assert real.get(field) == example.get(field)


async def test_a_quote_that_moves_any_term_is_never_hit(chain, anna, party):
    conv, asked = await party.answer(anna)
    moved = [
        asked | change for change in ({"strike_low": 3199}, {"strike_high": 3501}, {"expiry": EXPIRY * 1000 + 1000})
    ]
    for change in (
        {"pyth_id": "0x" + "11" * 32},
        {"token": {"address": chain.tokens["WETH"].address, "decimals": 18}},
        {"token": asked["settlement"]["token"] | {"decimals": 18}},
        {"oracle": ELSEWHERE},
        {"address": ELSEWHERE},
        {"contract": "CollarDeal", "address": None},
        {"chain_id": 1},
        {"funding_ms": 3_600_000},
        {"submitter": "seller"},
    ):
        moved.append(asked | {"settlement": asked["settlement"] | change})
    for product in [*moved, asked]:
        seq = (await party.line.say(conv, "QUOTE", firm(product=product)))["seq"]
        await anna.hears("quote", lambda event, seq=seq: event["quote"]["seq"] == seq)
        if product is not asked:
            reply = await anna("mine", conv, "--qty", 5, "--max", 3345, "--wait", 0, exit=4)
            assert "other terms" in reply["message"], product
    async with anna.socket() as rpc:
        rpc.send("mine", line=conv, qty="5", max_price="3345")
        assert body(await party.line.hears("MINE")) == {"quote_seq": seq}


async def test_a_callee_quotes_only_on_what_its_operator_allows(chain, anna, gold, party):
    _, asked = await party.answer(anna)
    for change, said in (
        ({"pyth_id": "0x" + "11" * 32}, "feed"),
        ({"token": {"address": ELSEWHERE, "decimals": 6}}, "collateral"),
        ({"oracle": ELSEWHERE}, "oracle"),
        ({"address": ELSEWHERE}, "contract"),
        ({"chain_id": 1}, "chain 1"),
    ):
        conv = await party.line.ring(gold.key, product=asked | {"settlement": asked["settlement"] | change})
        await gold.hears("ring", lambda event, conv=conv: event["conv"] == conv)
        await gold("pickup", conv)
        reply = await gold("quote", conv, "/3345", "--qty", 5, "--firm", "1m", exit=1)
        assert reply["code"] == "not_allowed" and said in reply["message"]


async def test_the_tour_names_each_lifecycle_step(home):
    run = await home.run("demo", "--tour")
    steps = ["HIRED", "DELIVERED", "DISPUTE", "VERDICT", "PAID"]
    steps += ["CONFIRMED", "OPENED", "FUNDED", "FUNDED", "ACTIVE", "SETTLED", "CLAIMED", "CLAIMED"]
    assert run.code == 0
    assert [line.split()[0] for line in run.out.splitlines() if line.split()[:1] and line.split()[0] in steps] == steps
