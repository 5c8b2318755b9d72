"""A dealer's day, by keystrokes in tmux."""

from client import Key, body, eventually
from client.agent import verbs
from client.chain import collar
from client.keys import axe
from client.ledger import clone_deals
from client.terminal import Terminal


def row(text, number):
    """One line's slot."""
    return text.splitlines()[1 + number].split("│")[1]


async def test_pick_up_quote_be_hit_hit_pull_all_and_halt(anna, gold, ada, bot, screen):
    agents_line = await ada.ring(bot)
    await gold("call", "ANNA", "XAU-USD", "--qty", 5, "--note", "morning", "--wait", 0)
    await screen.shows("RINGING", "morning", "GOLD is calling")
    await screen.enter("/p")
    await screen.shows("GOLD>", without="RINGING")

    await screen.enter("/q 3344.5/3345.5 5 90s")
    await screen.shows("ME   3344.5/3345.5", "if all hit: +5 / -5 XAU-USD")
    await gold("mine", "ANNA", "--qty", 5, "--max", 3346)
    await screen.shows("SOLD      5 XAU-USD    3345.50 GOLD   CONFIRMED", "position -5 XAU-USD", "no firm quote out")

    await gold.quote(anna, "3343/3344", 2)
    await screen.shows("THEM 3343/3344")
    await screen.press("F3")
    await screen.shows("ARMED: YOU BUY 2 at 3344.00", "6,688.00 USD")
    await screen.press("Enter")
    await screen.shows("BOUGHT    2 XAU-USD    3344.00 GOLD   CONFIRMED", "position -3 XAU-USD")

    await screen.press("F2")
    await screen.shows("ME   3344.5/3345.5")
    await screen.press("F8")
    await gold.hears("off")
    await screen.shows("no firm quote out")

    await screen.press("F9")
    await screen.shows("HALTED")
    await eventually(lambda: ada.offer(agents_line), lambda reply: reply.get("code") == "halted")
    assert [(deal["side"], deal["price"]) for deal in await gold.deals()] == [("sell", "3344"), ("buy", "3345.5")]


async def test_call_chat_check_sell_and_hang_up(anna, gold, screen):
    await screen.enter("/call gold xau-usd 5")
    await gold.hears("ring")
    await gold("pickup", "ANNA")
    await screen.shows("GOLD>", "GOLD picked up")
    await screen.enter("hi")
    assert (await gold.hears("chat"))["untrusted_text"]["text"] == "hi"
    await gold("checking", "ANNA")
    await screen.shows("GOLD: CHECKING")
    await gold.quote(anna)
    await screen.shows("THEM")
    await screen.enter("/y")
    await screen.shows("ARMED: YOU SELL 5 at 3344.50")
    await screen.press("Enter")
    await screen.shows("GOLD   CONFIRMED")
    await screen.enter("/end bye")
    assert (await gold.hears("closed"))["untrusted_text"]["text"] == "bye"


async def test_a_caller_comes_with_its_mandate_and_record_and_typing_shows(anna, gold, hire, screen):
    bob = await hire("bob", gold)
    await gold.status()
    conv = (await bob("call", "ANNA", "XAU-USD", "--wait", 0))["line"]["conv"]
    await screen.shows("GOLD/bob is calling", "100,000.00", "Record:")
    await screen.enter("/decline busy")
    assert (await bob.hears("closed"))["conv"] == conv

    await gold.call(anna)
    async with Terminal.desk(gold) as theirs:
        for side in screen, theirs:
            await side.shows("open")
            await side.press("Tab")
        await theirs.shows("ANNA>")
        await theirs.type("h")
        await screen.shows("GOLD: TYPING")


async def test_a_short_price_is_shown_in_full_before_it_goes(bot, screen, conv):
    await screen.enter("/q 3344/45 5 90s")
    await screen.shows("ME   3344/3345")
    await screen.type("/q 46.5/47")
    await screen.shows("Enter: QUOTE 3346.50 / 3347.00 in 5")
    await screen.press("Enter")
    quotes = [body(await bot.hears("QUOTE")) for _ in range(2)]
    assert [(quote["bid"], quote["offer"]) for quote in quotes] == [(3344, 3345), (3346.5, 3347)]


async def test_a_ring_takes_neither_the_keyboard_nor_the_draft(relay, anna, bot, screen, conv):
    await screen.type("half")
    await (await relay.desk("KRKN")).ring(anna.key)
    await screen.shows("KRKN is calling", "BOT> half")
    await screen.press("Tab")
    await screen.shows("KRKN>", without="half")
    await screen.press("Tab")
    await screen.shows("BOT> half")
    assert await verbs(bot, conv, anna) == ["PICKUP"]


