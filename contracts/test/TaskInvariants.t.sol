// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {PracticeToken} from "../practice/PracticeToken.sol";
import {TaskDeal} from "../src/TaskDeal.sol";
import {TaskTicket} from "../src/TaskTickets.sol";
import {Stepped} from "./Stepped.sol";
import {TaskBase} from "./TaskBase.sol";

/// Several deals share one deployment, in two tokens, with the parties in either role. The `step` functions are
/// called in any order. What each deal took and paid is measured from token balances.
contract TaskInvariantsTest is TaskBase, Stepped {
    struct Booked {
        TaskTicket ticket;
        uint256 paidIn;
        uint256 paidOut;
    }

    /// A deal that has ended and paid out makes room for another.
    uint256 private constant SEATS = 3;
    Booked[SEATS] private book;
    PracticeToken private gold;

    function setUp() public override {
        super.setUp();
        gold = new PracticeToken("Gold", "XAU", 6);
        _useToken(address(gold));
        quoteDeadline = type(uint64).max;
        for (uint256 i = 0; i < SEATS; i++) {
            _open(book[i], i);
        }
    }

    function _steps() internal pure override returns (bytes4[] memory steps) {
        steps = new bytes4[](3);
        steps[0] = this.stepAct.selector;
        steps[1] = this.stepTimeOut.selector;
        steps[2] = this.stepWithdraw.selector;
    }

    /// Each deal holds exactly what it owes plus what is still at stake, and the escrow holds exactly their sum.
    function invariant_solvent() public view {
        uint256[2] memory total;
        for (uint256 i = 0; i < SEATS; i++) {
            TaskTicket memory ticket = book[i].ticket;
            TaskDeal.Status memory s = escrow.status(ticket);
            uint256 due = s.hirerOwed + s.workerOwed + s.verifierOwed + s.treasuryOwed;
            if (s.state < TaskDeal.State.Completed) due += ticket.reward;
            if (s.state == TaskDeal.State.WaitingAccept) due += PROTOCOL_FEE;
            if (s.state == TaskDeal.State.Verifying) due += ticket.verifierFee;
            VM.assertEq(book[i].paidIn, book[i].paidOut + due);
            total[ticket.token == address(usd) ? 0 : 1] += due;
        }
        VM.assertEq(usd.balanceOf(address(escrow)), total[0]);
        VM.assertEq(gold.balanceOf(address(escrow)), total[1]);
    }

    /// However a run left them, time-outs and withdrawals alone empty the escrow.
    function afterInvariant() public {
        for (uint256 i = 0; i < SEATS; i++) {
            task = book[i].ticket;
            _timeOut(book[i]);
            _timeOut(book[i]);
            for (uint256 j = 0; j < 4; j++) {
                _attempt(book[i], stranger, _withdrawal(_account(j)));
            }
        }
        VM.assertEq(usd.balanceOf(address(escrow)) + gold.balanceOf(address(escrow)), 0);
    }

    /// Tries actions and senders from a random starting point, in either direction, until one applies.
    function stepAct(uint256 which, uint256 seed) public {
        Booked storage deal = _pick(which);
        seed = uint256(keccak256(abi.encode(seed, quoteNonce))) >> 8;
        for (uint256 i = 0; i < ACTIONS; i++) {
            Action action = Action((seed >> 8 & 1 == 0 ? seed + i : seed - i) % ACTIONS);
            bytes memory data = _data(action);
            uint256 toWorker = seed % (task.reward + 1);
            if (action == Action.Propose) data = abi.encodeCall(TaskDeal.proposeSettlement, (task, toWorker));
            if (action == Action.Confirm) {
                data = abi.encodeCall(TaskDeal.confirmSettlement, (task, _status().proposedToWorker));
            }
            for (uint256 j = 0; j < 3; j++) {
                if (_attempt(deal, _account((seed + j) % 3), data)) return;
            }
        }
        if (_status().state >= TaskDeal.State.Completed) {
            for (uint256 j = 0; j < 4; j++) {
                _attempt(deal, stranger, _withdrawal(_account(j)));
            }
            VM.assertEq(deal.paidIn, deal.paidOut);
            _open(deal, seed);
        }
    }

    /// Rarely taken, or few deals would get as far as a dispute.
    function stepTimeOut(uint256 which, uint256 seed) public {
        if (uint256(keccak256(abi.encode(seed, which))) % 4 == 0) _timeOut(_pick(which));
        else stepAct(which, seed);
    }

    function stepWithdraw(uint256 which, uint256 who) public {
        Booked storage deal = _pick(which);
        _attempt(deal, stranger, _withdrawal(_account(who % 4)));
    }

    function _open(Booked storage deal, uint256 seed) private {
        task.tid = bytes32(uint256(++quoteNonce));
        (task.hirer, task.worker) = seed % 2 == 0 ? (hirer, worker) : (worker, hirer);
        task.token = seed / 2 % 2 == 0 ? address(usd) : address(gold);
        task.reward = 1 + seed / 4 % 1000e6;
        task.verifierFee = seed / 4 % 3 * 1e6;
        // Unequal, so that waiting out one deal does not run out the others.
        uint32 timeout = [uint32(1 hours), 1 days, 30 days][quoteNonce % 3];
        (task.acceptTimeout, task.claimTimeout, task.confirmTimeout) = (timeout, timeout, timeout);
        (task.verifyTimeout, task.settleTimeout) = (timeout, timeout);
        deal.ticket = task;
        VM.assertTrue(_attempt(deal, task.hirer, _data(Action.Create)));
    }

    function _timeOut(Booked storage deal) private {
        if (_status().deadline >= VM.getBlockTimestamp()) _lapse();
        Action[4] memory actions = [Action.Cancel, Action.Timeout, Action.Reset, Action.Forfeit];
        for (uint256 i = 0; i < 8; i++) {
            _attempt(deal, _account(i % 2), _data(actions[i / 2]));
        }
    }

    function _attempt(Booked storage deal, address sender, bytes memory data) private returns (bool ok) {
        uint256 before = _held(address(escrow));
        (ok,) = _try(sender, data);
        uint256 held = _held(address(escrow));
        if (held > before) deal.paidIn += held - before;
        else deal.paidOut += before - held;
    }

    function _pick(uint256 which) private returns (Booked storage deal) {
        deal = book[which % SEATS];
        task = deal.ticket;
    }

    function _account(uint256 index) private view returns (address) {
        return [hirer, worker, verifier, TREASURY][index];
    }
}
