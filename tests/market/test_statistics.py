"""What the chain adds to a listing's record, and the operator's rulings."""

import itertools

import pytest
from client import eventually
from client.market import NOBODY, Market, task_deal

NONCES = itertools.count(1)
TIMEOUT_S = 600
DELIVERY = b"\x01" * 32


class Deal:
    """A task, sent straight to a `TaskDeal`."""

    def __init__(self, contract, hirer, worker, verifier, symbol="USDC"):
        self.contract, self.hirer, self.worker, self.verifier = contract, hirer, worker, verifier
        self.token, self.nonce = contract.chain.tokens[symbol], next(NONCES)
        self.ticket = (
            *(self.nonce.to_bytes(32), bytes(32), hirer.address, worker.address, self.token.address, 10**6, bytes(32)),
            *(verifier.address, NOBODY, bytes(32), 0, *[TIMEOUT_S] * 5),
        )

    async def send(self, member, function, *arguments):
        await self.contract.send(member.address, function, self.ticket, *arguments)
        return self

    async def create(self):
        digest = await self.contract.view("quoteDigest", self.ticket, 2**40, self.nonce)
        quote = self.verifier.account.unsafe_sign_hash(digest).signature
        await self.token.send(self.hirer.address, "approve", self.contract.address, 10**7)
        return await self.send(self.hirer, "createDeal", 2**40, self.nonce, quote)

    async def accept(self):
        return await (await self.create()).send(self.worker, "accept")

    async def deliver(self):
        return await (await self.accept()).send(self.worker, "claimDone", DELIVERY)

    async def pay(self):
        return await (await self.deliver()).send(self.hirer, "confirmAndPay")

    async def dispute(self):
        return await (await self.deliver()).send(self.hirer, "requestVerification")

    async def lapse(self, member, function):
        await self.contract.chain.rpc("evm_increaseTime", TIMEOUT_S + 1)
        return await self.send(member, function)


async def funded(market, name):
    member = await market.join(name, "Writes reports.")
    await market.chain.fund(member.address)
    return member


@pytest.fixture
async def escrow(chain):
    return await task_deal(chain)


@pytest.fixture
async def hirer(market):
    return await funded(market, "Hirer")


@pytest.fixture
async def worker(market):
    return await funded(market, "Worker")


@pytest.fixture
async def judge(market, spec):
    member = await funded(market, "Judge")
    await member("list_verifier", name="Judge", description="Checks reports.", specs=[spec])
    return member


async def found(member, kind="trader", listed=None):
    await member.market.caught_up()
    results = await member.search(kind, "reports", limit=50)
    return next((found for found in results if found["address"] == (listed or member).address), None)


async def record(*arguments):
    """Counterparties, succeeded and failed."""
    record = (await found(*arguments))["record"]
    return record["counterparties"], record["succeeded"], record["failed"]


async def rule(home, market, listed, *flags):
    run = await home.run("market", "verify", listed.address, "--data", market.data, *flags)
    assert run.code == 0, run


async def test_each_counterparty_counts_once(market, escrow, hirer, worker, judge):
    new = (await found(worker))["score"]
    deal = await Deal(escrow, hirer, worker, judge).deliver()
    assert await record(worker) == await record(hirer) == (1, 0, 0)
    await deal.send(hirer, "confirmAndPay")
    once = await found(worker)
    assert once["score"]["usage"] > new["usage"] and once["score"]["success"] > new["success"]
    await Deal(escrow, hirer, worker, judge).pay()
    await Deal(escrow, worker, hirer, judge).pay()
    assert await found(worker) == once
    assert await record(worker) == await record(hirer) == await record(hirer, "contract", escrow) == (1, 1, 0)
    await Deal(escrow, await funded(market, "Second"), worker, judge).pay()
    assert await record(worker) == await record(hirer, "contract", escrow) == (2, 2, 0)
    assert await record(judge, "verifier") == (0, 0, 0)


async def test_unaccepted_deals_and_other_tokens_gain_nothing(escrow, hirer, worker, judge):
    await Deal(escrow, hirer, worker, judge, "WETH").pay()
    await Deal(escrow, hirer, worker, judge).create()
    await (await Deal(escrow, hirer, worker, judge).create()).lapse(hirer, "cancelDeal")
    assert await record(worker) == await record(hirer) == await record(hirer, "contract", escrow) == (0, 0, 0)


