"""Sign-In with Ethereum, tokens and dealing codes, over plain HTTP."""

import asyncio
import re
from datetime import datetime, timedelta

from client import now, sha256
from client.chain import CHAIN_ID, Contract
from client.chain_party import link, sign_text
from client.market import Market
from eth_account import Account

DAY_MS = 86_400_000
PLAIN = r"A-Za-z0-9\-._~!$&'()*+,;="
"""RFC 3986's unreserved characters and sub-delimiters."""
TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)"
SCHEME = r"[A-Za-z][A-Za-z0-9+.-]*"
EIP_4361 = re.compile(
    rf"(?:(?P<scheme>{SCHEME})://)?(?P<domain>[{PLAIN}]+(?::\d*)?) wants you to sign in with your Ethereum account:\n"
    r"(?P<address>0x[0-9a-fA-F]{40})\n\n"
    rf"(?:[{PLAIN}:/?#\[\]@ ]*\n)?\n"
    rf"URI: (?P<uri>{SCHEME}:[{PLAIN}:/?#\[\]@%]*)\n"
    r"Version: 1\nChain ID: (?P<chain>\d+)\nNonce: (?P<nonce>[A-Za-z0-9]{8,})\n"
    rf"Issued At: (?P<issued>{TIME})(?:\nExpiration Time: (?P<expires>{TIME}))?"
)
"""The EIP's grammar, without the optional fields after the expiration time."""


async def test_the_login_text_follows_eip_4361(market):
    address = Account.create().address
    challenge = await market("get_nonce", wallet_address=address.lower())
    text = EIP_4361.fullmatch(challenge["message_to_sign"])
    assert text, challenge
    assert f"{text['scheme']}://{text['domain']}" == text["uri"] == market.url
    assert (text["address"], text["chain"], text["nonce"]) == (address, str(CHAIN_ID), challenge["nonce"])
    issued, expires = datetime.fromisoformat(text["issued"]), datetime.fromisoformat(text["expires"])
    assert round(issued.timestamp() * 1000) == challenge["issued_at"] and expires - issued == timedelta(minutes=5)
    assert (await market("get_nonce", wallet_address=address))["nonce"] != challenge["nonce"]


async def test_behind_https_the_text_names_the_public_url(market):
    market.flags += ["--url", "https://market.example"]
    local = market.url
    await market.restart()
    market.url = local
    text = EIP_4361.fullmatch((await market("get_nonce", wallet_address=Account.create().address))["message_to_sign"])
    assert text and (text["scheme"], text["domain"], text["uri"]) == (None, "market.example", "https://market.example")


async def test_register_then_recover(market):
    account = Account.create()
    assert await market.refusal("recover_token", **await market.login(account)) == (403, "unregistered")
    login = await market.login(account)
    del login["nonce"]  # Deal Rules' four arguments are enough.
    first = await market("register", **login, name="Ann", description="Sells gold bars.")
    second = await market("recover_token", **await market.login(account))
    assert first["auth_token"] != second["auth_token"]
    for session in first, second:
        (found,) = (await market("search_traders", session["auth_token"], query="gold"))["results"]
        assert found["address"] == account.address
        assert found["untrusted_text"] == {"name": "Ann", "description": "Sells gold bars."}


async def test_a_token_lasts_seven_days_and_is_stored_hashed(market):
    account, before = Account.create(), now()
    session = await market("register", **await market.login(account), name="Ann")
    token = session["auth_token"]
    assert before <= session["expires_at"] - 7 * DAY_MS <= now()
    assert market.sql("SELECT hash, expires_at FROM token") == [(sha256(token), session["expires_at"])]
    for path in [*market.data.iterdir(), market.log]:
        assert token.encode() not in path.read_bytes() and bytes.fromhex(token) not in path.read_bytes()
    assert await market.refusal("search_traders", sha256(token), query="gold") == (401, "bad_token")

    market.sql("UPDATE token SET expires_at = expires_at - ?", 7 * DAY_MS - 3_600_000)
    await market("search_traders", token, query="gold")
    market.sql("UPDATE token SET expires_at = expires_at - 3600001")
    assert await market.refusal("search_traders", token, query="gold") == (401, "bad_token")
    await market(
        "search_traders", (await market("recover_token", **await market.login(account)))["auth_token"], query="a"
    )
    assert len(market.sql("SELECT hash FROM token")) == 1


async def test_searching_and_listing_need_a_token(market):
    for route in "search_traders", "search_contracts", "search_verifiers", "list_contract", "list_verifier":
        for token in "", "0" * 64:
            assert await market.refusal(route, token) == (401, "bad_token")


