"""Starting a market: its model, its settings and its rate limit."""

import os
import shutil
from pathlib import Path

import pytest
from aiohttp import web
from client.chain import STRANGER
from client.chain_services import Service
from client.market import Market

FILES = ("config.json", "tokenizer.json", "model.safetensors")


class Hub(Service):
    """Hugging Face, with the files in `folder`, each behind a redirect."""

    def __init__(self, folder):
        self.folder, self.served = folder, []

    async def handle(self, request):
        path = self.folder / request.path.rpartition("/")[2]
        if request.path.startswith("/sentence-transformers/all-MiniLM-L6-v2/resolve/"):
            return web.Response(status=302, headers={"Location": f"/files/{path.name}"})
        if not path.is_file():
            return web.Response(status=404)
        self.served.append(path.name)
        return web.Response(body=path.read_bytes())


@pytest.fixture
def model(market, tmp_path):
    """A copy of the model that `market` has in the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    yield shutil.copytree(cache / "odw" / "all-MiniLM-L6-v2", tmp_path / "model")
    shutil.rmtree(tmp_path / "model")


@pytest.fixture
async def hub(tmp_path):
    async with Hub(tmp_path / "model") as running:
        yield running


@pytest.fixture
def fresh(chain, hub, tmp_path):
    """Makes a market whose user has an empty cache, and `hub` for Hugging Face."""
    env = {"HF_ENDPOINT": hub.origin, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    yield lambda *flags: Market(tmp_path / "fresh", chain, *flags, env=env)
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)


async def failure(market):
    market.log.unlink(missing_ok=True)
    with pytest.raises(RuntimeError, match="exited with 1") as raised:
        async with market:
            pass
    return str(raised.value)


async def test_the_model_is_downloaded_once_and_again_if_damaged(model, hub, fresh, tmp_path):
    async with fresh() as market:
        await market.restart()
        assert hub.served == list(FILES)
        (tmp_path / "cache/odw/all-MiniLM-L6-v2/tokenizer.json").write_text("{")
        await market.restart()
        assert hub.served == [*FILES, "tokenizer.json"]


async def test_a_model_folder_needs_no_download(model, hub, fresh, tmp_path):
    async with fresh("--model", model) as market:
        (found,) = await (await market.join("Aurum", "Sells bullion.")).search("trader", "gold")
    assert found["score"]["semantic"] > 0 and not hub.served and not (tmp_path / "cache").exists()
    (model / "model.safetensors").write_bytes(b"other weights")
    assert "damaged" in await failure(fresh("--model", model))
    (model / "tokenizer.json").unlink()
    assert str(model / "tokenizer.json") in await failure(fresh("--model", model))


async def test_without_the_model_it_says_how_to_supply_it(hub, fresh, tmp_path):
    said = await failure(fresh())
    assert all(word in said for word in ("cannot be had", "404", "--model", "all-MiniLM-L6-v2", *FILES)), said
    hub.folder.mkdir()
    (hub.folder / "config.json").write_text("{}")
    assert "wrong checksum" in await failure(fresh())
    assert not list((tmp_path / "cache").rglob("*.json"))


async def test_a_folder_serves_one_market_and_one_chain(market, chain, tmp_path):
    assert str(market.data) in await failure(Market(tmp_path / "second", chain, "--data", market.data))
    await market.kill()
    provider = await chain.provider()
    provider.answers["eth_chainId"] = {"result": "0x1"}
    assert "follows chain 31337" in await failure(Market(tmp_path, chain, "--chain", provider.url))


async def test_searches_and_logins_have_separate_rate_limits(chain, tmp_path):
    async with Market(tmp_path, chain, "--edge-limit", 3) as market:
        member = await market.join()
        await market("get_nonce", wallet_address=STRANGER)
        assert await market.refusal("get_nonce", wallet_address=STRANGER) == (429, "rate_limited")
        for kind in "trader", "contract", "verifier":
            await member.search(kind, "gold")
        forwarded = {"X-Forwarded-For": "192.0.2.1"}
        status, answer = await market.request("POST", "search_traders", member.token, json={}, headers=forwarded)
        assert (status, answer["code"]) == (429, "rate_limited")
        assert (await market.status())["listings"] == 1


async def test_behind_a_proxy_each_client_has_its_own_limit(chain, tmp_path):
    async with Market(tmp_path, chain, "--edge-limit", 1, "--behind-proxy") as market:
        for client, wanted in ("192.0.2.1", 200), ("192.0.2.2", 200), ("192.0.2.3, 192.0.2.1", 429):
            options = {"json": {"wallet_address": STRANGER}, "headers": {"X-Forwarded-For": client}}
            assert (await market.request("POST", "get_nonce", **options))[0] == wanted
