// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {ICollar} from "../src/ICollar.sol";
import {CollarTicket, SwapTicket} from "../src/Tickets.sol";
import {DealingBase} from "./DealingBase.sol";

/// Each call is its own transaction, with cold storage, the 21,000 base and calldata.
/// The figures are recorded in snapshots/GasTest.json.
/// forge-config: default.isolate = true
contract GasTest is DealingBase {
    uint256 private constant SWAP_MAX_GAS = 100_000;
    uint256 private constant COLLAR_MAX_GAS = 330_000;

    /// Without isolation every figure reads far too low, and any target would pass.
    function test_figures_include_the_cost_of_a_transaction() public {
        usd.mint(buyer, 0);
        VM.assertLt(21_000, VM.lastCallGas().gasTotalUsed);
    }

    function test_swap_is_within_its_target() public {
        VM.assertLe(_measureSwap("swap"), SWAP_MAX_GAS);
    }

    function test_swap_on_exact_allowances_is_within_its_target() public {
        _approve(address(gold), seller, address(swaps), 5e6);
        _approve(address(usd), buyer, address(swaps), 16_725e6);
        VM.assertLe(_measureSwap("swap, exact allowances"), SWAP_MAX_GAS);
    }

    /// The token's own extra storage writes put this case and the next above the target, which is set for
    /// unlimited allowances and non-zero balances. The snapshot check catches a change in either.
    function test_swap_on_part_of_larger_allowances() public {
        _approve(address(gold), seller, address(swaps), WEALTH);
        _approve(address(usd), buyer, address(swaps), WEALTH);
        _measureSwap("swap, part of larger allowances");
    }

    function test_swap_into_an_empty_balance() public {
        VM.prank(buyer);
        VM.assertTrue(gold.transfer(stranger, WEALTH));
        _measureSwap("swap, buyer held no base token");
    }

    function test_collar_on_exact_allowances_is_within_its_target() public {
        _approve(address(usd), buyer, address(pool), 725e6);
        _approve(address(usd), seller, address(pool), 775e6);
        VM.assertLe(_measureCollar("exact allowances"), COLLAR_MAX_GAS);
    }

    /// The contract holds none of the token beforehand, which is the dearer case. The stand-in oracle's gas is counted.
    function test_collar_is_within_its_target() public {
        VM.assertLe(_measureCollar("collar"), COLLAR_MAX_GAS);
    }

    /// No target covers this route or the next; the snapshot check catches a change in either.
    function test_collar_funded_side_by_side() public {
        CollarTicket memory ticket = _collar();
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(pool.ticketDigest(ticket));
        pool.open(ticket, sigBuyer, sigSeller);
        uint256 total = _record("stepwise: open");
        total += _fundEach(pool, ticket, "stepwise");
        total += _finish(pool, ticket, "stepwise");
        VM.snapshotValue("stepwise: total", total);
    }

    function test_collar_in_its_own_contract() public {
        CollarTicket memory ticket = _collar();
        ICollar single = _deploySingle(ticket);
        uint256 total = _record("single: deploy");
        _approve(address(usd), buyer, address(single), type(uint256).max);
        _approve(address(usd), seller, address(single), type(uint256).max);
        total += _fundEach(single, ticket, "single");
        total += _finish(single, ticket, "single");
        VM.snapshotValue("single: total", total);
    }

    function _measureSwap(string memory name) private returns (uint256 used) {
        SwapTicket memory ticket = _swap();
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(swaps.ticketDigest(ticket));
        swaps.swap(ticket, sigBuyer, sigSeller);
        used = _record(name);
        VM.assertTrue(swaps.swapped(ticket));
    }

    function _measureCollar(string memory route) private returns (uint256 total) {
        CollarTicket memory ticket = _collar();
        _openAndFund(ticket);
        total = _record(string.concat(route, ": openAndFund"));
        total += _finish(pool, ticket, route);
        VM.snapshotValue(string.concat(route, ": total"), total);
    }

    function _fundEach(ICollar collar, CollarTicket memory ticket, string memory route) private returns (uint256 used) {
        _fund(collar, ticket, buyer);
        used = _record(string.concat(route, ": fund, first"));
        _fund(collar, ticket, seller);
        used += _record(string.concat(route, ": fund, second"));
    }

    function _finish(ICollar collar, CollarTicket memory ticket, string memory route) private returns (uint256 used) {
        _settleAt(collar, ticket, 3400);
        used = _record(string.concat(route, ": settle"));
        collar.claim(ticket, buyer);
        used += _record(string.concat(route, ": claim, first"));
        collar.claim(ticket, seller);
        used += _record(string.concat(route, ": claim, second"));
        VM.assertEq(usd.balanceOf(buyer), WEALTH + 275e6);
        VM.assertEq(usd.balanceOf(seller), WEALTH - 275e6);
    }

    function _record(string memory name) private returns (uint256 used) {
        used = VM.lastCallGas().gasTotalUsed;
        VM.snapshotValue(name, used);
    }
}