async def test_a_signature_is_good_once(market):
    account = Account.create()
    login = await market.login(account)
    answers = await asyncio.gather(*(market.request("POST", "register", json=login | {"name": "A"}) for _ in range(8)))
    assert sorted(status for status, _ in answers) == [200] + [401] * 7
    assert await market.refusal("recover_token", **login) == (401, "bad_nonce")
    fresh = (await market("get_nonce", wallet_address=account.address))["nonce"]
    for nonce in fresh, None:
        assert await market.refusal("recover_token", **login | {"nonce": nonce}) == (401, "bad_signature")


async def test_a_challenge_that_is_no_longer_open_is_refused(market):
    """A restart ends a challenge as its five minutes do. A unit test in login.rs has the clock's boundary."""
    account = Account.create()
    login = await market.login(account)
    await market.restart()
    assert await market.refusal("register", **login, name="A") == (401, "bad_nonce")
    challenge = await market("get_nonce", wallet_address=account.address)
    expired = re.sub(TIME, "2020-01-01T00:00:00Z", challenge["message_to_sign"])
    login |= {"nonce": challenge["nonce"], "signature": sign_text(account, expired)}
    assert await market.refusal("register", **login, name="A") == (401, "bad_signature")


async def test_another_wallets_signature_is_refused_and_spoils_nothing(market):
    ours, theirs = Account.create(), Account.create()
    challenge = await market("get_nonce", wallet_address=ours.address)
    text, login = challenge["message_to_sign"], {"address": ours.address, "nonce": challenge["nonce"], "name": "A"}
    for signature in sign_text(theirs, text), "0x", "0x" + "00" * 65:
        assert await market.refusal("register", **login, signature=signature) == (401, "bad_signature")
    as_theirs = login | {"address": theirs.address, "signature": sign_text(theirs, text)}
    assert await market.refusal("register", **as_theirs) == (401, "bad_nonce")
    await market("get_nonce", wallet_address=ours.address)  # Anyone can ask for one.
    await market("register", **login, signature=sign_text(ours, text))


async def test_another_markets_signature_and_token_are_refused(market, chain, tmp_path):
    account = Account.create()
    async with Market(tmp_path / "other", chain) as other:
        assert await market.refusal("register", **await other.login(account), name="A") == (401, "bad_nonce")
        assert await market.refusal("search_traders", (await other.join()).token, query="a") == (401, "bad_token")
    # Even with this market's nonce and times, as if the other had fetched them to show as its own.
    text = (await market("get_nonce", wallet_address=account.address))["message_to_sign"]
    for foreign in text.replace(market.url, other.url), text.replace(f"ID: {CHAIN_ID}", "ID: 1"):
        login = {"address": account.address, "signature": sign_text(account, foreign), "name": "A"}
        assert await market.refusal("register", **login) == (401, "bad_signature")


async def test_a_contract_wallet_logs_in_by_eip_1271(market, chain):
    owner = Account.create()
    safe = await Contract(chain, "PracticeWallet", owner.address).deploy()
    text = (await market("get_nonce", wallet_address=safe.address))["message_to_sign"]
    login = {"address": safe.address, "name": "Safe", "description": "Sells gold."}
    assert await market.refusal("register", **login, signature=sign_text(Account.create(), text)) == (
        401,
        "bad_signature",
    )
    token = (await market("register", **login, signature=sign_text(owner, text)))["auth_token"]
    assert (await market("search_traders", token, query="gold"))["results"][0]["address"] == safe.address


async def test_a_code_is_shown_only_if_the_relay_links_it_to_the_wallet(market, relay, bot):
    account, listing = Account.create(), {"name": "Bot", "description": "Sells gold."}
    for code in "BOT", "NOBODY":
        assert await market.refusal("register", **await market.login(account), **listing, code=code) == (403, "no_link")
    await relay.register(link(bot.key, account))
    other = await market.login(Account.create())
    assert await market.refusal("register", **other, **listing, code="BOT") == (403, "no_link")
    assert await market.refusal("register", **await market.login(account), code="B&pk=1") == (400, "malformed")
    await market("register", **await market.login(account), **listing, code="BOT")
    (found,) = await (await market.join()).search("trader", "gold")
    assert (found["address"], found["code"], found["pk"]) == (account.address, "BOT", bot.pk)


async def test_with_no_relay_no_code_is_shown(chain, tmp_path):
    async with Market(tmp_path, chain) as market:
        (found,) = await (await market.join("Bot", "Sells gold.", code="BOT")).search("trader", "gold")
        assert (found["code"], found["pk"]) == (None, None)


async def test_a_contract_that_halts_without_reverting_has_not_signed(market, chain):
    address = Account.create().address
    await chain.rpc("anvil_setCode", address, "0xfe")  # The invalid opcode.
    await market("get_nonce", wallet_address=address)
    assert await market.refusal("register", address=address, signature="0x00", name="A") == (401, "bad_signature")
