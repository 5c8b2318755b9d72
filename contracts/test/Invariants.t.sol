// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";
import {PracticeToken} from "../practice/PracticeToken.sol";
import {ICollar} from "../src/ICollar.sol";
import {CollarTicket} from "../src/Tickets.sol";
import {DealingBase} from "./DealingBase.sol";
import {Stepped} from "./Stepped.sol";

/// Three dealers share one deployment, in two tokens. The `step` functions are called in any order, on any deal,
/// whether or not they apply to it. What each deal took and paid is measured from token balances.
contract InvariantsTest is DealingBase, Stepped {
    using SafeCast for uint256;

    struct Booked {
        CollarTicket ticket;
        uint256 buyerKey;
        uint256 sellerKey;
        uint256 paidIn;
        uint256 paidOut;
    }

    /// Few enough that most deals are carried to their end.
    uint256 private constant DEALS_MAX = 8;
    Booked[] private book;

    function setUp() public override {
        super.setUp();
        stepOpen(0, 0, true);
    }

    function _steps() internal pure override returns (bytes4[] memory steps) {
        steps = new bytes4[](8);
        steps[0] = this.stepOpen.selector;
        steps[1] = this.stepFund.selector;
        steps[2] = this.stepOpenAndFund.selector;
        steps[3] = this.stepSettle.selector;
        steps[4] = this.stepSettleAgreed.selector;
        steps[5] = this.stepTimeOut.selector;
        steps[6] = this.stepClaim.selector;
        steps[7] = this.stepWait.selector;
    }

    function invariant_escrow_is_what_is_owed_and_payouts_equal_deposits() public view {
        uint256[2] memory owed;
        for (uint256 i = 0; i < book.length; i++) {
            Booked storage deal = book[i];
            ICollar.Status memory status = pool.status(deal.ticket);
            uint256 due = status.buyerOwed + status.sellerOwed;
            if (status.state == ICollar.State.Open || status.state == ICollar.State.Active) {
                (uint256 buyerDeposit, uint256 sellerDeposit) = pool.deposits(deal.ticket);
                due = (status.buyerFunded ? buyerDeposit : 0) + (status.sellerFunded ? sellerDeposit : 0);
            }
            VM.assertEq(deal.paidOut + due, deal.paidIn);
            owed[deal.ticket.token == address(usd) ? 0 : 1] += due;
        }
        VM.assertEq(usd.balanceOf(address(pool)), owed[0]);
        VM.assertEq(gold.balanceOf(address(pool)), owed[1]);
        VM.assertEq(address(pool).balance, 0);
    }

    /// With no signature, no oracle and no call from either party, time alone empties the contract.
    function invariant_every_funded_state_has_an_exit() public {
        uint256 snapshot = VM.snapshotState();
        VM.warp(VM.getBlockTimestamp() + 60 days);
        for (uint256 i = 0; i < book.length; i++) {
            CollarTicket memory ticket = book[i].ticket;
            ICollar.State state = pool.status(ticket).state;
            if (state == ICollar.State.Open) pool.cancel(ticket);
            if (state == ICollar.State.Active) pool.voidDeal(ticket);
            if (pool.status(ticket).buyerOwed > 0) pool.claim(ticket, ticket.buyer);
            if (pool.status(ticket).sellerOwed > 0) pool.claim(ticket, ticket.seller);
        }
        uint256 left = usd.balanceOf(address(pool)) + gold.balanceOf(address(pool));
        VM.revertToState(snapshot);
        VM.assertEq(left, 0);
    }

    /// The steps swallow refusals, so this shows that they can still reach every ending.
    function test_the_steps_reach_every_ending() public {
        stepOpen(1, 1, false);
        stepOpen(2, 2, false);
        stepOpen(3, 3, false);
        stepFund(1, true);
        stepFund(2, true);
        stepFund(2, false);
        stepOpenAndFund(3);
        stepSettleAgreed(2, 1);
        stepWait(0, 2);
        stepSettle(0, 1);
        stepWait(3, 3);
        stepTimeOut(1);
        stepTimeOut(3);
        ICollar.State[4] memory endings =
            [ICollar.State.Settled, ICollar.State.Cancelled, ICollar.State.Settled, ICollar.State.Voided];
        for (uint256 i = 0; i < endings.length; i++) {
            _assertState(pool, book[i].ticket, endings[i]);
            stepClaim(i, true);
            stepClaim(i, false);
            VM.assertLt(0, book[i].paidOut);
            VM.assertEq(book[i].paidOut, book[i].paidIn);
        }
    }

    function stepOpen(uint256 who, uint256 size, bool fundAtOnce) public {
        if (book.length == DEALS_MAX) return;
        uint256[3] memory keys = [BUYER_KEY, SELLER_KEY, STRANGER_KEY];
        Booked storage deal = book.push();
        (deal.buyerKey, deal.sellerKey) = (keys[who % 3], keys[(who % 3 + 1 + (who >> 8) % 2) % 3]);
        CollarTicket memory ticket = _collar();
        ticket.tid = bytes32(book.length);
        (ticket.buyer, ticket.seller) = (VM.addr(deal.buyerKey), VM.addr(deal.sellerKey));
        ticket.token = address((who >> 16) % 2 == 0 ? usd : gold);
        ticket.qty = _within(size, 1, 100e18).toUint128();
        ticket.fundBy = (VM.getBlockTimestamp() + 5 minutes).toUint64();
        ticket.expiry = ticket.fundBy + 1 days;
        deal.ticket = ticket;

        if (fundAtOnce) {
            stepOpenAndFund(book.length - 1);
        } else {
            bytes32 digest = pool.ticketDigest(ticket);
            pool.open(ticket, _sign(deal.buyerKey, digest), _sign(deal.sellerKey, digest));
        }
    }

    function stepFund(uint256 which, bool asBuyer) public {
        Booked storage deal = _pick(which);
        CollarTicket memory ticket = deal.ticket;
        _attempt(deal, asBuyer ? ticket.buyer : ticket.seller, 0, abi.encodeCall(pool.fund, (ticket)));
    }

    function stepOpenAndFund(uint256 which) public {
        Booked storage deal = _pick(which);
        (bytes memory sigBuyer, bytes memory sigSeller) = _partiesSign(deal, pool.ticketDigest(deal.ticket));
        _attempt(deal, stranger, 0, abi.encodeCall(pool.openAndFund, (deal.ticket, sigBuyer, sigSeller)));
    }

    function stepSettle(uint256 which, uint256 seed) public {
        Booked storage deal = _pick(which);
        int64 dollars = SafeCast.toInt64(_within(seed, 3100, 3600).toInt256());
        bytes[] memory update = _tick(dollars, deal.ticket.expiry, deal.ticket.expiry - 1);
        _attempt(deal, stranger, 1, abi.encodeCall(pool.settle, (deal.ticket, update)));
    }

    function stepSettleAgreed(uint256 which, uint256 seed) public {
        Booked storage deal = _pick(which);
        uint128 price = _within(seed, 3100e18, 3600e18).toUint128();
        (bytes memory sigBuyer, bytes memory sigSeller) = _partiesSign(deal, pool.agreedPriceDigest(deal.ticket, price));
        _attempt(deal, stranger, 0, abi.encodeCall(pool.settleAgreed, (deal.ticket, price, sigBuyer, sigSeller)));
    }

    function stepTimeOut(uint256 which) public {
        Booked storage deal = _pick(which);
        _attempt(deal, stranger, 0, abi.encodeCall(pool.cancel, (deal.ticket)));
        _attempt(deal, stranger, 0, abi.encodeCall(pool.voidDeal, (deal.ticket)));
    }

    function stepClaim(uint256 which, bool forBuyer) public {
        Booked storage deal = _pick(which);
        address party = forBuyer ? deal.ticket.buyer : deal.ticket.seller;
        _attempt(deal, stranger, 0, abi.encodeCall(pool.claim, (deal.ticket, party)));
    }

    /// Moves the clock forward to one of a deal's deadlines.
    function stepWait(uint256 which, uint256 deadline) public {
        CollarTicket storage ticket = _pick(which).ticket;
        uint64[4] memory times = [ticket.fundBy, ticket.fundBy + 1, ticket.expiry, ticket.expiry + 30 days + 1];
        if (times[deadline % 4] > VM.getBlockTimestamp()) VM.warp(times[deadline % 4]);
    }

    function _attempt(Booked storage deal, address sender, uint256 value, bytes memory data) private {
        PracticeToken token = PracticeToken(deal.ticket.token);
        uint256 before = token.balanceOf(address(pool));
        VM.deal(sender, value);
        VM.prank(sender);
        (bool ok,) = address(pool).call{value: value}(data);
        if (!ok) return;
        uint256 held = token.balanceOf(address(pool));
        if (held > before) deal.paidIn += held - before;
        else deal.paidOut += before - held;
    }

    function _pick(uint256 which) private view returns (Booked storage) {
        return book[which % book.length];
    }

    function _partiesSign(Booked storage deal, bytes32 digest) private view returns (bytes memory, bytes memory) {
        return (_sign(deal.buyerKey, digest), _sign(deal.sellerKey, digest));
    }
}
