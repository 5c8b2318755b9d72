"""TLS to PostgreSQL, and the secrecy of its password."""

import pytest
from client import Relay, deal
from client.postgres import PASSWORD
from client.tls import certify


def serve_tls(postgres, cert, key):
    """Restarts the server, so that it takes nothing but TLS."""
    postgres.stop()
    postgres.start(
        ssl="on",
        ssl_cert_file=postgres.put("cert", cert.read_bytes()),
        ssl_key_file=postgres.put("key", key.read_bytes()),
        hba_file=postgres.put("hba", b"hostssl all all 127.0.0.1/32 scram-sha-256\n"),
    )


async def test_a_relay_deals_over_tls_and_logs_no_password_when_it_is_lost(postgres, tmp_path):
    cert, key = certify(tmp_path, "server")
    url = f"{postgres.create().url}?sslrootcert={cert}"
    serve_tls(postgres, cert, key)
    async with Relay(tmp_path, stores=("--journal", url)) as relay:
        taker, maker, conv = await relay.pair()
        await deal(taker, maker, conv)
        await relay.shipped()
        postgres.stop()
        await taker.closed()
    assert postgres.address in relay.log.read_text() and PASSWORD not in relay.log.read_text()


def test_a_server_that_cannot_prove_its_name_is_refused(postgres, tmp_path):
    url = postgres.create().url
    cert, key = certify(tmp_path, "server", "DNS:elsewhere.invalid")
    other, _ = certify(tmp_path, "other")

    def refusal(query):
        said = Relay(tmp_path).refuses_to_start("--journal", f"{url}?{query}")
        assert PASSWORD not in said
        return said

    assert "TLS" in refusal(f"sslrootcert={cert}")
    serve_tls(postgres, cert, key)
    for query in f"sslrootcert={cert}", f"sslrootcert={other}", "sslmode=require":
        assert "certificate" in refusal(query)


@pytest.mark.parametrize("spoil", ["{}?sslmode=sometimes", "{}?colour=red", "my{}", "{}_missing"])
@pytest.mark.parametrize("command", ["serve --listen 127.0.0.1:0", "check"])
async def test_no_error_shows_the_password(database, home, tmp_path, spoil, command):
    flags = ("--json", "relay", *command.split(), "--data", tmp_path)
    url = spoil.format(database.url)
    for run in await home.run(*flags, "--journal", url), await home.run(*flags, env={"ODW_RELAY_JOURNAL": url}):
        assert run.code != 0 and PASSWORD not in run.out + run.err


async def test_help_does_not_show_the_password(database, home):
    run = await home.run("relay", "serve", "--help", env={"ODW_RELAY_JOURNAL": database.url})
    assert run.code == 0 and PASSWORD not in run.out
