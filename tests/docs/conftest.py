import asyncio
import re
from pathlib import Path
from subprocess import DEVNULL, STDOUT

import pytest
from client import PATIENCE_S, ROOT, Home, eventually, odw_binary


def block(page: str, heading: str, number: int = 0) -> list[str]:
    """The lines of a shell block in the section with this heading."""
    section = (ROOT / page).read_text().split(f"# {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```(?:sh|console)\n(.*?)^```", section, re.M | re.S)[number].splitlines()


def commands(page: str, heading: str, number: int = 0) -> list[str]:
    lines = (line.removeprefix("$ ") for line in block(page, heading, number))
    return [line for line in lines if line.startswith("odw ")]


class Reader:
    """Types the manual's commands into a shell, with `fills` in place of its sample addresses and ids."""

    def __init__(self, home: Home, folder: Path) -> None:
        self.folder, self.fills = folder, {}
        self.processes: list[asyncio.subprocess.Process] = []
        (folder / "bin").mkdir()
        (folder / "bin/odw").symlink_to(odw_binary())
        self.env = home.env | {"PATH": f"{folder / 'bin'}:{home.env['PATH']}"}

    def _fill(self, command: str) -> str:
        command = command.split("  #")[0].strip()
        for sample, real in self.fills.items():
            command = re.sub(rf"(?<![\w-]){re.escape(sample)}(?!\w)", real, command)
        # A sample or default address may belong to some other program on this machine.
        for address in re.findall(r"\w+://\S+|[\d.]+:\d+", command):
            assert address in self.fills.values(), f"no test server stands in for {address}"
        if re.search(r"(relay|market) (serve|status)", command):
            assert "127.0.0.1:" in command, f"`{command}` would use a default address"
        return command

    async def _spawn(self, script: str, profile: str) -> tuple[asyncio.subprocess.Process, Path]:
        output = self.folder / f"output-{len(self.processes)}"
        env = self.env | ({"ODW_PROFILE": profile} if profile else {})
        with output.open("w") as file:
            process = await asyncio.create_subprocess_exec(
                "sh", "-ec", script, cwd=self.folder, env=env, stdin=DEVNULL, stdout=file, stderr=STDOUT
            )
        self.processes.append(process)
        return process, output

    async def __call__(self, command: str, profile: str = "") -> str:
        """Runs a command that must succeed, and returns what it printed."""
        process, output = await self._spawn(self._fill(command), profile)
        code = await asyncio.wait_for(process.wait(), PATIENCE_S)
        assert code == 0, f"{command}\n{output.read_text()}"
        return output.read_text()

    async def serve(self, command: str, saying: str, profile: str = "") -> str:
        """Starts a server, which lasts for the test, and waits until it has printed `saying`."""
        _, output = await self._spawn("exec " + self._fill(command).removesuffix("&"), profile)
        return await eventually(lambda: asyncio.to_thread(output.read_text), lambda said: saying in said)


@pytest.fixture
async def reader(home: Home, tmp_path: Path):
    made = Reader(home, tmp_path)
    yield made
    for process in made.processes:
        if process.returncode is None:
            process.kill()
        await process.wait()
