"""The TOML file, with variables and flags on top."""

import asyncio
import json

import aiohttp
import pytest
from client import PATIENCE_S, ROOT, free_address

SECRET = "hunter2"
LOCAL = 'data = "relay"\nlisten = "127.0.0.1:0"\n'


async def status(home, *flags, env=None):
    process = await home.spawn("--json", "relay", "serve", *flags, env=env)
    said = await asyncio.wait_for(process.stdout.readline(), PATIENCE_S)
    assert "url" in json.loads(said), said
    async with aiohttp.ClientSession() as http, http.get(json.loads(said)["url"] + "/status") as reply:
        return await reply.json()


async def test_a_flag_beats_a_variable_which_beats_the_file(home, tmp_path):
    file = tmp_path / "relay.toml"
    settings = 'rate_limit = 1\nedge-limit = 2\ncurrency = "CHF"\nper_line = 0.100000000000001\nlog_json = true\n'
    file.write_bytes(("\ufeff" + LOCAL + settings).replace("\n", "\r\n").encode())
    env = {"ODW_RELAY_CONFIG": str(file), "ODW_RELAY_RATE_LIMIT": "11", "ODW_RELAY_EDGE_LIMIT": "12"}
    found = await status(home, "--rate-limit", 21, env=env)
    assert (found["limits"]["rate_limit"], found["limits"]["edge_limit"]) == (21, 12)
    assert (found["tariff"]["currency"], found["tariff"]["per_line"]) == ("CHF", "0.100000000000001")
    assert (tmp_path / "relay" / "journal.db").is_file(), "a path is relative to the file"
    for command in (["check"], ["usage"], ["backup", tmp_path / "backup"]):
        assert (await home.run("relay", *command, f"--config={file}")).code == 0
    run = await home.run("relay", "suspend", "NOBODY", "--ground", "sanctions", "--config", file)
    assert "no desk has" in run.err


async def test_the_sample_file_serves(home, tmp_path):
    sample, ports = ROOT / "deploy" / "relay.toml", ("--listen", "--metrics-listen")
    await status(home, "--config", sample, "--data", tmp_path, *(f"{flag}=127.0.0.1:0" for flag in ports))


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("rate_limt = 5", "line 3: `rate_limt` is no setting"),
        ("[relay]", "line 3"),
        ('rate_limit = "many"', "rate"),
        ("rate_limit = -1", "rate"),
        ('currency = ""', "currency"),
        ("per_line = 0.100000000000000001", "over 15 digits"),
        ("rate_limit = [1, 2]", "takes one value"),
        ("rate_limit = 1\nrate-limit = 2", "set twice"),
        ('behind_proxy = "perhaps"', "proxy"),
        ('tls_cert = "chain.pem"', "--tls-key"),
        ("journal = postgres://odw:SECRET@HOST/odw", "line 3"),
        ('journal = "mysql://odw:SECRET@HOST/odw"', "postgres://"),
        ('journal = "postgres://odw:SECRET@HOST/odw?colour=red"', "URL"),
        ('journal = "postgres://odw:SECRET@HOST/odw"', "/odw"),
    ],
)
async def test_a_bad_setting_is_named_and_no_password_is_shown(home, tmp_path, line, said):
    file = tmp_path / "relay.toml"
    file.write_text(LOCAL + line.replace("SECRET", SECRET).replace("HOST", free_address()))
    run = await home.run("relay", "serve", "--config", file)
    assert run.code > 0 and said in run.err and SECRET not in run.out + run.err, run


async def test_help_shows_no_password(home, tmp_path):
    url, file = f"postgres://odw:{SECRET}@{free_address()}/odw", tmp_path / "relay.toml"
    file.write_text(f'journal = "{url}"')
    run = await home.run("relay", "serve", "--config", file, "--help", env={"ODW_RELAY_RECORD": url})
    assert "--journal" in run.out and SECRET not in run.out
