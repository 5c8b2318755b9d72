"""The dimensions by which Deal Rules ranks contracts and verifiers."""

from market.conftest import market, spec  # noqa: F401
from market.test_statistics import Deal, escrow, found, funded, hirer, judge, worker  # noqa: F401


async def test_a_contract_gains_by_use_and_completion_and_a_verifier_by_answering(market, escrow, hirer, worker, judge):  # noqa: F811
    async def scores():
        return (await found(hirer, "contract", escrow))["score"], (await found(judge, "verifier"))["score"]

    new_contract, new_verifier = await scores()
    await (await Deal(escrow, hirer, worker, judge).dispute()).send(judge, "reportResult", 1, "It is right.")
    contract, verifier = await scores()
    assert all(contract[part] > new_contract[part] for part in ("usage", "success", "total"))
    assert all(verifier[part] > new_verifier[part] for part in ("success", "total"))

    deal = await Deal(escrow, hirer, await funded(market, "Second"), judge).dispute()
    await (await deal.lapse(hirer, "resetVerification")).lapse(hirer, "triggerSettlementTimeout")
    failing, silent = await scores()
    assert failing["success"] < contract["success"] and silent["success"] < verifier["success"]
