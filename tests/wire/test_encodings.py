"""Signed strings, signatures, the chain and receipts."""

import json

import pytest
from client import TERMS, Key, canonical, confirmation, deal, firm, kind, new_conv, now, sha256

TEXT = "é 金 😀 \x7f \u2028"
IDENTITY = "01" + "00" * 31
# With the identity point as the key, a lax verifier accepts R = identity, S = 0 for every message.
FITS_ANYTHING = IDENTITY + "00" * 32
GROUP_ORDER = 2**252 + 27742317777372353535851937790883648493


def with_raw_body(line, conv, verb, body):
    return line.key.wrap(canonical(line.envelope(conv, verb, "@")).replace('"@"', body))


@pytest.mark.parametrize("style", [{"ensure_ascii": False, "indent": 1}, {"sort_keys": True}])
async def test_a_signed_string_is_stored_and_delivered_byte_for_byte(relay, style):
    taker, maker, conv = await relay.pair()
    text = json.dumps(taker.envelope(conv, "CHAT", {"text": TEXT}), **style)
    await taker.submit(taker.key.wrap(text))
    assert (await maker.hears("CHAT"))["body"] == text
    await relay.shipped()
    await relay.restart()
    assert (await relay.transcript(conv, maker.key))[-1]["body"] == text


