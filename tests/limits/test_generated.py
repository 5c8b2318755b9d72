"""Generated requests get an answer or a refusal: never a 5xx, and never a hang.

`ODW_SEED` picks other cases, and `ODW_EXAMPLES` says how many to make for each route and mode.
"""

import asyncio
import collections
import contextlib
import json
import os

import requests
import schemathesis
from client import PATIENCE_S, deal, now
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

SEED = int(os.environ.get("ODW_SEED", 1))
EXAMPLES = int(os.environ.get("ODW_EXAMPLES", 20))


def for_each(cases, check):
    options = {"database": None, "deadline": None, "phases": [Phase.generate], "suppress_health_check": HealthCheck}

    @seed(SEED)
    @settings(max_examples=EXAMPLES, **options)
    @given(cases)
    def run(case):
        check(case)

    run()


class Caller(requests.Session):
    """Checks each answer, and counts their statuses."""

    def __init__(self):
        super().__init__()
        self.trust_env, self.statuses = False, collections.Counter()

    def send(self, request, **options):
        reply = super().send(request, **options | {"timeout": PATIENCE_S})
        self.statuses[reply.status_code] += 1
        assert reply.status_code < 500, (request.url, request.body, reply.text)
        assert reply.ok or (reply.json()["code"] and reply.json()["error"]), (request.url, request.body, reply.text)
        return reply

    def report(self):
        print(f"{self.statuses.total()} requests: {dict(sorted(self.statuses.items()))}")


async def test_requests_from_the_relays_openapi_description(relay):
    taker, maker, conv = await relay.pair()
    await deal(taker, maker, conv)
    schema, caller = schemathesis.openapi.from_dict(await relay.read("/openapi.json")), Caller()
    key = (await relay.desk()).key

    def session():
        """A tunnel that has said hello, and so has a welcome to poll for."""
        post = lambda path, **more: requests.post(relay.url + path, timeout=PATIENCE_S, **more).json()  # noqa: E731
        bearer = {"Authorization": "Bearer " + post("/tunnel")["session"]}
        post("/tunnel/send", json=[relay.hello(key, post("/tunnel/poll", headers=bearer)[0])], headers=bearer)
        return bearer["Authorization"]

    def signed(request):
        is_tunnel = request.path_url.startswith("/tunnel/")
        authorization = session() if is_tunnel else relay.authorization(taker.key, request.method, request.path_url)
        request.headers["Authorization"] = authorization
        return request

    def check(case):
        query = case.query or {}
        # A long poll would be silent for 30 s, as it should be.
        with contextlib.suppress(KeyError, TypeError, ValueError):
            waits = query["wait"] if isinstance(query["wait"], list) else [query["wait"]]
            if any(float(wait) > 0 for wait in waits):
                query["wait"] = 0
        case.call(base_url=relay.url, session=caller)

        # Again with good credentials, since the first went no further than the check of a signature.
        if "conv" in query:
            query["conv"] = conv
        if isinstance(case.body, dict) and case.path.startswith("/reg/"):
            signer = "agent_pk" if case.path == "/reg/agent" else "operator_pk"
            document = {name: value for name, value in case.body.items() if name != "sig"}
            with contextlib.suppress(TypeError, ValueError):
                case.body = key.signed(document | {signer: key.pk, "ts": now()})
        case.call(base_url=relay.url, session=caller, auth=signed)

    def run():
        for operation in schema.get_all_operations():
            for mode in GenerationMode:
                if mode == GenerationMode.POSITIVE or operation.ok().query or operation.ok().body:
                    for_each(operation.ok().as_strategy(generation_mode=mode), check)

    with caller:
        await asyncio.to_thread(run)
    caller.report()
    assert caller.statuses[200] and caller.statuses[400]
    await deal(*await relay.pair())


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


async def test_requests_to_the_market(market):
    """The market serves no description, so these bodies follow its manual."""
    member, caller = await market.join("Lingua", "Translates contracts."), Caller()
    words = st.text(min_size=1) | st.sampled_from(['"', "a AND", "*", "NEAR(", "\0", "\u0301" * 500, "\ufdfa" * 500])
    address = st.just(member.address) | st.binary(min_size=20, max_size=20).map(lambda raw: "0x" + raw.hex())
    signature = st.binary(min_size=64, max_size=66).map(lambda raw: "0x" + raw.hex())
    limit, tags = st.integers(0, 51), st.lists(words, max_size=11)
    login, listing = {"address": address, "signature": signature}, {"name": words, "description": words}
    routes = {
        "get_nonce": {"wallet_address": address},
        "register": login | listing | {"code": words},
        "recover_token": login,
        "list_contract": listing | {"address": address, "tags": tags},
        "list_verifier": listing | {"specs": st.lists(address, max_size=11)},
        "search_traders": {"query": words, "limit": limit},
        "search_contracts": {"query": words, "limit": limit, "tags": tags},
        "search_verifiers": {"query": words, "limit": limit, "spec": address},
    }
    caller.headers["Authorization"] = f"Bearer {member.token}"

    def run():
        for route, fields in routes.items():
            spoiled = st.fixed_dictionaries({}, optional={name: good | ANYTHING for name, good in fields.items()})
            for bodies in st.fixed_dictionaries(fields), spoiled:
                for_each(bodies, lambda body, url=f"{market.url}/{route}": caller.post(url, data=json.dumps(body)))

    with caller:
        await asyncio.to_thread(run)
    caller.report()
    assert caller.statuses[200] and caller.statuses[400]
    await market.join()
