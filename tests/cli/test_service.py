"""The handset as a user service."""

import asyncio
import os
import shlex
from pathlib import Path

from client import PATIENCE_S, odw_binary


async def test_the_installed_unit_starts_the_handset(anna, tmp_path):
    await anna("line", "stop")
    config = tmp_path / "my config"
    env = os.environ | {"ODW_HOME": str(anna.folder.parent), "XDG_CONFIG_HOME": str(config)}
    install = await asyncio.create_subprocess_exec(odw_binary(), "--as", anna.folder.name, "line", "install", env=env)
    assert await install.wait() == 0
    lines = Path(config, "systemd/user/odw-anna.service").read_text().splitlines()
    unit = {key: shlex.split(value) for key, _, value in (line.partition("=") for line in lines)}
    socket = anna.folder / "line.sock"
    socket.unlink(missing_ok=True)
    service = await asyncio.create_subprocess_exec(*unit["ExecStart"], env=dict([unit["Environment"][0].split("=", 1)]))
    async with asyncio.timeout(PATIENCE_S):
        while not socket.exists():
            await asyncio.sleep(0.02)
        assert (await anna("status"))["status"]["connected"]
        await anna("line", "stop")
        assert await service.wait() == 0
