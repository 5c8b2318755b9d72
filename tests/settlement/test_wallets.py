"""Keystore files, links, and wallets whose key the handset does not hold."""

import json

import pytest
from client import canonical
from client.chain import START, Contract, Dealer, collar
from client.chain_party import link, sign_text, sign_typed
from eth_account import Account
from eth_account.messages import defunct_hash_message


@pytest.fixture
async def bare(chain, relay, home):
    """A profile with a chain and no wallet."""
    profile = await home.init("BARE", relay.url)
    await chain.configure(profile)
    return profile


async def listed(relay, pk):
    return (await relay.read(f"/pub/directory?pk={pk}"))["rows"][0]["evm_link"]


async def link_outside(profile, address, owner, exit=0):
    text = (await profile("wallet", "link", "--address", address))["message_to_sign"]
    return await profile("wallet", "link", "--address", address, "--signature", sign_text(owner, text), exit=exit)


@pytest.mark.parametrize("kind", ["key", "contract"])
async def test_an_outside_wallet_links_signs_and_settles(chain, bare, gold, kind):
    owner = Account.create()
    safe = await Contract(chain, "PracticeWallet", owner.address).deploy() if kind == "contract" else None
    buyer = Dealer(bare, (safe or owner).address)
    await chain.give_gas(owner.address)
    await chain.fund(buyer.address)
    await link_outside(buyer, buyer.address, owner)
    tid = (await buyer.buy(gold))["tid"]
    await buyer.progress(tid, "must sign the ticket", needs_you=True)
    typed = (await buyer("settle", tid, "--typed-data"))["typed_data"]
    forged = await buyer("settle", tid, "--signature", sign_typed(Account.create(), typed), exit=1)
    assert forged["code"] == "bad_signature"
    await buyer("settle", tid, "--signature", sign_typed(owner, typed))

    async def send_next(what):
        await buyer.progress(tid, f"Your wallet must {what}")
        step = (await buyer("settle", tid))["step"]
        if safe:
            await safe.send(owner.address, "execute", step["to"], bytes.fromhex(step["data"][2:]))
        else:
            await chain.send(owner.address, step["to"], step["data"])

    await send_next("let the contract take 725.00 USDC")
    await buyer.progress(tid, stage="ACTIVE")
    typed = (await buyer("settle", tid, "--price", 3400, "--typed-data"))["typed_data"]
    await gold("settle", tid, "--price", 3400, "--their-signature", sign_typed(owner, typed), "--send")
    await send_next("claim 1,000.00 USDC")
    assert await chain.balance(buyer.address) == START + 275


async def test_a_link_needs_the_wallets_own_signature(chain, relay, bare):
    owner = Account.create()
    safe = await Contract(chain, "PracticeWallet", owner.address).deploy()
    for address in owner.address, safe.address:
        assert (await link_outside(bare, address, Account.create(), exit=1))["code"] == "bad_signature"
    assert await listed(relay, bare.pk) is None


async def test_a_hardware_wallets_recovery_byte_of_0_or_1_is_understood(relay, bare):
    owner = Account.create()
    signature = sign_text(owner, (await bare("wallet", "link", "--address", owner.address))["message_to_sign"])
    raw = f"{signature[:-2]}{int(signature[-2:], 16) - 27:02x}"
    await bare("wallet", "link", "--address", owner.address, "--signature", raw)
    assert (await listed(relay, bare.pk))["sig_evm"] == signature


async def test_linking_another_wallet_does_not_strand_a_funded_deal(chain, anna, tid):
    outside = Account.create()
    text = (await anna("wallet", "link", "--address", outside.address))["message_to_sign"]
    # It may refuse, or go on keeping the deal with the stored wallet.
    await anna.run("wallet", "link", "--address", outside.address, "--signature", sign_text(outside, text))
    await chain.expire(3400)
    await anna("settle", tid, "--send")
    assert await chain.balance(anna.address) == START + 275


async def test_a_replaced_link_is_never_accepted_again(relay, bot):
    old, new = Account.create(), Account.create()
    first, second = link(bot.key, old), link(bot.key, new)
    for document in first, first, second:
        await relay.register(document)
    await relay.restart()
    await relay.register(first, refused="stale_document")
    assert await listed(relay, bot.pk) == second
    unsigned = canonical({name: value for name, value in second.items() if not name.startswith("sig_")})
    back = link(bot.key, old, replaces=defunct_hash_message(text=unsigned).to_0x_hex())
    await relay.register(back)
    assert await listed(relay, bot.pk) == back


async def test_a_dealer_can_go_back_to_its_stored_wallet(relay, anna):
    outside = Account.create()
    await link_outside(anna, outside.address, outside)
    await anna("wallet", "link")
    assert (await listed(relay, anna.pk))["evm_addr"] == anna.address


async def test_a_wallet_that_is_linked_during_a_call_is_the_one_in_the_terms(chain, anna, gold):
    conv, outside = await anna.call(gold), Account.create()
    await chain.fund(outside.address)
    await link_outside(gold, outside.address, outside)
    await anna("chat", conv, "a collar, please")
    await gold.hears("chat")
    await gold("quote", conv, "/3345", "--qty", 5, "--firm", "10m", *(flags := collar()))
    deal = (await anna("mine", conv, "--qty", 5, "--max", 3345, *flags))["deal"]
    assert deal["status"] == "confirmed", deal["untrusted_text"]
    assert json.loads(deal["untrusted_text"]["terms"])["seller"]["evm"] == outside.address


async def test_a_new_wallets_keystore_opens_in_eth_account(relay, home):
    profile = await home.init("ANNA", relay.url, env={"ODW_PASSPHRASE": "pâté 金"})
    address = (await profile("wallet", "new"))["address"]
    keystore = profile.folder / "wallet.json"
    assert Account.from_key(Account.decrypt(keystore.read_text(), "pâté 金")).address == address
    assert json.loads(keystore.read_text())["crypto"]["kdfparams"]["n"] == 2**18, "no easier to guess than the key file"
    assert (await profile("wallet", "link"))["address"] == address
    assert keystore.stat().st_mode & 0o077 == 0
    assert (await profile("wallet", "new", exit=1))["code"] == "wallet_exists"


@pytest.mark.parametrize("form", ["scrypt", "pbkdf2", "hex"])
@pytest.mark.parametrize("saved", [("utf-8", "\n"), ("utf-8-sig", "\r\n")], ids=["plain", "bom-crlf"])
async def test_a_key_from_eth_account_imports(relay, bare, tmp_path, form, saved):
    account, file = Account.create(), tmp_path / "key"
    text = account.key.to_0x_hex()
    if form != "hex":
        text = json.dumps(Account.encrypt(account.key, "secret", kdf=form, iterations=16), indent=2)
    file.write_text(text + "\n", encoding=saved[0], newline=saved[1])
    if form != "hex":
        bare.env = {"ODW_KEYSTORE_PASSWORD": "wrong"}
        assert "password" in (await bare("wallet", "import", file, exit=1))["message"]
    bare.env = {"ODW_KEYSTORE_PASSWORD": "secret"}
    assert (await bare("wallet", "import", file))["address"] == account.address
    assert (await listed(relay, bare.pk))["evm_addr"] == account.address