async def test_a_contract_counts_only_while_it_is_verified(market, chain, home, hirer, worker, judge):
    own = await task_deal(chain, 1)
    await worker("list_contract", address=own.address, name="Own", description="Escrow for reports.")
    await Deal(own, hirer, worker, judge).pay()
    assert await record(worker) == await record(worker, "contract", own) == (0, 0, 0)
    await rule(home, market, own)
    await eventually(lambda: record(worker), lambda now: now == (1, 1, 0))
    assert (await found(worker, "contract", own))["is_verified"]
    await rule(home, market, own, "--revoke")
    await eventually(lambda: record(worker), lambda now: now == (0, 0, 0))


async def test_a_breach_is_the_violators_failure_and_no_later_deal_clears_it(escrow, hirer, worker, judge):
    new = (await found(worker))["score"]
    await (await Deal(escrow, hirer, worker, judge).accept()).lapse(hirer, "triggerTimeout")
    assert (await record(worker), await record(hirer)) == ((1, 0, 1), (1, 0, 0))
    assert (await found(worker))["score"]["success"] < new["success"]
    await Deal(escrow, hirer, worker, judge).pay()
    assert (await record(worker), await record(hirer)) == ((1, 0, 1), (1, 1, 0))
    assert await record(hirer, "contract", escrow) == (1, 0, 1)


async def test_a_verifier_succeeds_by_answering_in_time(market, escrow, hirer, worker, judge):
    await (await Deal(escrow, hirer, worker, judge).dispute()).send(judge, "reportResult", -1, "It is wrong.")
    assert (await record(judge, "verifier"), await record(worker)) == ((1, 1, 0), (1, 0, 1))
    second = await funded(market, "Second")
    deal = await (await Deal(escrow, hirer, second, judge).dispute()).lapse(hirer, "resetVerification")
    assert await record(judge, "verifier") == (2, 1, 1)
    await deal.lapse(hirer, "triggerSettlementTimeout")
    assert (await record(hirer), await record(second)) == ((2, 0, 1), (1, 0, 1))


async def test_only_final_blocks_count(market, chain, escrow, hirer, worker, judge):
    market.flags += ["--confirmations", "10"]
    await market.restart()
    before = await chain.rpc("evm_snapshot")
    await Deal(escrow, hirer, worker, judge).pay()
    await chain.rpc("evm_revert", before)
    await Deal(escrow, hirer, worker, judge).accept()
    head = int(await chain.rpc("eth_blockNumber"), 16)
    await chain.mine(10)
    await eventually(market.status, lambda status: status["indexed_block"] == head)
    best = (await worker.search("trader", "Worker"))[0]
    assert best["record"] == {"counterparties": 1, "succeeded": 0, "failed": 0}


async def test_a_new_market_reads_history_through_a_narrow_provider(chain, escrow, hirer, worker, judge, tmp_path):
    await Deal(escrow, hirer, worker, judge).pay()
    provider = await chain.provider()
    provider.log_range = 3
    async with Market(tmp_path / "late", chain, "--chain", provider.url) as late:
        assert await record(await late.join(), "contract", escrow) == (1, 1, 0)
        provider.is_down = True
        await eventually(lambda: _log(late), lambda log: "will try again" in log)
    assert provider.SECRET not in late.log.read_text()


async def _log(market):
    return market.log.read_text()


async def test_the_operator_verifies_hides_and_revokes(market, home, judge, tmp_path):
    plain = await found(judge, "verifier")
    assert not plain["is_verified"] and plain["score"]["verified"] == 0
    await rule(home, market, judge)
    vouched = await eventually(lambda: found(judge, "verifier"), lambda now: now["is_verified"])
    assert vouched["score"]["total"] - plain["score"]["total"] == vouched["score"]["verified"] > 0
    await rule(home, market, judge, "--hide")
    await eventually(lambda: found(judge, "verifier"), lambda now: now is None)
    assert await found(judge) is None
    await rule(home, market, judge, "--revoke")
    await eventually(lambda: found(judge, "verifier"), lambda now: now == plain)
    run = await home.run("market", "verify", judge.address, "--data", tmp_path / "none")
    assert run.code == 1 and "holds no market" in run.err and not (tmp_path / "none").exists()


async def test_a_restart_keeps_everything_and_catches_up(market, home, escrow, hirer, worker, judge):
    async def everything():
        await market.caught_up()
        return [await hirer.search(kind, "checks reports") for kind in ("trader", "contract", "verifier")]

    await rule(home, market, judge)
    deal = await Deal(escrow, hirer, worker, judge).dispute()
    before = await eventually(everything, lambda now: now[2][0]["is_verified"])
    await market.restart()
    assert await everything() == before
    await market.kill()
    await deal.send(judge, "reportResult", 1, "")
    await market.start()
    assert await record(worker) == await record(judge, "verifier") == (1, 1, 0)
