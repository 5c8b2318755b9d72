"""The public board in headless Chromium, and the OpenAPI description."""

from client import PATIENCE_S, Key, deal
from client.keys import axe
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator
from playwright.async_api import expect

expect.set_options(timeout=PATIENCE_S * 1000)


async def test_the_board_is_live_inert_and_self_contained_and_says_when_the_relay_goes(relay, page):
    requests, markup = [], "<img src=x onerror=alert(1)>\u202e"
    page.on("request", lambda request: requests.append(request.url))
    await page.goto(relay.url)
    await expect(page.locator("#link")).to_have_text("LIVE")
    await page.evaluate("window.neverReloaded = true")

    key = Key()
    await relay.register(key.document("desk1", code="EVIL", name=markup))
    await relay.register(axe(key, markup, qty_band="<button>1</button>", valid_until=2**63 - 1))
    tid = await deal(*await relay.pair())
    for panel in "#axes", "#directory":
        await expect(page.locator(panel)).to_contain_text(markup[:-1])
    await expect(page.locator("#tape")).to_contain_text(tid[:8])
    assert await page.evaluate("window.neverReloaded")
    assert "\u202e" not in await page.content()
    assert await page.locator("img, form, button, input, select, textarea, iframe").count() == 0

    relay.kill()
    await expect(page.locator("#link")).to_contain_text("NO CONNECTION")
    assert requests and all(url.startswith((relay.url + "/", "data:")) for url in requests)


async def test_openapi_is_valid_and_real_answers_match_it(relay, bot, suspend):
    api = await relay.read("/openapi.json")
    OpenAPIV31SpecValidator(api).validate()
    checked = set()

    def matches(content, value):
        Draft202012Validator(
            content["content"]["application/json"]["schema"] | {"components": api["components"]}
        ).validate(value)

    async def check(path, sent=None, key=None, status=200):
        answer = await (relay.get(path, key) if sent is None else relay.post(path, sent, key))
        operation = api["paths"][path.partition("?")[0]]["get" if sent is None else "post"]
        assert answer[0] == status, answer
        matches(operation["responses"]["200" if status == 200 else "default"], answer[1])
        if "requestBody" in operation:
            matches(operation["requestBody"], sent)
        checked.add(path.partition("?")[0])

    agent = await relay.agent(await relay.desk())
    conv = await agent.talk_to(bot)
    await deal(agent, bot, conv)
    await check("/reg/desk", Key().document("desk1", code="GONE"))
    await check("/reg/desk", Key().document("desk1", code="GONE"), status=409)
    await check("/reg/axe", axe(bot.key, indic_price=3345.5))
    await check("/reg/posture", bot.key.document("posture1", on_disconnect=["off"]))
    await check("/send", bot.frame(conv, "CHAT", {"text": "hi"}), bot.key)
    await check("/tunnel", {})
    await suspend("GONE")
    await relay.shipped()
    for path in f"/status?conv={conv}", f"/pub/cdp_msg?conv={conv}", "/pub/inbox":
        await check(path, key=bot.key)
    await check(f"/status?conv={conv}")
    await check("/pub/inbox", status=401)
    for name in "directory", "mandates", "revocations", "axes", "tape", "chain_events", "templates":
        await check(f"/pub/{name}")
    await check("/status")
    assert checked >= {path for path, methods in api["paths"].items() if "get" in methods}