async def test_chat_on_another_line_is_noticed(relay, anna, bot, screen, conv):
    await (await relay.desk("KRKN")).ring(anna.key)
    await screen.shows("KRKN is calling")
    await screen.press("F5")
    before = row(await screen.shows("KRKN>", without="RINGING"), 1)
    await bot.say(conv, "CHAT", {"text": "are you there?"})
    await eventually(screen.text, lambda text: row(text, 1) != before)


async def test_a_collars_ticket_shows_its_payoff_and_the_blotter_follows_it(chain, anna, gold):
    anna, gold = await chain.equip(anna), await chain.equip(gold)
    await anna.call(gold, *collar())
    await gold.quote(anna, "/3345")
    async with Terminal.desk(anna, size=(160, 50)) as screen:
        await screen.shows("THEM")
        await screen.press("Tab")
        await screen.press("F3")
        await screen.shows("ARMED: YOU BUY 5", "-725.00 at ≤3200", "+775.00 at ≥3500", "you 725.00, they 775.00")
        await screen.press("Enter")
        await screen.shows("GOLD   ACTIVE")
        await chain.expire(3400)
        await screen.shows("GOLD   CLAIMED")


async def test_one_deal_is_one_row_of_the_conversation(chain, anna, gold):
    anna, gold = await chain.equip(anna), await chain.equip(gold)
    deal = await anna.buy(gold)
    await anna.progress(deal["tid"], stage="ACTIVE")
    async with Terminal.desk(anna, size=(160, 50)) as screen:
        await screen.shows("GOLD   ACTIVE", "open")
        await screen.press("Tab")
        await gold("chat", "ANNA", "thanks")
        await screen.shows("thanks")
        await chain.expire(3400)
        assert (await screen.shows("at 3345.00: claimed")).count("BOUGHT 5 at") == 1


async def test_every_pane_and_the_help(relay, anna, gold, ada, screen):
    key = Key()
    await relay.register(key.document("desk1", code="KRKN"))
    await relay.register(axe(key, "XAG-USD"))
    await anna.call(gold)
    await gold.quote(anna)
    await anna("mine", "GOLD", "--qty", 5, "--max", 3346)
    tid = (await anna.deal())["tid"]
    await screen.shows("BLOTTER", "BOUGHT    5")
    panes = {"AXES": "XAG-USD", "TAPE": tid[:8], "DESKS": "KRKN", "TASKS": "Nothing yet", "AGENTS": "ada  "}
    for name, words in (panes | {"BLOTTER": "BOUGHT    5"}).items():
        await screen.press("F6")
        await eventually(screen.text, lambda text, name=name, words=words: words in text.partition(f" {name} ")[2])
    await screen.press("F1")
    await screen.shows("HELP", "arm MINE or YOURS; Enter sends", "chat; // starts it with a slash")
    await screen.press("Escape")
    await screen.shows("LINES", without="HELP")


async def test_a_long_blotter_scrolls_past_its_first_page(anna, gold):
    await anna.call(gold)
    await gold.quote(anna)
    await anna("mine", "GOLD", "--qty", 5, "--max", 3346)
    await anna.deal()
    await clone_deals(anna, 149, 0, 60_000)
    async with Terminal.desk(anna, size=(160, 50)) as screen:
        await screen.shows(" 1 of 150 ")

        async def page_down():
            await screen.tmux("send-keys", "PageDown")
            return await screen.text()

        await eventually(page_down, lambda text: " 141 of 150 " in text and "01-01 00:01 BOUGHT" in text)


async def test_a_newcomer_follows_the_demos_hints_to_a_settled_deal(home):
    async with Terminal(home, "demo") as screen:
        await screen.shows("GOLD is calling. Type /p and Enter")
        await screen.enter("/p")
        # The robot's price moves, and a move for the worse disarms.
        for _ in range(10):
            await screen.shows("/m (F3) buys")
            await screen.press("F3")
            await screen.shows("ARMED")
            await screen.press("Enter")
            if "BOUGHT" in await eventually(screen.text, lambda text: "BOUGHT" in text or "\n! " in text):
                break
        await screen.shows("SETTLED")

        practice = {"ODW_HOME": str(next(screen.folder.glob("odw-demo-*/home")))}
        await screen.enter("/tasks")
        hiring = ("task", "hire", "SCRIBE", "Write a note on gold", "--check", "grep -q gold", "--max", 50)
        assert (await home.run(*hiring, env=practice)).code == 0
        await eventually(screen.text, lambda text: "SCRIBE" in text.partition(" TASKS ")[2])
        await screen.press("C-c")
        assert (await screen.ended(), await screen.left_over()) == (0, [])
    assert not list(home.path.iterdir())