async def test_re_encoded_text_no_longer_fits_its_signature(relay):
    taker, _, conv = await relay.pair()
    frame = taker.frame(conv, "CHAT", {"text": TEXT})
    again = json.dumps(json.loads(frame["body"]), sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    await taker.refused_frame("bad_signature", frame | {"body": again})


async def test_numbers_keep_their_spelling_in_frames(relay):
    taker, maker, conv = await relay.pair()
    for price in ["4.35", "0.1", "1e-05", "3345.0", "3345.10", "1E3", "9007199254740993"]:
        body = f'{{"offer":{price},"qty":5,"firm":true,"valid_until":{now()}}}'
        await maker.submit(with_raw_body(maker, conv, "QUOTE", body))
        assert body in (await taker.hears("QUOTE"))["body"]


async def test_a_document_is_checked_over_pythons_canonical_form_however_it_was_sent(relay):
    extra = {"😀": 1, "\uffff": 2, "Z": [3345.0, 1e-05, 4.35, 1e16, -0.0, 9007199254740993]}
    document = Key().document("desk1", code="GOLD", name=TEXT, attestation=extra)
    sent = json.dumps(document, ensure_ascii=False, indent=2).encode()
    assert (await relay.request("POST", "/reg/desk", data=sent))[0] == 200


async def test_a_documents_numbers_keep_their_spelling_when_it_is_re_sorted(relay):
    key = Key()
    text = f'{{"code":"GOLD","operator_pk":"{key.pk}","ts":{now()},"v":"desk1","x":[1.50,1E3]}}'
    sent = f'{{"sig":"{key.sign(text)}",' + text[1:]
    assert (await relay.request("POST", "/reg/desk", data=sent.replace("1.50", "1.5")))[1]["code"] == "bad_signature"
    assert (await relay.request("POST", "/reg/desk", data=sent))[0] == 200


async def test_ambiguous_json_is_malformed(relay):
    taker, maker, conv = await relay.pair()
    for body in [
        '{"text":"a","text":"b"}',
        r'{"text":"a","\u0074ext":"b"}',
        '{"text":"a","x":[{"k":1,"k":1}]}',
        '{"text":"a","x":NaN}',
        '{"text":"a","x":Infinity}',
        r'{"text":"\ud83d"}',
        r'{"text":"a","x":"\ude00"}',
        '{"text":"a"},"n":99',
        '{"text":"a",}',
    ]:
        await taker.refused_frame("malformed", with_raw_body(taker, conv, "CHAT", body))
    await deal(taker, maker, conv)


async def test_nesting_stops_at_32(relay):
    taker, _, conv = await relay.pair()

    def nested(levels):  # The envelope and the body are two of them.
        return with_raw_body(taker, conv, "CHAT", '{"text":"a","x":' + "[" * (levels - 2) + "]" * (levels - 2) + "}")

    await taker.refused_frame("malformed", nested(33))
    assert (await taker.submit(nested(32)))["seq"] == 3


async def test_hex_is_lowercase_without_a_prefix(relay):
    taker, maker = await relay.desk(), await relay.desk()
    call = {"callee": maker.pk, "instrument": "XAU-USD"}
    for conv in ["0123456789ABCDEF", "0x0123456789abcd", "0123456789abcde", "0123456789abcdef00"]:
        await taker.refused("malformed", conv, "CALL", call)
    frame = taker.frame(new_conv(), "CALL", call)
    for field in ["pk", "sig"]:
        await taker.refused_frame("malformed", frame | {field: frame[field].upper()})


async def test_the_identity_point_is_refused_everywhere(relay):
    ws, _ = await relay.challenge()
    await ws.send_json({"op": "hello", "pk": IDENTITY, "sig": FITS_ANYTHING})
    assert [m.json()["code"] async for m in ws] == ["bad_signature"]
    _, answer = await relay.request("GET", "/pub/inbox", f"ODW {IDENTITY}:{now()}:{FITS_ANYTHING}")
    assert answer["code"] == "bad_signature"
    desk = {"v": "desk1", "operator_pk": IDENTITY, "code": "ANYONE", "ts": now(), "sig": FITS_ANYTHING}
    await relay.register(desk, refused="bad_signature")
    taker, _, conv = await relay.pair()
    frame = taker.frame(conv, "END", {}, **{"from": IDENTITY}) | {"pk": IDENTITY, "sig": FITS_ANYTHING}
    await taker.refused_frame("bad_signature", frame)
    agent = Key()
    mandate = taker.key.mandate(agent) | {"operator_pk": IDENTITY, "sig": FITS_ANYTHING}
    await relay.register(agent.document("agent1", mandate=mandate), refused="mandate_invalid")


async def test_a_signature_has_no_second_form(relay):
    taker, _, conv = await relay.pair()
    frame = taker.frame(conv, "CHECKING", {})
    s = int.from_bytes(bytes.fromhex(frame["sig"][64:]), "little") + GROUP_ORDER
    await taker.refused_frame("bad_signature", frame | {"sig": frame["sig"][:64] + s.to_bytes(32, "little").hex()})


async def test_the_call_is_seq_1_and_starts_the_chain(relay):
    taker, maker = await relay.desk(), await relay.desk()
    conv = await taker.ring(maker)
    call = await maker.hears("CALL")
    assert (call["seq"], call["chain"]) == (1, sha256(sha256("cdp:" + conv) + call["sig"]))


async def test_every_frame_has_a_receipt_except_quote_chat_and_checking(relay):
    taker, maker, conv = await relay.pair()
    await taker.say(conv, "CHAT", {"text": "hi"})
    await maker.say(conv, "CHECKING")
    await maker.say(conv, "OFF")
    await deal(taker, maker, conv)
    hit = await taker.say(conv, "YOURS", await maker.quote(conv))
    await taker.say(conv, "CONFIRM", confirmation(hit, await maker.say(conv, "DONE", {"terms": TERMS})))
    await taker.say(conv, "HALT", {"scope": "conv"})
    await taker.say(conv, "END")
    rows = await relay.transcript(conv, taker.key)
    assert {kind(row) for row in rows if "receipt" not in row} == {"QUOTE", "CHAT", "CHECKING"}


async def test_unknown_fields_are_ignored(relay):
    taker, maker = await relay.desk(novel=1), await relay.desk()
    conv = await taker.talk_to(maker, novel=[1])
    assert (await maker.submit(maker.frame(conv, "QUOTE", firm(novel={}), novel=1) | {"novel": 1}))["seq"] == 3
    await taker.ws.send_json({"op": "resume", "conv": conv, "after": 3, "novel": 1})
    assert (await taker.next("sync"))["seq"] == 3
