import pytest
from agents.conftest import ada, hire  # noqa: F401
from client import Json, Profile
from network.conftest import page  # noqa: F401


@pytest.fixture
def strike():
    """Makes a confirmed deal for 5 on a new line, at 3344.5 or 3345.5."""

    async def deal(taker: Profile, maker: Profile, *flags: str, hit: str = "mine", chat: str = "") -> Json:
        conv = await taker.call(maker, *flags)
        if chat:
            await maker("chat", conv, chat)
        await maker("quote", conv, "3344.5/3345.5", "--qty", 5, "--firm", "10m")
        await taker(hit, conv, "--qty", 5, "--max" if hit == "mine" else "--min", 3346 if hit == "mine" else 3344)
        for side in maker, taker:
            event = await side.hears("deal", lambda event: event["conv"] == conv and event["deal"]["tid"])
        await taker("end", conv)
        return event["deal"]

    return deal
