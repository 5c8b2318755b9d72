"""Values are read as people type them, and stay exact."""

import json
from decimal import Decimal

import pytest


def body(frame):
    return json.loads(frame["body"], parse_float=Decimal)["body"]


async def test_grouped_digits_suffixes_and_lower_case_are_read(anna, bot):
    conv = (await anna("call", "bot", "xau-usd", "--qty", "2m", "--wait", 0))["line"]["conv"]
    call = body(await bot.hears("CALL"))
    assert (call["instrument"], call["qty"]) == ("XAU-USD", 2_000_000)
    await bot.say(conv, "PICKUP")
    await anna.hears("pickup")
    await anna("quote", " Bot ", "3.344,50/3,345.50", "--qty", "5k", "--firm", "5s")
    quote = body(await bot.hears("QUOTE"))
    assert (quote["bid"], quote["offer"], quote["qty"]) == (3344.5, 3345.5, 5000)


@pytest.mark.parametrize(
    ("typed", "why"),
    [("3,345", "write 3345 or 3.345"), ("0", "above zero"), ("1,23,456", "threes"), ("0.1234567890123456", "round")],
)
async def test_a_doubtful_price_is_refused_with_the_reason(home, typed, why):
    run = await home.run("mine", "BOT", "--qty", 5, "--max", typed)
    assert run.code == 2 and why in run.err


@pytest.mark.parametrize(
    ("price", "qty", "worth"),
    [("4.35", "100", "435.00"), ("0.1", "3", "0.30"), ("1", "9007199254740993", "9,007,199,254,740,993.00")],
)
async def test_amounts_stay_exact_from_the_keyboard_to_the_evidence(anna, gold, tmp_path, price, qty, worth):
    await anna.call(gold)
    await gold.quote(anna, "/" + price, qty)
    reply = await anna("mine", "GOLD", "--qty", qty, "--max", price)
    assert (reply["deal"]["price"], reply["deal"]["qty"]) == (price, qty) and f"= {worth} USD" in reply["message"]
    await anna("export", (await anna.deal())["tid"], "-o", tmp_path / "deal.odw")
    proof = (await anna("verify", tmp_path / "deal.odw"))["proof"]
    assert (Decimal(proof["price"]), proof["qty"]) == (Decimal(price), qty)


async def test_sizes_that_a_double_would_confuse_differ(anna, bot, conv):
    await bot.quote(conv, qty=9007199254740992)
    await anna.hears("quote")
    reply = await anna("mine", "BOT", "--qty", 9007199254740993, "--max", 3346, "--wait", 0, exit=4)
    assert "for 9007199254740992, not 9007199254740993" in reply["message"]
