"""TLS, probes, metrics, logs, draining and a full disk."""

import asyncio
import contextlib
import json
import resource

import pytest
from client import PATIENCE_S, Key, Relay, deal, firm, free_address
from client.carrier import Carrier, probe, readiness
from client.postgres import PASSWORD
from client.tls import certify
from prometheus_client.openmetrics.parser import text_string_to_metric_families


async def test_handsets_deal_over_tls_and_only_with_a_certificate_that_they_trust(home, tmp_path):
    for name in ("ca", "stranger"):
        certify(tmp_path, name, host=None)
    cert, key = certify(tmp_path, "relay", issuer="ca")
    serve = ("relay", "serve", "--data", tmp_path / "data", "--listen=127.0.0.1:0", "--tls-cert", cert)
    assert "does not go with" in (await home.run(*serve, "--tls-key", tmp_path / "ca.key")).err
    process = await home.spawn("--json", *serve, "--tls-key", key)
    url = json.loads(await asyncio.wait_for(process.stdout.readline(), PATIENCE_S))["url"]
    assert url.startswith("https://")
    trusting, doubting = ({"SSL_CERT_FILE": str(tmp_path / f"{name}.pem")} for name in ("ca", "stranger"))
    run = await home.run("relay", "status", url, env=doubting)
    assert run.code > 0 and "certificate" in run.err, run
    assert (await home.run("relay", "status", url.replace("https", "http"), env=trusting)).code > 0
    anna, gold = [await home.init(code, url, env=trusting) for code in ("ANNA", "GOLD")]
    await anna.call(gold)
    await gold.quote(anna)
    assert (await anna("mine", "GOLD", "--qty", 5, "--max", 3346))["deal"]["status"] == "confirmed"


@pytest.mark.both_databases
async def test_metrics_are_served_only_on_their_own_port(relay):
    private = free_address()
    relay.kill()
    await relay.start("--metrics-listen", private)
    taker, maker, conv = await relay.pair()
    await deal(taker, maker, conv)
    await taker.refused("no_such_quote", conv, "MINE", {"quote_seq": 3})
    await relay.shipped()
    async with relay.http.get(f"http://{private}/metrics") as reply:
        assert reply.content_type == "application/openmetrics-text"
        text = await reply.text()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    found = {" ".join([sample.name.removeprefix("odw_"), *sample.labels.values()]): sample.value for sample in samples}
    counts = {"frames_total": 6, "refusals_total no_such_quote": 1, "sockets": 2, "unshipped_frames": 0}
    ones = dict.fromkeys(["journal_up", "record_up", "leader", "nodes", "open_conversations"], 1)
    assert found.items() >= (counts | ones).items() and found["batch_seconds_count"] > 0
    assert conv not in text and taker.pk not in text
    for base in (relay.url, f"http://{private}"):
        assert [await probe(relay, base + path) for path in ("/healthz", "/readyz")] == [200, 200]
    assert [await probe(relay, url) for url in (relay.url + "/metrics", f"http://{private}/status")] == [404, 404]


async def test_the_public_port_takes_no_order_even_under_the_relays_own_key(relay):
    desk = await relay.desk("ANNA")
    key = Key.read(relay.data / "relay.key")
    assert key.pk == relay.pk
    order = key.document(
        "suspend1", signer_pk=key.pk, operator_pk=desk.pk, code="ANNA", ground="sanctions", suspended=True
    )
    await relay.register(order, refused="wrong_sender")
    await relay.register(key.document("restore1", relay_pk=key.pk), refused="not_found")
    assert (relay.data / "admin.sock").stat().st_mode & 0o077 == 0 or relay.data.stat().st_mode & 0o077 == 0


@pytest.mark.both_databases
@pytest.mark.relay_flags("--log-json", "--json", "--drain", "10m")
async def test_a_draining_relay_is_unready_deals_on_and_logs_no_secret(relay, carrier):
    taker, maker, conv = await relay.pair()
    relay.process.terminate()
    await readiness(relay, 503)
    assert await probe(relay, relay.url + "/healthz") == 200
    await taker.say(conv, "CHAT", {"text": "between ourselves"})
    await deal(taker, maker, conv)
    relay.process.terminate()
    await taker.closed()
    assert await asyncio.to_thread(relay.process.wait, PATIENCE_S) == 0
    assert sum(row["messages"] for row in (await carrier("usage"))["usage"]) == 7
    log = relay.log.read_text()
    events = [event for event in map(json.loads, log.splitlines()) if "level" in event]
    assert [event["message"].split()[-1] for event in events] == ["serving", "draining", "stopped"]
    assert all(event["timestamp"] for event in events)
    assert not [secret for secret in ("ourselves", "3344.5", conv, PASSWORD) if secret in log]


class LimitedRelay(Relay):
    """A write beyond its file size limit fails, as on a full disk, and does not kill it."""

    def _command(self, address, flags):
        return ["sh", "-c", 'trap "" XFSZ; exec "$@"', "sh", *super()._command(address, flags)]


FULL = """CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
    CREATE TRIGGER no_room BEFORE INSERT ON log EXECUTE FUNCTION no_room();
    CREATE TRIGGER no_room BEFORE INSERT ON fact EXECUTE FUNCTION no_room()"""


@pytest.mark.both_databases
async def test_a_full_disk_refuses_loses_nothing_and_recovers(tmp_path, home, stores):
    async with LimitedRelay(tmp_path, "--rate-limit", "0", stores=stores) as relay:
        carrier, (taker, maker, conv) = Carrier(relay, home), await relay.pair()
        pid, unlimited = relay.process.pid, resource.getrlimit(resource.RLIMIT_FSIZE)
        heard = await relay.transcript(conv, taker.key)
        if stores:
            carrier.sql("journal", FULL)
        else:
            room = (relay.data / "journal.db-wal").stat().st_size + 100_000
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (room, unlimited[1]))
        # On PostgreSQL a failed commit may have been stored, so the relay closes the socket instead of refusing.
        with pytest.raises(ConnectionError) if stores else contextlib.nullcontext():
            while len(heard) < 1000:
                frame = maker.frame(conv, "QUOTE", firm(note="x" * 3000))
                if (answer := await maker.submit(frame))["op"] != "frame":
                    break
                heard.append(answer)
            assert answer["code"] == "unavailable"
        assert [await probe(relay, relay.url + path) for path in ("/healthz", "/readyz")] == [200, 503]
        if stores:
            carrier.sql("journal", "DROP FUNCTION no_room CASCADE")
        resource.prlimit(pid, resource.RLIMIT_FSIZE, unlimited)
        await readiness(relay, 200)
        assert await relay.transcript(conv, taker.key) == heard
        taker, maker = [await relay.line(line.key) for line in (taker, maker)]
        await taker.refused("no_such_quote", conv, "MINE", {"quote_seq": len(heard)}, n=9)
        assert (await maker.submit(frame))["seq"] == len(heard) + 1
        await relay.shipped()
        assert (await carrier("check"))["frames"] == len(heard) + 1
