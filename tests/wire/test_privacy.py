"""No anonymous response or log holds a price, chat, or a conversation id that the asker did not supply."""

import json

from client import confirmation, firm

PRICE, CHAT = 7391.8264, "the vault opens at dawn"


async def test_prices_chat_and_conversation_ids_stay_out_of_logs_and_anonymous_answers(relay):
    taker, maker = await relay.desk(), await relay.desk()
    conv = await taker.talk_to(maker, note=CHAT)
    await taker.say(conv, "CHAT", {"text": CHAT})
    await taker.refused("malformed", conv, "QUOTE", firm(bid=PRICE, offer=CHAT))
    await taker.refused("too_large", conv, "CHAT", {"text": CHAT * 200})
    await taker.ws.send_str(f"{CHAT} {PRICE}")
    await taker.next("reject")
    hit = await taker.say(conv, "MINE", await maker.quote(conv, offer=PRICE))
    done = await maker.say(conv, "DONE", {"terms": {"price": PRICE}})
    mismatch = await taker.refused("terms_mismatch", conv, "CONFIRM", confirmation(hit, done) | {"terms": {}})
    await taker.say(conv, "CONFIRM", confirmation(hit, done))
    await relay.shipped()
    await relay.restart()

    feeds = ["directory", "mandates", "revocations", "inbox", "cdp_msg"]
    unasked = [await relay.get(path) for path in ["/status", *(f"/pub/{feed}" for feed in feeds)]]
    asked = [await relay.get(f"{path}?conv={conv}") for path in ["/status", "/pub/cdp_msg"]]
    public = json.dumps(unasked) + relay.log.read_text()
    assert conv not in public
    for secret in (str(PRICE), CHAT):
        assert secret not in public + json.dumps([asked, mismatch])
    assert taker.pk not in json.dumps(asked)
