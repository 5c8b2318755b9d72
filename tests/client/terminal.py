"""The real `odw` command in a real terminal: tmux, on a socket of its own."""

from __future__ import annotations

import asyncio
import contextlib
import os
import shlex
import shutil
import tempfile
from pathlib import Path
from subprocess import PIPE

from .cli import Home, Profile
from .process import kill_detached, odw_binary
from .waiting import PATIENCE_S, POLL_S, eventually

# The screen takes faster keys for a paste, so these two pauses are part of the input.
KEY_GAP_S = 0.008
DELIBERATE_S = 0.12

# Afterwards `cat` holds the terminal open, and echoes what it is sent.
SESSION = """ulimit -c 0; stty -g > before; read go
sh -c 'echo $$ > pid; exec "$@"' sh "$@"
code=$?; stty -g > after; echo "exit $code."; exec cat"""


class Terminal:
    def __init__(self, home: Home, *args: object, size: tuple[int, int] = (80, 24)) -> None:
        self._args, self._size = [str(odw_binary()), *map(str, args)], size
        self.folder = Path(tempfile.mkdtemp(prefix="odw-tmux-"))
        self._env = home.env | {"TMUX_TMPDIR": str(self.folder), "TMPDIR": str(self.folder), "LC_ALL": "C.UTF-8"}
        for name in "TMUX", "NO_COLOR":
            self._env.pop(name, None)

    @classmethod
    def desk(cls, profile: Profile, *flags: str, size: tuple[int, int] = (80, 24)) -> Terminal:
        return cls(profile.home, "--as", profile.folder.name, "desk", *flags, size=size)

    async def __aenter__(self) -> Terminal:
        assert shutil.which("tmux"), "tmux is not on PATH"
        size = ("-x", self._size[0], "-y", self._size[1])
        await self.tmux("new-session", "-d", *size, "-c", self.folder, "sh", "-c", SESSION, "sh", *self._args)
        await self.tmux("pipe-pane", f"cat > {shlex.quote(str(self.folder / 'output'))}", ";", "send-keys", "Enter")
        self.pid = int(await eventually(lambda: asyncio.to_thread(self._read, "pid")))
        return self

    async def __aexit__(self, *_: object) -> None:
        # A screen that outlived its test would start the handset again.
        if not self._read("after"):
            with contextlib.suppress(ProcessLookupError):
                await kill_detached(self.pid)
        output = self.output
        await self.tmux("kill-server")
        shutil.rmtree(self.folder, ignore_errors=True)
        assert "panicked" not in output, output[-1000:]

    def _read(self, name: str) -> str:
        path = self.folder / name
        return path.read_bytes().decode(errors="replace") if path.exists() else ""

    @property
    def output(self) -> str:
        """All that the command has written, with its escape sequences."""
        return self._read("output")

    async def tmux(self, *args: object) -> str:
        command = ["tmux", "-u", "-L", "odw-test", "-f", os.devnull, *map(str, args)]
        process = await asyncio.create_subprocess_exec(*command, env=self._env, stdout=PIPE, stderr=PIPE)
        out, err = await asyncio.wait_for(process.communicate(), PATIENCE_S)
        assert process.returncode == 0, err
        return out.decode()

    async def ask(self, formats: str) -> str:
        return (await self.tmux("display-message", "-p", formats)).strip()

    async def text(self) -> str:
        return await self.tmux("capture-pane", "-p")

    async def shows(self, *words: str, without: str | None = None) -> str:
        """Waits until all these words are on the screen at once, and returns the screen."""
        deadline = asyncio.get_running_loop().time() + PATIENCE_S
        while True:
            text = await self.text()
            if all(word in text for word in words) and not (without and without in text):
                return text
            assert asyncio.get_running_loop().time() < deadline, f"wanted {words} without {without!r}:\n{text}"
            await asyncio.sleep(POLL_S)

    async def wrote(self, words: str) -> None:
        """Waits for words that may be on the screen only briefly."""
        await eventually(lambda: asyncio.to_thread(lambda: words in self.output))

    async def press(self, key: str) -> None:
        """Presses one key, by its name in tmux, apart from the last."""
        await asyncio.sleep(DELIBERATE_S)
        await self.tmux("send-keys", key)

    async def type(self, text: str) -> None:
        """Types at an empty prompt. Each key waits for the echo of the last, so a busy machine cannot bunch them."""
        for count, char in enumerate(text, 1):
            await asyncio.sleep(KEY_GAP_S)
            await self.tmux("send-keys", "-H", *(f"{byte:x}" for byte in char.encode()))
            # A space leaves no echo, so only the cursor shows that it was read.
            async with asyncio.timeout(PATIENCE_S):
                while not (await self._before_cursor()).endswith("> " + text[:count]):
                    await asyncio.sleep(KEY_GAP_S)

    async def _before_cursor(self) -> str:
        shown = await self.tmux("capture-pane", "-p", ";", "display-message", "-p", "#{cursor_x}")
        *_, prompt, column = shown.splitlines()
        return prompt.ljust(int(column))[: int(column)]

    async def enter(self, text: str) -> None:
        await self.type(text)
        await self.press("Enter")

    async def paste(self, text: str, *, marked: bool = True) -> None:
        """Pastes as a terminal with bracketed paste does, or else as one without."""
        await asyncio.sleep(DELIBERATE_S)
        await self.tmux("set-buffer", "--", text, ";", "paste-buffer", *(["-p"] if marked else []))

    async def ended(self) -> int:
        """Waits for the command's end, and returns its exit code as a shell gives it."""
        return int((await self.shows("exit ")).rpartition("exit ")[2].partition(".")[0])

    async def left_over(self) -> list[str]:
        """What an ended command has not put back."""
        await self.paste("probe")
        await eventually(lambda: asyncio.to_thread(lambda: "probe" in self.output.rpartition("exit ")[2]))
        faults = {
            "raw mode": self._read("before") != self._read("after"),
            "alternate screen": await self.ask("#{alternate_on}") == "1",
            "hidden cursor": await self.ask("#{cursor_flag}") == "0",
            "bracketed paste": "[200~" in self.output.rpartition("exit ")[2],
        }
        return [name for name, holds in faults.items() if holds]
