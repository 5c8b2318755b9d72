"""`odw export --html`, in headless Chromium."""

import pytest
from client.chain import collar

MARKUP = '</script><script>document.title="owned"</script><img src="http://127.0.0.1:{port}/x"><b>&amp;</b><!--'


@pytest.fixture
def opened(page, tmp_path):
    """Exports a deal and opens the page, which must ask for nothing else."""
    path, requests = tmp_path / "deal.html", []
    page.on("request", lambda request: requests.append(request.url))

    async def export(profile, tid):
        await profile("export", tid, "--html", "-o", path)
        await page.goto(path.as_uri())
        return path

    yield export
    assert set(requests) == {path.as_uri()}


async def test_a_settled_collar(home, chain, anna, gold, page, opened):
    anna, gold = await chain.equip(anna), await chain.equip(gold)
    tid = (await anna.buy(gold, *collar()))["tid"]
    await anna.progress(tid, stage="ACTIVE")
    await chain.expire(3400)
    trails = [(await side.progress(tid, done=True))["trail"] for side in (anna, gold)]

    for side, trail, gains in (gold, trails[1], ["+725.00", "-775.00"]), (anna, trails[0], ["-725.00", "+775.00"]):
        path = await opened(side, tid)
        labels = await page.locator("#payoff text").all_text_contents()
        assert labels[1:3] == gains and "3345" in labels[0] and "3200" in labels[3] and "3500" in labels[4]
        shown = await page.inner_text("#trail")
        assert trail and all(step["tx"] in shown for step in trail)
    verbs = await page.locator("#timeline td:nth-child(4)").all_inner_texts()
    assert verbs[:6] == ["CALL", "PICKUP", "QUOTE", "MINE", "DONE", "CONFIRM"]
    assert "MINE" in await page.inner_text("#timeline .hit")
    terms = await page.inner_text("#terms")
    assert all(word in terms for word in ("collar1", "strike_low\t3200", anna.address, gold.address))
    verdict = (await home.run("--json", "verify", path)).reply["message"]
    assert verdict.startswith("VALID:") and await page.inner_text("#verdict.proved") == verdict


async def test_markup_is_only_text_and_the_page_verifies(home, relay, anna, gold, strike, page, opened):
    markup = MARKUP.format(port=relay.address.partition(":")[2])
    deal = await strike(anna, gold, "--set", f"memo={markup}", "--note", markup, chat=markup + "\u202e")
    path = await opened(anna, deal["tid"])
    note, chat = await page.locator("#timeline q").all_inner_texts()
    assert note == markup and chat.startswith(markup) and markup in await page.inner_text("#terms")
    assert "\u202e" not in path.read_text() and (await page.title()).startswith("ODW deal")
    assert await page.locator("img, b, script:not([type='application/json'])").count() == 0
    assert (await home.run("verify", path)).code == 0

    path.write_text(await page.content())
    assert (await home.run("verify", path)).code == 0, "as a browser saves it"
    path.write_text(path.read_text().replace("3345.5", "3345.4"))
    assert "INVALID" in (await home.run("verify", path)).err
