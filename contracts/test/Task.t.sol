// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {IERC20Errors} from "@openzeppelin/contracts/interfaces/draft-IERC6093.sol";
import {PracticeWallet} from "../practice/PracticeWallet.sol";
import {BadSignature, InexactTransfer, InvalidAmounts, InvalidParties, InvalidTimes} from "../src/Errors.sol";
import {IDeal} from "../src/IDeal.sol";
import {TaskDeal} from "../src/TaskDeal.sol";
import {TaskTicket} from "../src/TaskTickets.sol";
import {AwkwardToken, IdleToken, SilentToken} from "./Awkward.sol";
import {TaskBase} from "./TaskBase.sol";

/// Quotes, tickets, races, events and tokens. Who may do what, and when, is in `TaskTableTest`.
contract TaskTest is TaskBase {
    function test_hashes_are_eip712() public view {
        VM.assertEq(
            escrow.hashTicket(task),
            VM.eip712HashStruct(
                "TaskTicket(bytes32 tid,bytes32 transcriptHash,address hirer,address worker,address token,"
                "uint256 reward,bytes32 taskHash,address verifier,address spec,bytes32 paramsHash,uint256 verifierFee,"
                "uint32 acceptTimeout,uint32 claimTimeout,uint32 confirmTimeout,uint32 verifyTimeout,"
                "uint32 settleTimeout)",
                abi.encode(task)
            )
        );
        bytes32 quote = VM.eip712HashStruct(
            "VerifierQuote(address verifier,address hirer,address worker,address spec,bytes32 paramsHash,"
            "address token,uint256 fee,uint64 deadline,uint64 nonce)",
            abi.encode(verifier, hirer, worker, task.spec, task.paramsHash, usd, VERIFIER_FEE, START, 7)
        );
        VM.assertEq(escrow.quoteDigest(task, START, 7), _digest("ODW TaskDeal", address(escrow), quote));
        VM.assertEq(task.paramsHash, keccak256(abi.encode("sort -c")));
    }

    function test_a_quote_is_used_once_whatever_becomes_of_its_deal() public {
        quoteDeadline = type(uint64).max;
        VM.assertFalse(escrow.quoteUsed(verifier, quoteNonce));
        Action[4] memory steps = [Action.Create, Action.Accept, Action.Claim, Action.Pay];
        for (uint256 i = 0; i < steps.length; i++) {
            _do(i % 3 == 0 ? hirer : worker, steps[i]);
            VM.assertTrue(escrow.quoteUsed(verifier, quoteNonce));
            task.tid = ~task.tid;
            _refuse(hirer, _data(Action.Create), _error(TaskDeal.QuoteUsed.selector, quoteNonce));
            task.tid = ~task.tid;
        }
    }

    function test_a_deliverable_cannot_free_the_quote_or_read_as_missing() public {
        _advance(TaskDeal.State.WaitingClaim);
        _refuse(worker, abi.encodeCall(TaskDeal.claimDone, (task, 0)), _error(TaskDeal.NoDeliverable.selector));
        _refuse(worker, abi.encodeCall(TaskDeal.claimDone, (task, _hash())), _error(TaskDeal.NoDeliverable.selector));
    }

    function test_a_quote_signed_by_another_key_is_refused() public {
        _refuseQuote(_sign(STRANGER_KEY, escrow.quoteDigest(task, quoteDeadline, quoteNonce)));
        _refuseQuote("");
    }

    function test_a_quote_for_other_terms_is_refused() public {
        bytes memory quote = _quote();
        for (uint256 field = 0; field < 9; field++) {
            uint256 snapshot = VM.snapshotState();
            if (field == 0) task.verifier = stranger;
            if (field == 1) task.hirer = stranger;
            if (field == 2) task.worker = stranger;
            if (field == 3) task.spec = stranger;
            if (field == 4) task.paramsHash = 0;
            if (field == 5) task.token = stranger;
            if (field == 6) task.verifierFee--;
            if (field == 7) quoteDeadline++;
            if (field == 8) quoteNonce++;
            _refuseQuote(quote);
            VM.revertToState(snapshot);
        }
        _send(hirer, _creation(quote));
    }

    function test_a_quote_is_refused_on_another_deployment_or_after_a_fork() public {
        bytes memory quote = _quote();
        TaskDeal home = escrow;
        escrow = _deployEscrow(TREASURY, 0);
        _refuseQuote(quote);
        escrow = home;
        VM.chainId(99);
        _refuseQuote(quote);
        _do(hirer, Action.Create);
    }

    function test_a_retry_with_a_fresh_quote_makes_no_second_deal() public {
        _do(hirer, Action.Create);
        quoteNonce++;
        _refuse(hirer, _data(Action.Create), _wrongState(TaskDeal.State.WaitingAccept));
    }

    function test_deals_without_a_tid_stay_apart() public {
        task.tid = 0;
        _advance(TaskDeal.State.WaitingConfirm);
        TaskTicket memory first = task;
        task.transcriptHash = 0;
        quoteNonce++;
        _advance(TaskDeal.State.WaitingClaim);
        VM.assertEq(_status().deliverableHash, 0);
        _send(worker, abi.encodeCall(TaskDeal.claimDone, (task, keccak256("second"))));
        VM.assertEq(_status().deliverableHash, keccak256("second"));
        VM.assertEq(escrow.status(first).deliverableHash, DELIVERABLE);
    }

    function test_a_ticket_with_any_word_changed_is_another_deal() public {
        _do(hirer, Action.Create);
        for (uint256 word = 0; word < 16; word++) {
            bytes memory data = _data(Action.Accept);
            data[4 + word * 32 + 31] ^= 0x01;
            _refuse(worker, data, _wrongState(TaskDeal.State.None));
        }
    }

    function test_a_ticket_with_dirty_padding_cannot_be_created() public {
        uint8[10] memory narrow = [2, 3, 4, 7, 8, 11, 12, 13, 14, 15];
        for (uint256 i = 0; i < narrow.length; i++) {
            bytes memory data = _data(Action.Create);
            data[4 + uint256(narrow[i]) * 32] = 0x01;
            _refuse(hirer, data, "");
        }
    }

    function test_bad_parties_and_a_zero_reward_are_refused() public {
        address[5] memory workers = [address(0), worker, hirer, worker, worker];
        address[5] memory verifiers = [verifier, address(0), verifier, hirer, worker];
        for (uint256 i = 0; i < 5; i++) {
            (task.worker, task.verifier) = (workers[i], verifiers[i]);
            _refuse(hirer, _data(Action.Create), _error(InvalidParties.selector));
        }
        (task.worker, task.verifier, task.reward) = (worker, verifier, 0);
        _refuse(hirer, _data(Action.Create), _error(InvalidAmounts.selector));
    }

    function test_each_time_out_has_its_range() public {
        for (uint256 i = 0; i < 20; i++) {
            uint256 snapshot = VM.snapshotState();
            uint32 least = i / 4 < 2 ? 1 minutes : 10 minutes;
            uint32 timeout = [least, 365 days, least - 1, 365 days + 1][i % 4];
            if (i / 4 == 0) task.acceptTimeout = timeout;
            if (i / 4 == 1) task.claimTimeout = timeout;
            if (i / 4 == 2) task.confirmTimeout = timeout;
            if (i / 4 == 3) task.verifyTimeout = timeout;
            if (i / 4 == 4) task.settleTimeout = timeout;
            if (i % 4 < 2) _do(hirer, Action.Create);
            else _refuse(hirer, _data(Action.Create), _error(InvalidTimes.selector));
            VM.revertToState(snapshot);
        }
    }

    function test_a_contract_wallet_can_quote_and_report() public {
        PracticeWallet wallet = new PracticeWallet(verifier);
        task.verifier = address(wallet);
        _refuseQuote(_sign(STRANGER_KEY, escrow.quoteDigest(task, quoteDeadline, quoteNonce)));
        _advance(TaskDeal.State.Verifying);
        bytes memory data = _data(Action.Pass);
        VM.prank(verifier);
        wallet.execute(address(escrow), data);
        _send(stranger, _withdrawal(address(wallet)));
        VM.assertEq(_held(address(wallet)), VERIFIER_FEE);
    }

    function test_a_silent_verifier_leads_to_settling_and_refunds_only_the_fee() public {
        _advance(TaskDeal.State.Verifying);
        _lapse();
        bytes32 hash = _hash();
        VM.expectEmit(address(escrow));
        emit IDeal.VerificationReset(task.tid, verifier, hash);
        _do(worker, Action.Reset);
        _refuse(verifier, _data(Action.Fail), _wrongState(TaskDeal.State.Settling));
        VM.assertEq(_status().hirerOwed, VERIFIER_FEE);
        // The refund need not be collected before the split is.
        _do(worker, Action.Propose);
        _do(hirer, Action.Confirm);
        VM.assertEq(_status().hirerOwed, VERIFIER_FEE + REWARD - SPLIT);
    }

    function testFuzz_only_the_sign_of_a_result_counts(int8 result) public {
        _advance(TaskDeal.State.Verifying);
        _send(verifier, abi.encodeCall(TaskDeal.reportResult, (task, result, "")));
        VM.assertEq(_status().workerOwed, result > 0 ? REWARD : 0);
        VM.assertEq(_status().hirerOwed, result < 0 ? REWARD : 0);
    }

    function test_a_proposal_changed_at_the_last_moment_is_not_confirmed() public {
        _advance(TaskDeal.State.Settling);
        _do(hirer, Action.Propose);
        _send(hirer, abi.encodeCall(TaskDeal.proposeSettlement, (task, 0)));
        _refuse(worker, _data(Action.Confirm), _error(TaskDeal.NoSuchProposal.selector));
    }

    function test_a_split_cannot_exceed_the_reward() public {
        _advance(TaskDeal.State.Settling);
        _refuse(worker, abi.encodeCall(TaskDeal.proposeSettlement, (task, REWARD + 1)), _error(InvalidAmounts.selector));
        _send(worker, abi.encodeCall(TaskDeal.proposeSettlement, (task, REWARD)));
    }

    function test_confirmation_and_forfeiture_exclude_each_other() public {
        _advance(TaskDeal.State.Settling);
        _do(hirer, Action.Propose);
        uint256 deadline = _status().deadline;
        uint256 snapshot = VM.snapshotState();
        VM.warp(deadline);
        _do(worker, Action.Confirm);
        VM.warp(deadline + 1);
        _refuse(stranger, _data(Action.Forfeit), _wrongState(TaskDeal.State.Completed));
        VM.revertToState(snapshot);
        VM.warp(deadline + 1);
        _do(stranger, Action.Forfeit);
        _refuse(worker, _data(Action.Confirm), _wrongState(TaskDeal.State.Forfeited));
    }

    function test_events_and_status_follow_a_dispute() public {
        (bytes32 tid, bytes32 hash) = (task.tid, _hash());
        bytes memory creation = _data(Action.Create);
        VM.expectEmit(address(escrow));
        emit IDeal.DealCreated(tid, hirer, worker, hash, address(usd), REWARD);
        _send(hirer, creation);
        VM.expectEmit(address(escrow));
        emit IDeal.DealAccepted(tid, hash);
        _do(worker, Action.Accept);
        VM.expectEmit(address(escrow));
        emit TaskDeal.DoneClaimed(tid, hash, DELIVERABLE);
        _do(worker, Action.Claim);
        VM.expectEmit(address(escrow));
        emit IDeal.VerificationRequested(tid, verifier, worker, hash, DELIVERABLE, START + 4 hours, abi.encode(task));
        _do(worker, Action.Request);
        VM.expectEmit(address(escrow));
        emit IDeal.ResultReported(tid, verifier, hash, 0, "why");
        _do(verifier, Action.Abstain);
        VM.expectEmit(address(escrow));
        emit TaskDeal.SettlementProposed(tid, hirer, hash, SPLIT);
        _do(hirer, Action.Propose);
        VM.assertEq(
            abi.encode(_status()),
            abi.encode(5, START + 5 hours, DELIVERABLE, worker, hirer, SPLIT, 0, 0, VERIFIER_FEE, PROTOCOL_FEE)
        );
        VM.expectEmit(address(escrow));
        emit IDeal.DealEnded(tid, hash, IDeal.Phase.Success, address(0), SPLIT);
        _do(worker, Action.Confirm);
        VM.expectEmit(address(escrow));
        emit TaskDeal.Withdrawn(tid, worker, hash, SPLIT);
        _send(stranger, _withdrawal(worker));
    }

    function test_a_breach_names_the_worker() public {
        _advance(TaskDeal.State.WaitingClaim);
        _lapse();
        bytes32 hash = _hash();
        VM.expectEmit(address(escrow));
        emit IDeal.DealEnded(task.tid, hash, IDeal.Phase.Failed, worker, 0);
        _do(hirer, Action.Timeout);
    }

    function test_the_one_verification_slot_takes_any_spec() public view {
        VM.assertEq(abi.encode(escrow.requiredSpecs()), abi.encode(32, 1, 0));
    }

    function test_a_blocked_account_holds_up_neither_the_verdict_nor_the_others() public {
        AwkwardToken token = _useAwkward();
        _advance(TaskDeal.State.Verifying);
        address[4] memory accounts = [hirer, worker, verifier, TREASURY];
        for (uint256 i = 0; i < 4; i++) {
            uint256 snapshot = VM.snapshotState();
            token.setBlocked(accounts[i], true);
            _do(verifier, Action.Abstain);
            _do(hirer, Action.Propose);
            _do(worker, Action.Confirm);
            for (uint256 j = 0; j < 4; j++) {
                if (j != i) _send(stranger, _withdrawal(accounts[j]));
            }
            _refuse(stranger, _withdrawal(accounts[i]), _error(AwkwardToken.Blocked.selector, uint160(accounts[i])));
            token.setBlocked(accounts[i], false);
            _send(stranger, _withdrawal(accounts[i]));
            VM.assertEq(_held(address(escrow)), 0);
            VM.revertToState(snapshot);
        }
    }

    function test_a_blocked_worker_still_wins_by_verdict_or_time_out() public {
        AwkwardToken token = _useAwkward();
        _advance(TaskDeal.State.WaitingConfirm);
        token.setBlocked(worker, true);
        _refuse(hirer, _data(Action.Pay), _error(AwkwardToken.Blocked.selector, uint160(worker)));
        uint256 snapshot = VM.snapshotState();
        _do(hirer, Action.Request);
        _do(verifier, Action.Pass);
        VM.assertEq(_status().workerOwed, REWARD);
        VM.revertToState(snapshot);
        _lapse();
        _do(worker, Action.Timeout);
        VM.assertEq(_status().workerOwed, REWARD);
    }

    function test_a_token_that_moves_another_amount_is_refused() public {
        AwkwardToken token = _useAwkward();
        for (uint256 i = 0; i < 2; i++) {
            token.setFees(i, 1 - i);
            _refuse(hirer, _data(Action.Create), _error(InexactTransfer.selector, uint160(task.token)));
        }
        _useToken(address(new IdleToken(true)));
        _refuse(hirer, _data(Action.Create), _error(InexactTransfer.selector, uint160(task.token)));
    }

    function test_a_token_that_returns_nothing_works() public {
        _useToken(address(new SilentToken()));
        _advance(TaskDeal.State.WaitingConfirm);
        _do(hirer, Action.Pay);
        VM.assertEq(_held(worker), WEALTH + REWARD);
    }

    function test_no_call_that_handles_money_gets_in_during_a_transfer() public {
        AwkwardToken token = _useAwkward();
        for (uint256 i = 0; i <= ACTIONS; i++) {
            if (i == uint256(Action.Accept) || i == uint256(Action.Claim)) continue;
            uint256 snapshot = VM.snapshotState();
            token.setHook(address(escrow), i < ACTIONS ? _data(Action(i)) : _withdrawal(hirer));
            _do(hirer, Action.Create);
            VM.assertEq(token.hookRevert(), abi.encodeWithSignature("ReentrancyGuardReentrantCall()"));
            VM.revertToState(snapshot);
        }
    }

    function test_accepting_during_the_deposit_is_the_same_as_accepting_after_it() public {
        AwkwardToken token = _useAwkward();
        task.worker = address(token);
        uint256 snapshot = VM.snapshotState();
        _advance(TaskDeal.State.WaitingAccept);
        _do(task.worker, Action.Accept);
        bytes memory inTurn = abi.encode(_status(), _held(address(escrow)));
        VM.revertToState(snapshot);
        token.setHook(address(escrow), _data(Action.Accept));
        _do(hirer, Action.Create);
        VM.assertEq(abi.encode(_status(), _held(address(escrow))), inTurn);
    }

    function test_a_free_verification_needs_no_allowance() public {
        task.verifierFee = 0;
        _advance(TaskDeal.State.WaitingConfirm);
        _allow(0);
        _do(hirer, Action.Request);
        VM.assertEq(uint256(_status().state), uint256(TaskDeal.State.Verifying));
    }

    function testFuzz_a_permit_works_even_if_sent_ahead(bool ahead) public {
        _allow(0);
        TaskDeal.Permit memory permit = _permit(HIRER_KEY, REWARD + PROTOCOL_FEE, ahead);
        _send(hirer, abi.encodeCall(TaskDeal.createDealWithPermit, (task, quoteDeadline, quoteNonce, _quote(), permit)));
        _do(worker, Action.Accept);
        _do(worker, Action.Claim);
        // The hirer's permit does nothing for the worker.
        _refuse(
            worker,
            abi.encodeCall(TaskDeal.requestVerificationWithPermit, (task, permit)),
            abi.encodeWithSelector(IERC20Errors.ERC20InsufficientAllowance.selector, escrow, 0, VERIFIER_FEE)
        );
        permit = _permit(WORKER_KEY, VERIFIER_FEE, ahead);
        _send(worker, abi.encodeCall(TaskDeal.requestVerificationWithPermit, (task, permit)));
        VM.assertEq(_held(address(escrow)), REWARD + PROTOCOL_FEE + VERIFIER_FEE);
    }

    function _permit(uint256 key, uint256 value, bool spend) private returns (TaskDeal.Permit memory p) {
        (p.value, p.deadline) = (value, START);
        (p.v, p.r, p.s) = _signPermit(usd, key, address(escrow), value, START);
        if (spend) usd.permit(VM.addr(key), address(escrow), value, START, p.v, p.r, p.s);
    }

    function _useAwkward() private returns (AwkwardToken token) {
        token = new AwkwardToken();
        _useToken(address(token));
    }

    function _refuseQuote(bytes memory quote) private {
        _refuse(task.hirer, _creation(quote), _error(BadSignature.selector, uint160(task.verifier)));
    }

    function _hash() private view returns (bytes32) {
        return escrow.hashTicket(task);
    }

    function _wrongState(TaskDeal.State state) private pure returns (bytes memory) {
        return _error(TaskDeal.WrongState.selector, uint256(state));
    }

    function _error(bytes4 selector) private pure returns (bytes memory) {
        return abi.encodeWithSelector(selector);
    }

    function _error(bytes4 selector, uint256 argument) private pure returns (bytes memory) {
        return abi.encodeWithSelector(selector, argument);
    }
}
