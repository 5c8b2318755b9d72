"""Nothing deals but a deliberate Enter on the ticket that is shown."""

import pytest
from client import body
from client.agent import verbs

PASTES = pytest.mark.parametrize("marked", [True, False], ids=["bracketed", "unmarked"])


@pytest.fixture
async def armed(bot, screen, conv):
    """ANNA is one Enter from buying 5 at 3345."""
    await bot.quote(conv)
    await screen.shows("THEM 3344.5/3345")
    await screen.press("F3")
    await screen.shows("ARMED: YOU BUY 5 at 3345.00")


async def binding(screen, anna, bot, conv):
    """The hits and quotes that ANNA has sent. A last word of chat shows that the screen has sent all it will."""
    await screen.press("C-u")
    await screen.paste("over")
    await screen.press("Enter")
    await bot.until(lambda message: "body" in message and body(message).get("text") == "over")
    return [verb for verb in await verbs(bot, conv, anna) if verb in ("MINE", "YOURS", "QUOTE")]


@pytest.mark.parametrize("requote", [{"offer": 3345.01}, {"qty": 50}, {"product": {"days": 9}}, {"firm": False}])
async def test_a_requote_for_the_worse_disarms(anna, bot, screen, conv, armed, requote):
    await bot.quote(conv, **requote)
    await screen.shows("DISARMED")
    await screen.press("Enter")
    assert await binding(screen, anna, bot, conv) == []


async def test_a_worse_price_that_the_screen_has_not_seen_is_not_dealt(proxy, anna, bot, screen, conv, armed):
    requote, hit = proxy.hold("down", "QUOTE"), proxy.swap("up", "MINE", lambda frame: [frame])
    await bot.quote(conv, offer=3399)
    await requote.sprung()
    await screen.press("Enter")
    await hit.sprung()
    await requote.release()
    await screen.shows("THEM 3344.5/3399", without="on its way")
    assert await binding(screen, anna, bot, conv) == [] and await anna.deals() == []


async def test_a_hit_that_awaits_the_relay_is_shown(proxy, screen, armed):
    proxy.hold("up", "MINE")
    await screen.press("Enter")
    await screen.shows("Your MINE is on its way")


async def test_a_better_price_stays_armed_and_is_dealt(anna, bot, screen, conv, armed):
    await bot.quote(conv, offer=3344.75)
    await screen.shows("THEM 3344.5/3344.75", "ARMED: YOU BUY")
    await screen.press("Enter")
    assert (await anna.deal("agreed"))["price"] == "3344.75"


async def test_a_quote_that_runs_out_disarms(bot, screen, conv, armed):
    await bot.quote(conv, valid_ms=1_000)
    await screen.shows("DISARMED")


async def test_a_change_of_line_disarms_and_deals_on_neither(relay, anna, bot, screen, conv, armed):
    other = await relay.desk("KRKN")
    second = await other.ring(anna.key)
    await screen.shows("KRKN", "ARMED: YOU BUY")
    await anna("pickup", second)
    await other.quote(second, bid=3000, offer=3001)
    await screen.shows("THEM 3000/3001", "ARMED: YOU BUY")
    await screen.press("Tab")
    await screen.shows("KRKN>", "DISARMED: you changed line")
    for key in "Enter", "Tab", "Enter":
        await screen.press(key)
    assert await binding(screen, anna, bot, conv) == []
    assert await verbs(other, second, anna) == ["PICKUP"]


@PASTES
async def test_pasted_commands_never_deal(anna, bot, screen, conv, marked):
    await bot.quote(conv)
    await screen.shows("THEM")
    for text in "/m\n\n\n", "/q 1/2 5\n\n", "\x1bOR\n\n", "x\x1b[201~\n/y\n\n":
        await screen.paste(text, marked=marked)
        await screen.press("C-u")
    assert await binding(screen, anna, bot, conv) == []


async def test_a_pasted_command_goes_as_chat(bot, screen, conv):
    await screen.paste("/q 1/2 5")
    await screen.shows("Pasted text is always chat")
    await screen.press("Enter")
    assert body(await bot.hears("CHAT"))["text"] == "/q 1/2 5"


@PASTES
async def test_a_paste_disarms(anna, bot, screen, conv, armed, marked):
    await screen.paste("\ncopied with its line break", marked=marked)
    await screen.shows("BOT>", "its line break")
    assert await anna.deals() == [] and await binding(screen, anna, bot, conv) == []
