// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {PracticeToken} from "../practice/PracticeToken.sol";
import {CommandSpec} from "../src/CommandSpec.sol";
import {TaskDeal} from "../src/TaskDeal.sol";
import {TaskTicket} from "../src/TaskTickets.sol";
import {Base} from "./Base.sol";

/// A hirer, a worker and a verifier, and an escrow that charges a protocol fee. `task` is the ticket in hand.
abstract contract TaskBase is Base {
    enum Action {
        Create,
        Accept,
        Cancel,
        Claim,
        Pay,
        Request,
        Pass,
        Fail,
        Abstain,
        Reset,
        Timeout,
        Propose,
        Confirm,
        Forfeit
    }

    uint256 internal constant ACTIONS = 14;
    uint256 internal constant HIRER_KEY = 0xB0B;
    uint256 internal constant WORKER_KEY = 0x5A11;
    uint256 internal constant VERIFIER_KEY = 0xC4EC;
    address internal constant TREASURY = 0x000000000000000000000000000000000000dEaD;
    uint256 internal constant REWARD = 100e6;
    uint256 internal constant VERIFIER_FEE = 5e6;
    uint256 internal constant PROTOCOL_FEE = 1e6;
    uint256 internal constant SPLIT = 30e6;
    bytes32 internal constant DELIVERABLE = keccak256("deliverable");

    address internal hirer = VM.addr(HIRER_KEY);
    address internal worker = VM.addr(WORKER_KEY);
    address internal verifier = VM.addr(VERIFIER_KEY);
    PracticeToken internal usd;
    TaskDeal internal escrow;
    TaskTicket internal task;
    uint64 internal quoteDeadline = START + 5 minutes;
    uint64 internal quoteNonce = 0x9e3779b97f4a7c15;

    function setUp() public virtual override {
        super.setUp();
        usd = new PracticeToken("Dollar", "USD", 6);
        CommandSpec spec = CommandSpec(_deploy(type(CommandSpec).creationCode));
        task = TaskTicket({
            tid: keccak256("tid"),
            transcriptHash: keccak256("transcript"),
            hirer: hirer,
            worker: worker,
            token: address(usd),
            reward: REWARD,
            taskHash: keccak256("task"),
            verifier: verifier,
            spec: address(spec),
            paramsHash: spec.hashParams("sort -c"),
            verifierFee: VERIFIER_FEE,
            acceptTimeout: 1 hours,
            claimTimeout: 2 hours,
            confirmTimeout: 3 hours,
            verifyTimeout: 4 hours,
            settleTimeout: 5 hours
        });
        escrow = _deployEscrow(TREASURY, PROTOCOL_FEE);
        _useToken(address(usd));
    }

    function _deployEscrow(address treasury, uint256 fee) internal returns (TaskDeal) {
        return TaskDeal(_deploy(bytes.concat(type(TaskDeal).creationCode, abi.encode(treasury, fee))));
    }

    function _useToken(address token) internal {
        task.token = token;
        PracticeToken(token).mint(hirer, WEALTH);
        PracticeToken(token).mint(worker, WEALTH);
        _allow(type(uint256).max);
    }

    function _allow(uint256 amount) internal {
        _approve(task.token, hirer, address(escrow), amount);
        _approve(task.token, worker, address(escrow), amount);
    }

    function _quote() internal view returns (bytes memory) {
        return _sign(VERIFIER_KEY, escrow.quoteDigest(task, quoteDeadline, quoteNonce));
    }

    function _creation(bytes memory quote) internal view returns (bytes memory) {
        return abi.encodeCall(TaskDeal.createDeal, (task, quoteDeadline, quoteNonce, quote));
    }

    function _data(Action action) internal view returns (bytes memory) {
        TaskTicket memory t = task;
        if (action == Action.Create) return _creation(_quote());
        if (action == Action.Accept) return abi.encodeCall(TaskDeal.accept, (t));
        if (action == Action.Cancel) return abi.encodeCall(TaskDeal.cancelDeal, (t));
        if (action == Action.Claim) return abi.encodeCall(TaskDeal.claimDone, (t, DELIVERABLE));
        if (action == Action.Pay) return abi.encodeCall(TaskDeal.confirmAndPay, (t));
        if (action == Action.Request) return abi.encodeCall(TaskDeal.requestVerification, (t));
        if (action == Action.Pass) return abi.encodeCall(TaskDeal.reportResult, (t, 1, "why"));
        if (action == Action.Fail) return abi.encodeCall(TaskDeal.reportResult, (t, -1, "why"));
        if (action == Action.Abstain) return abi.encodeCall(TaskDeal.reportResult, (t, 0, "why"));
        if (action == Action.Reset) return abi.encodeCall(TaskDeal.resetVerification, (t));
        if (action == Action.Timeout) return abi.encodeCall(TaskDeal.triggerTimeout, (t));
        if (action == Action.Propose) return abi.encodeCall(TaskDeal.proposeSettlement, (t, SPLIT));
        if (action == Action.Confirm) return abi.encodeCall(TaskDeal.confirmSettlement, (t, SPLIT));
        return abi.encodeCall(TaskDeal.triggerSettlementTimeout, (t));
    }

    function _withdrawal(address account) internal view returns (bytes memory) {
        return abi.encodeCall(TaskDeal.withdraw, (task, account));
    }

    function _try(address sender, bytes memory data) internal returns (bool ok, bytes memory answer) {
        VM.prank(sender);
        (ok, answer) = address(escrow).call(data);
    }

    function _send(address sender, bytes memory data) internal {
        (bool ok, bytes memory answer) = _try(sender, data);
        VM.assertEq(answer, "");
        VM.assertTrue(ok);
    }

    function _do(address sender, Action action) internal {
        _send(sender, _data(action));
    }

    function _refuse(address sender, bytes memory data, bytes memory reason) internal {
        (bool ok, bytes memory answer) = _try(sender, data);
        VM.assertFalse(ok);
        VM.assertEq(answer, reason);
    }

    function _status() internal view returns (TaskDeal.Status memory) {
        return escrow.status(task);
    }

    function _held(address account) internal view returns (uint256) {
        return PracticeToken(task.token).balanceOf(account);
    }

    function _lapse() internal {
        VM.warp(_status().deadline + 1);
    }

    /// Takes a new deal along the disputed route as far as `state`, which is at most `Settling`.
    function _advance(TaskDeal.State state) internal {
        if (state >= TaskDeal.State.WaitingAccept) _do(hirer, Action.Create);
        if (state >= TaskDeal.State.WaitingClaim) _do(worker, Action.Accept);
        if (state >= TaskDeal.State.WaitingConfirm) _do(worker, Action.Claim);
        if (state >= TaskDeal.State.Verifying) _do(hirer, Action.Request);
        if (state >= TaskDeal.State.Settling) _do(verifier, Action.Abstain);
    }
}
