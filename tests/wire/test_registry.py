"""Registry documents and the public feeds."""

import asyncio

import pytest
from client import Key, now


async def listing(relay, query):
    return (await relay.read(f"/pub/directory?{query}"))["rows"]


async def test_a_code_is_2_to_16_plain_characters(relay):
    for code in ["", "A", "A" * 17, "A B", "A/B", "éé", "AB\n", 12]:
        await relay.register(Key().document("desk1", code=code), refused="malformed")
    for code in ["a_", "Z-9" + "x" * 13]:
        await relay.register(Key().document("desk1", code=code))


async def test_a_code_is_unique_ignoring_case_and_never_reassigned(relay):
    desk = await relay.desk("Gold")
    await relay.register(desk.key.document("desk1", code="Silver"), refused="code_taken")
    await relay.restart()
    await relay.register(Key().document("desk1", code="gOLD"), refused="code_taken")
    await relay.register(desk.key.document("desk1", code="Gold", name="Gold & Co"))
    assert [row["desk"]["name"] for row in await listing(relay, "code=GOLD")] == ["Gold & Co"]


async def test_one_of_many_claims_to_a_code_wins(relay):
    answers = await asyncio.gather(*[relay.post("/reg/desk", Key().document("desk1", code="GOLD")) for _ in range(10)])
    assert sorted(answer.get("code", "") for _, answer in answers) == [""] + ["code_taken"] * 9


async def test_the_recovery_key_is_fixed_at_first_registration(relay):
    key, recovery = Key(), Key().pk
    await relay.register(key.document("desk1", code="GOLD", recovery_pk=recovery))
    await relay.register(key.document("desk1", code="GOLD"))
    await relay.register(key.document("desk1", code="GOLD", recovery_pk=Key().pk), refused="wrong_state")
    await relay.register(key.document("desk1", code="GOLD", recovery_pk=recovery))


@pytest.mark.parametrize("kind", ["desk1", "agent1", "halt1", "revoke1", "posture1"])
async def test_a_document_must_be_signed_timely_and_newer_than_the_last(relay, kind):
    operator = await relay.desk("GOLD")
    agent = await relay.agent(operator)
    signer = agent.key if kind == "agent1" else operator.key
    fields = {
        "desk1": {"code": "GOLD"},
        "agent1": {"mandate": operator.key.mandate(agent.key)},
        "halt1": {"agent_pk": agent.pk, "halted": True},
        "revoke1": {"mandate_nonce": "one"},
        "posture1": {"on_disconnect": ["off"]},
    }[kind]
    good = signer.document(kind, **fields)
    await relay.register(good | {"added": 1}, refused="bad_signature")
    await relay.register(Key().signed({k: v for k, v in good.items() if k != "sig"}), refused="bad_signature")
    for offset in (-330_000, 330_000):
        await relay.register(signer.document(kind, ts=now() + offset, **fields), refused="clock_skew")
    await relay.register(good)
    await relay.restart()
    await relay.register(good, refused="stale_document")
    await relay.register(signer.document(kind, ts=good["ts"] - 1, **fields), refused="stale_document")


async def test_staleness_is_judged_per_agent(relay):
    operator, ts = await relay.desk(), now()
    for _ in range(2):
        agent = await relay.agent(operator)
        await relay.register(operator.key.document("halt1", agent_pk=agent.pk, halted=True, ts=ts))


async def test_a_document_of_another_kind_is_malformed(relay):
    _, answer = await relay.post("/reg/desk", Key().document("posture1", code="GOLD", on_disconnect=[]))
    assert answer["code"] == "malformed"


async def test_only_a_desk_revokes_or_declares_a_posture(relay):
    await relay.register(Key().document("revoke1", mandate_nonce="one"), refused="unregistered")
    await relay.register(Key().document("posture1", on_disconnect=["off"]), refused="unregistered")


async def test_the_directory_shows_desks_and_agents_by_key_code_and_handle(relay):
    operator, agent = await relay.desk("Gold"), Key()
    posture = operator.key.document("posture1", on_disconnect=["off", "checking"])
    await relay.register(posture)
    await relay.register(agent.document("agent1", handle="bot", mandate=operator.key.mandate(agent)))
    rows = await listing(relay, "")
    assert [(r["pk"], r["code"], r["handle"], r["operator"], r["posture"]) for r in rows] == [
        (operator.pk, "Gold", None, None, posture),
        (agent.pk, "Gold", "bot", operator.pk, posture),
    ]
    assert await listing(relay, "code=gold") == await listing(relay, f"pk={operator.pk}") == rows[:1]
    assert await listing(relay, "code=GOLD/bot") == await listing(relay, f"pk={agent.pk}") == rows[1:]
    assert await listing(relay, "code=gol") == await listing(relay, f"pk={Key().pk}") == []
    twin = Key()
    clash = twin.document("agent1", handle="BOT", mandate=operator.key.mandate(twin))
    await relay.register(clash, refused="code_taken")


async def test_feeds_hold_the_signed_documents_in_order_in_pages_of_500(relay):
    operator = (await relay.desk()).key
    agents = [Key() for _ in range(501)]
    mandates = [operator.mandate(agent) for agent in agents]
    revocations = [operator.document("revoke1", mandate_nonce=f"spare{index}") for index in range(501)]
    for revocation in revocations:
        await relay.register(revocation)
    for agent, mandate in zip(agents, mandates, strict=True):
        await relay.register(agent.document("agent1", mandate=mandate))

    async def whole(feed):
        first = await relay.read(feed)
        rest = await relay.read(f"{feed}?after={first['next']}")
        assert (len(first["rows"]), rest["next"]) == (500, None)
        return first["rows"] + rest["rows"]

    assert await whole("/pub/mandates") == mandates
    assert await whole("/pub/revocations") == revocations
    assert sorted(row["pk"] for row in await whole("/pub/directory")) == sorted(key.pk for key in [operator, *agents])
