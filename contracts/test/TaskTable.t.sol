// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {IDeal} from "../src/IDeal.sol";
import {TaskDeal} from "../src/TaskDeal.sol";
import {TaskBase} from "./TaskBase.sol";

/// Every state x caller x action x time. A cell is either one of `rules`, or reverts with the error that the
/// rules imply. Everyone withdraws before each cell and after an allowed one, to show where the money went.
contract TaskTableTest is TaskBase {
    struct Rule {
        TaskDeal.State from;
        Action action;
        // A mask over `callers`.
        uint256 who;
        bool timeOut;
        TaskDeal.State to;
    }

    uint256 private constant HIRER = 1;
    uint256 private constant WORKER = 2;
    uint256 private constant VERIFIER = 4;
    uint256 private constant ANYONE = 31;

    address[5] private callers = [hirer, worker, verifier, TREASURY, stranger];
    Rule[] private rules;
    /// Who made the standing proposal, and who paid the verifier's fee, as masks.
    uint256 private proposer;
    uint256 private requester;

    function setUp() public override {
        super.setUp();
        _rule(TaskDeal.State.None, Action.Create, HIRER, false, TaskDeal.State.WaitingAccept);
        _rule(TaskDeal.State.WaitingAccept, Action.Accept, WORKER, false, TaskDeal.State.WaitingClaim);
        _rule(TaskDeal.State.WaitingAccept, Action.Cancel, HIRER, true, TaskDeal.State.Cancelled);
        _rule(TaskDeal.State.WaitingClaim, Action.Claim, WORKER, false, TaskDeal.State.WaitingConfirm);
        _rule(TaskDeal.State.WaitingClaim, Action.Timeout, HIRER, true, TaskDeal.State.Violated);
        _rule(TaskDeal.State.WaitingConfirm, Action.Pay, HIRER, false, TaskDeal.State.Completed);
        _rule(TaskDeal.State.WaitingConfirm, Action.Request, HIRER | WORKER, false, TaskDeal.State.Verifying);
        _rule(TaskDeal.State.WaitingConfirm, Action.Timeout, WORKER, true, TaskDeal.State.Completed);
        _rule(TaskDeal.State.Verifying, Action.Pass, VERIFIER, false, TaskDeal.State.Completed);
        _rule(TaskDeal.State.Verifying, Action.Fail, VERIFIER, false, TaskDeal.State.Violated);
        _rule(TaskDeal.State.Verifying, Action.Abstain, VERIFIER, false, TaskDeal.State.Settling);
        _rule(TaskDeal.State.Verifying, Action.Reset, HIRER | WORKER, true, TaskDeal.State.Settling);
        _rule(TaskDeal.State.Settling, Action.Propose, HIRER | WORKER, false, TaskDeal.State.Settling);
        _rule(TaskDeal.State.Settling, Action.Confirm, HIRER | WORKER, false, TaskDeal.State.Completed);
        _rule(TaskDeal.State.Settling, Action.Forfeit, ANYONE, true, TaskDeal.State.Forfeited);
    }

    function test_none() public {
        _sweep(TaskDeal.State.None, 1);
    }

    function test_waiting_accept() public {
        _advance(TaskDeal.State.WaitingAccept);
        _sweep(TaskDeal.State.WaitingAccept, 2);
    }

    function test_waiting_claim() public {
        _advance(TaskDeal.State.WaitingClaim);
        _sweep(TaskDeal.State.WaitingClaim, 2);
    }

    function test_waiting_confirm() public {
        _advance(TaskDeal.State.WaitingConfirm);
        _sweep(TaskDeal.State.WaitingConfirm, 4);
    }

    function test_verifying_for_the_hirer() public {
        _advance(TaskDeal.State.Verifying);
        requester = HIRER;
        _sweep(TaskDeal.State.Verifying, 5);
    }

    function test_verifying_for_the_worker() public {
        _advance(TaskDeal.State.WaitingConfirm);
        _do(worker, Action.Request);
        requester = WORKER;
        _sweep(TaskDeal.State.Verifying, 5);
    }

    function test_settling_with_no_proposal() public {
        _advance(TaskDeal.State.Settling);
        _sweep(TaskDeal.State.Settling, 7);
    }

    function test_settling_on_the_hirers_proposal() public {
        _advance(TaskDeal.State.Settling);
        _do(hirer, Action.Propose);
        proposer = HIRER;
        _sweep(TaskDeal.State.Settling, 8);
    }

    function test_settling_on_the_workers_proposal() public {
        _advance(TaskDeal.State.Settling);
        _do(worker, Action.Propose);
        proposer = WORKER;
        _sweep(TaskDeal.State.Settling, 8);
    }

    function test_completed() public {
        _advance(TaskDeal.State.Settling);
        _do(hirer, Action.Propose);
        _do(worker, Action.Confirm);
        _sweep(TaskDeal.State.Completed, 0);
    }

    function test_violated() public {
        _advance(TaskDeal.State.Verifying);
        _do(verifier, Action.Fail);
        _sweep(TaskDeal.State.Violated, 0);
    }

    function test_cancelled() public {
        _advance(TaskDeal.State.WaitingAccept);
        _lapse();
        _do(hirer, Action.Cancel);
        _sweep(TaskDeal.State.Cancelled, 0);
    }

    function test_forfeited() public {
        _advance(TaskDeal.State.Settling);
        _do(hirer, Action.Propose);
        _lapse();
        _do(stranger, Action.Forfeit);
        _sweep(TaskDeal.State.Forfeited, 0);
    }

    function _rule(TaskDeal.State from, Action action, uint256 who, bool timeOut, TaskDeal.State to) private {
        rules.push(Rule({from: from, action: action, who: who, timeOut: timeOut, to: to}));
    }

    /// Before a deal exists the deadline is the quote's. After it ends there is none, so the present stands in.
    function _sweep(TaskDeal.State state, uint256 expectedAllowed) private {
        _assertIn(state);
        uint256 deadline = state == TaskDeal.State.None ? quoteDeadline : _status().deadline;
        if (deadline == 0) deadline = VM.getBlockTimestamp();
        uint256 count;
        for (uint256 cell = 0; cell < ACTIONS * 10; cell++) {
            uint256 snapshot = VM.snapshotState();
            VM.warp(deadline + cell % 2);
            if (this.checkCell(state, Action(cell / 10), cell / 2 % 5, deadline)) count++;
            VM.revertToState(snapshot);
        }
        VM.assertEq(count, expectedAllowed);
    }

    /// External, so that each cell starts with empty memory.
    function checkCell(TaskDeal.State state, Action action, uint256 caller, uint256 deadline) external returns (bool) {
        uint256[5] memory before = _withdrawAll(callers[caller]);
        (bytes memory reason, TaskDeal.State to) = _expected(state, action, caller, deadline);
        if (reason.length > 0) {
            _refuse(callers[caller], _data(action), reason);
            return false;
        }
        _do(callers[caller], action);
        if (to == state) VM.assertEq(_status().deadline, deadline);
        else _assertIn(to);

        (uint256[5] memory gets, uint256 pays) = _money(action, to);
        uint256[5] memory held = _withdrawAll(callers[caller]);
        for (uint256 i = 0; i < 5; i++) {
            VM.assertEq(held[i] + (i == caller ? pays : 0), before[i] + gets[i]);
        }
        if (to >= TaskDeal.State.Completed) VM.assertEq(_held(address(escrow)), 0);
        return true;
    }

    function _expected(TaskDeal.State state, Action action, uint256 caller, uint256 deadline)
        private
        view
        returns (bytes memory reason, TaskDeal.State to)
    {
        bool late = VM.getBlockTimestamp() > deadline;
        for (uint256 i = 0; i < rules.length; i++) {
            Rule storage rule = rules[i];
            if (rule.from != state || rule.action != action) continue;
            if (rule.who & 2 ** caller == 0) {
                reason = abi.encodeWithSelector(TaskDeal.WrongCaller.selector, callers[caller]);
            } else if (rule.timeOut && !late) {
                reason = abi.encodeWithSelector(TaskDeal.TooEarly.selector, deadline + 1);
            } else if (!rule.timeOut && late) {
                bytes4 selector = action == Action.Create ? TaskDeal.QuoteExpired.selector : TaskDeal.TooLate.selector;
                reason = abi.encodeWithSelector(selector, deadline);
            } else if (action == Action.Confirm && (proposer == 0 || proposer == 2 ** caller)) {
                reason = abi.encodeWithSelector(TaskDeal.NoSuchProposal.selector);
            }
            return (reason, rule.to);
        }
        return (abi.encodeWithSelector(TaskDeal.WrongState.selector, state), state);
    }

    /// What an allowed action gives each of `callers`, and what it costs its sender.
    function _money(Action action, TaskDeal.State to) private view returns (uint256[5] memory gets, uint256 pays) {
        if (action == Action.Create) pays = REWARD + PROTOCOL_FEE;
        if (action == Action.Request) pays = VERIFIER_FEE;
        if (action == Action.Accept) gets[3] = PROTOCOL_FEE;
        if (action >= Action.Pass && action <= Action.Abstain) gets[2] = VERIFIER_FEE;
        if (action == Action.Reset) gets[requester == HIRER ? 0 : 1] = VERIFIER_FEE;
        if (action == Action.Confirm) (gets[0], gets[1]) = (REWARD - SPLIT, SPLIT);
        else if (to == TaskDeal.State.Completed) gets[1] = REWARD;
        if (to == TaskDeal.State.Violated) gets[0] = REWARD;
        if (to == TaskDeal.State.Cancelled) gets[0] = REWARD + PROTOCOL_FEE;
        if (to == TaskDeal.State.Forfeited) gets[3] = REWARD;
    }

    /// `withdraw` pays what `status` says, whoever sends it, and only once.
    function _withdrawAll(address sender) private returns (uint256[5] memory held) {
        TaskDeal.Status memory s = _status();
        uint256[5] memory owed = [s.hirerOwed, s.workerOwed, s.verifierOwed, s.treasuryOwed, 0];
        for (uint256 i = 0; i < 5; i++) {
            held[i] = _held(callers[i]) + owed[i];
            bytes memory data = _withdrawal(callers[i]);
            if (owed[i] > 0) _send(sender, data);
            _refuse(sender, data, abi.encodeWithSelector(TaskDeal.NothingOwed.selector, callers[i]));
            VM.assertEq(_held(callers[i]), held[i]);
        }
    }

    /// The deal must have entered `state` this second. The ticket gives the n-th state n hours.
    function _assertIn(TaskDeal.State state) private view {
        IDeal.Phase[10] memory phases = [
            IDeal.Phase.None,
            IDeal.Phase.Pending,
            IDeal.Phase.Active,
            IDeal.Phase.Active,
            IDeal.Phase.Active,
            IDeal.Phase.Active,
            IDeal.Phase.Success,
            IDeal.Phase.Failed,
            IDeal.Phase.Cancelled,
            IDeal.Phase.Failed
        ];
        TaskDeal.Status memory s = _status();
        bool running = state != TaskDeal.State.None && state < TaskDeal.State.Completed;
        VM.assertEq(uint256(s.state), uint256(state));
        VM.assertEq(s.deadline, running ? VM.getBlockTimestamp() + uint256(state) * 1 hours : 0);
        VM.assertEq(uint256(escrow.phase(escrow.hashTicket(task))), uint256(phases[uint256(state)]));
    }
}
