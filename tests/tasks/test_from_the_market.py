"""Strangers find each other in the market, and a hire follows from the results alone."""

from client.agent import Mcp
from client.hiring import CHECK, GOOD, REWARD, Job, allow
from client.market import Market


async def test_search_ask_two_verifiers_hire_deliver_and_pay(chain, relay, operator, employ, enlist, judge, tmp_path):
    dear = await enlist("DEAR")
    await allow(operator, dear)
    ada, bob, cyd = [await employ(handle) for handle in ("ada", "bob", "cyd")]
    async with Market(tmp_path, chain, "--relay", relay.url) as market:
        for hand, listing in (
            (bob, {"description": "I write short research notes on precious metals"}),
            (cyd, {"description": "I design logos and icons"}),
            (ada, {}),
        ):
            hand.mcp = await Mcp.start(hand.profile, "--market", market.url)
            assert (await hand.mcp("register", **listing))["outcome"] == "ok"
        for verifier, fee in (judge, 2), (dear, 3):
            await verifier.kill()
            assert (await (await Mcp.start(verifier, "--market", market.url))("register"))["outcome"] == "ok"
            await verifier("market", "list-verifier", "--name", verifier.code, "--description", "Checks text files")
            await verifier.serve(fee=fee)
        worker = (await ada.mcp("search_traders", query="someone to draft a report about gold"))["results"][0]
        verifiers = (await ada.mcp("search_verifiers", query="test a document", spec="CommandSpec"))["results"]
    assert worker["address"] == bob.address

    wallets = ",".join(found["address"] for found in verifiers)
    quotes = (await ada.mcp("request_sign", worker=worker["code"], params=CHECK, verifier_address=wallets))["quotes"]
    assert [(quote["verifier"], quote["fee"]) for quote in quotes] == [("JUDGE", "2"), ("DEAR", "3")]
    job = Job(chain, ada, bob, judge)
    deal = await job.delivered(quote=quotes[0]["quote"], worker=worker["code"])
    assert (await ada.act(deal, "read"))["untrusted_text"]["text"] == GOOD
    await ada.act(deal, "pay")
    await job.gains(-REWARD, REWARD)
