"""Each listener of the product, under a cap on memory. Each fixture checks that its server outlived the test."""

import asyncio
import json
import resource
import ssl
from pathlib import Path

import pytest
from client import PATIENCE_S, Relay, free_address
from client.market import Market
from client.tls import certify
from limits.rough import Target, cap


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    """A thread's stack counts against the cap, so no machine may start more threads than another."""
    for name in ("TOKIO_WORKER_THREADS", "RAYON_NUM_THREADS"):
        monkeypatch.setenv(name, "2")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))


@pytest.fixture
async def relay(home):
    """It lives in `home`, where the path of its Unix socket is short enough."""
    async with Relay(home.path, "--metrics-listen", free_address()) as running:
        cap(running.process.pid, "relay")
        yield running
        assert running.process.poll() is None, running.log.read_text()


@pytest.fixture
async def market(chain, tmp_path):
    async with Market(tmp_path, chain) as running:
        cap(running.process.pid, "market")
        yield running
        assert running.process.returncode is None, running.log.read_text()


@pytest.fixture
async def serve(home, tmp_path):
    """Starts a command under a cap, and returns the first line that it prints."""
    log, processes = tmp_path / "served.log", []

    async def start(kind, *args):
        with log.open("a") as errors:
            process = await home.spawn("--json", *args, stderr=errors, env={"TMPDIR": str(home.path)})
        processes.append(process)
        said = json.loads(await asyncio.wait_for(process.stdout.readline(), 3 * PATIENCE_S))
        cap(process.pid, kind)
        return said

    log.touch()
    yield start
    assert all(process.returncode is None for process in processes), log.read_text()
    assert "panicked" not in log.read_text()


@pytest.fixture
def public(relay):
    return Target(relay.url)


@pytest.fixture
def metrics(relay):
    return Target("http://" + relay.flags[1], get="/metrics", post="/metrics")


@pytest.fixture
def admin(relay):
    path = relay.data / "admin.sock"
    assert path.is_socket()
    return Target(path)


@pytest.fixture
def market_port(market):
    return Target(market.url, post="/get_nonce")


@pytest.fixture
async def tls(serve, home):
    cert, key = certify(home.path, "relay")
    flags = ("--data", home.path / "data", "--listen=127.0.0.1:0", "--tls-cert", cert, "--tls-key", key)
    return Target((await serve("relay", "relay", "serve", *flags))["url"], tls=ssl.create_default_context(cafile=cert))


@pytest.fixture
async def practice(serve):
    """The demo's chain."""
    home = Path((await serve("demo", "demo", "--headless"))["home"])
    chain_url = json.loads((home / "default" / "profile.json").read_text())["chain"]["hermes"]
    return Target(chain_url, get="/v2/updates/price/latest?ids[]=" + "0" * 64, post="/")
