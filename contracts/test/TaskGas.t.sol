// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {TaskBase} from "./TaskBase.sol";

/// Measured as in `GasTest`, with an empty escrow. The figures are recorded in snapshots/TaskGasTest.json,
/// and the snapshot check catches a change in those that have no target.
/// forge-config: default.isolate = true
contract TaskGasTest is TaskBase {
    uint256 private constant TASK_MAX_GAS = 242_000;

    function test_task_is_within_its_target() public {
        _withoutProtocolFee();
        VM.assertLe(_measure("task"), TASK_MAX_GAS);
    }

    function test_task_on_an_exact_allowance_is_within_its_target() public {
        _withoutProtocolFee();
        _allow(REWARD);
        VM.assertLe(_measure("exact allowance"), TASK_MAX_GAS);
    }

    function test_task_paid_into_an_empty_balance() public {
        _withoutProtocolFee();
        VM.prank(worker);
        VM.assertTrue(usd.transfer(stranger, WEALTH));
        _measure("worker held no token");
    }

    function test_task_with_a_protocol_fee() public {
        _measure("protocol fee");
    }

    function test_task_that_is_verified() public {
        _withoutProtocolFee();
        uint256 total = _deliver("verified");
        _do(hirer, Action.Request);
        total += _record("verified", "requestVerification");
        _do(verifier, Action.Pass);
        total += _record("verified", "reportResult");
        _send(worker, _withdrawal(worker));
        total += _record("verified", "withdraw, worker");
        _send(verifier, _withdrawal(verifier));
        total += _record("verified", "withdraw, verifier");
        VM.snapshotValue("verified: total", total);
        VM.assertEq(_held(address(escrow)), 0);
    }

    function _withoutProtocolFee() private {
        escrow = _deployEscrow(TREASURY, 0);
        _allow(type(uint256).max);
    }

    function _measure(string memory route) private returns (uint256 total) {
        uint256 before = _held(worker);
        total = _deliver(route);
        _do(hirer, Action.Pay);
        total += _record(route, "confirmAndPay");
        VM.snapshotValue(string.concat(route, ": total"), total);
        VM.assertEq(_held(worker), before + REWARD);
    }

    function _deliver(string memory route) private returns (uint256 used) {
        _do(hirer, Action.Create);
        used = _record(route, "createDeal");
        _do(worker, Action.Accept);
        used += _record(route, "accept");
        _do(worker, Action.Claim);
        used += _record(route, "claimDone");
    }

    function _record(string memory route, string memory step) private returns (uint256 used) {
        used = VM.lastCallGas().gasTotalUsed;
        // Without isolation `accept` reads less than a transaction's base cost, and any target would pass.
        VM.assertLt(21_000, used);
        VM.snapshotValue(string.concat(route, ": ", step), used);
    }
}
