// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {IERC20Errors} from "@openzeppelin/contracts/interfaces/draft-IERC6093.sol";
import {PythErrors} from "@pythnetwork/pyth-sdk-solidity/PythErrors.sol";
import {BadSignature, FundingClosed} from "../src/Errors.sol";
import {ICollar} from "../src/ICollar.sol";
import {CollarTicket} from "../src/Tickets.sol";
import {DealingBase} from "./DealingBase.sol";

/// Everything after opening, run against each collar template.
abstract contract Lifecycle is DealingBase {
    ICollar internal collar;
    bytes32 internal ticketHash;

    function _open(CollarTicket memory ticket) internal virtual returns (ICollar);

    function setUp() public override {
        super.setUp();
        collar = _open(_collar());
        ticketHash = collar.hashTicket(_collar());
        _approve(address(usd), buyer, address(collar), 725e6);
        _approve(address(usd), seller, address(collar), 775e6);
    }

    function test_the_example_pays_its_table() public {
        CollarTicket memory ticket = _active();
        int64[6] memory prices = [int64(1), 3200, 3345, 3400, 3500, 9999];
        uint256[6] memory toBuyer = [uint256(0), 0, 725e6, 1000e6, 1500e6, 1500e6];
        for (uint256 i = 0; i < prices.length; i++) {
            uint256 snapshot = VM.snapshotState();
            _settleAt(collar, ticket, prices[i]);
            if (toBuyer[i] > 0) collar.claim(ticket, buyer);
            if (toBuyer[i] < 1500e6) collar.claim(ticket, seller);
            VM.assertEq(usd.balanceOf(buyer), WEALTH - 725e6 + toBuyer[i]);
            VM.assertEq(usd.balanceOf(seller), WEALTH + 725e6 - toBuyer[i]);
            VM.assertEq(usd.balanceOf(address(collar)), 0);
            VM.revertToState(snapshot);
        }
    }

    function test_each_step_is_announced_and_shown_in_the_status() public {
        CollarTicket memory ticket = _collar();
        VM.assertEq(collar.dealByTid(ticket.tid, buyer, seller), ticketHash);
        _assertStatus(ICollar.State.Open, false, false, 0, 0, 0);

        VM.expectEmit(address(collar));
        emit ICollar.Funded(ticket.tid, seller, ticketHash, 775e6);
        _fund(collar, ticket, seller);
        _assertStatus(ICollar.State.Open, false, true, 0, 0, 0);

        VM.expectEmit(address(collar));
        emit ICollar.Funded(ticket.tid, buyer, ticketHash, 725e6);
        VM.expectEmit(address(collar));
        emit ICollar.Activated(ticket.tid, ticketHash);
        _fund(collar, ticket, buyer);
        _assertStatus(ICollar.State.Active, true, true, 0, 0, 0);

        VM.expectEmit(address(collar));
        emit ICollar.Settled(ticket.tid, ticketHash, 3400e18, 1000e6, 500e6, false);
        _settleAt(collar, ticket, 3400);
        _assertStatus(ICollar.State.Settled, true, true, 1000e6, 500e6, 3400e18);

        VM.expectEmit(address(collar));
        emit ICollar.Claimed(ticket.tid, buyer, ticketHash, 1000e6);
        collar.claim(ticket, buyer);
        _assertStatus(ICollar.State.Settled, true, true, 0, 500e6, 3400e18);
    }

    function test_only_a_party_funds_and_only_once() public {
        CollarTicket memory ticket = _collar();
        _expect(ICollar.NotParty.selector, stranger);
        _fund(collar, ticket, stranger);
        _fund(collar, ticket, buyer);
        _expect(ICollar.AlreadyFunded.selector, buyer);
        _fund(collar, ticket, buyer);
    }

    function test_funding_runs_through_the_deadline_and_cancelling_starts_after_it() public {
        CollarTicket memory ticket = _collar();
        VM.warp(FUND_BY);
        _fund(collar, ticket, buyer);
        _expect(ICollar.TooEarly.selector, FUND_BY + 1);
        collar.cancel(ticket);

        VM.warp(FUND_BY + 1);
        _expect(FundingClosed.selector, FUND_BY);
        _fund(collar, ticket, seller);
        VM.expectEmit(address(collar));
        emit ICollar.Cancelled(ticket.tid, ticketHash);
        collar.cancel(ticket);

        _expect(ICollar.NothingOwed.selector, seller);
        collar.claim(ticket, seller);
        collar.claim(ticket, buyer);
        VM.assertEq(usd.balanceOf(buyer), WEALTH);
    }

    function test_a_half_funded_deal_cannot_be_settled_voided_or_claimed() public {
        CollarTicket memory ticket = _collar();
        _fund(collar, ticket, buyer);
        _expectWrongState(ICollar.State.Open);
        _settleAt(collar, ticket, 3400);
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(collar.agreedPriceDigest(ticket, 3400e18));
        _expectWrongState(ICollar.State.Open);
        collar.settleAgreed(ticket, 3400e18, sigBuyer, sigSeller);
        VM.warp(EXPIRY + 31 days);
        _expectWrongState(ICollar.State.Open);
        collar.voidDeal(ticket);
        _expectWrongState(ICollar.State.Open);
        collar.claim(ticket, buyer);
    }

    function test_an_active_deal_cannot_be_cancelled_or_claimed() public {
        CollarTicket memory ticket = _active();
        VM.warp(FUND_BY + 1);
        _expectWrongState(ICollar.State.Active);
        collar.cancel(ticket);
        _expectWrongState(ICollar.State.Active);
        collar.claim(ticket, buyer);
    }

    function test_a_deal_ends_once() public {
        CollarTicket memory ticket = _active();
        _settleAt(collar, ticket, 3400);
        _expectWrongState(ICollar.State.Settled);
        _settleAt(collar, ticket, 3200);
        VM.warp(EXPIRY + 31 days);
        _expectWrongState(ICollar.State.Settled);
        collar.voidDeal(ticket);
    }

    function test_a_claim_pays_the_party_once_whoever_sends_it() public {
        CollarTicket memory ticket = _active();
        _settleAt(collar, ticket, 3400);
        _expect(ICollar.NotParty.selector, stranger);
        collar.claim(ticket, stranger);
        VM.prank(stranger);
        collar.claim(ticket, seller);
        VM.assertEq(usd.balanceOf(seller), WEALTH - 275e6);
        VM.assertEq(usd.balanceOf(stranger), WEALTH);
        _expect(ICollar.NothingOwed.selector, seller);
        collar.claim(ticket, seller);
    }

    function test_the_oracle_cannot_settle_before_expiry() public {
        CollarTicket memory ticket = _active();
        VM.warp(EXPIRY - 1);
        _expect(ICollar.TooEarly.selector, EXPIRY);
        collar.settle{value: 1}(ticket, _tick(3400, EXPIRY, EXPIRY - 1));
    }

    function test_the_settler_cannot_pick_the_better_tick() public {
        CollarTicket memory ticket = _active();
        VM.warp(EXPIRY + 10);
        _assertRefused(_tick(3500, EXPIRY - 1, EXPIRY - 2));
        _assertRefused(_tick(3500, EXPIRY, EXPIRY));
        _assertRefused(_tick(3500, EXPIRY + 1, EXPIRY));

        bytes[] memory both = new bytes[](2);
        both[0] = _tick(3500, EXPIRY + 1, EXPIRY)[0];
        both[1] = _tick(3400, EXPIRY, EXPIRY - 1)[0];
        collar.settle{value: 2}(ticket, both);
        _assertOwed(collar, ticket, 1000e6, 500e6);
    }

    function test_another_feeds_tick_is_refused() public {
        _active();
        VM.warp(EXPIRY);
        bytes[] memory update = new bytes[](1);
        update[0] = abi.encode(keccak256("silver"), int64(3400), int32(0), EXPIRY, EXPIRY - 1);
        _assertRefused(update);
    }

    function test_with_no_price_at_expiry_the_next_tick_within_a_week_settles() public {
        CollarTicket memory ticket = _active();
        VM.warp(EXPIRY + 8 days);
        _assertRefused(_tick(3400, EXPIRY + 7 days + 1, EXPIRY - 1 hours));
        collar.settle{value: 1}(ticket, _tick(3400, EXPIRY + 7 days, EXPIRY - 1 hours));
        _assertOwed(collar, ticket, 1000e6, 500e6);
    }

    function test_a_negative_price_settles_at_the_low_strike() public {
        CollarTicket memory ticket = _active();
        _settleAt(collar, ticket, -37);
        _assertOwed(collar, ticket, 0, 1500e6);
    }

    function test_exactly_the_oracle_fee_is_taken() public {
        CollarTicket memory ticket = _active();
        VM.warp(EXPIRY);
        bytes[] memory update = _tick(3400, EXPIRY, EXPIRY - 1);
        _expect(ICollar.WrongFee.selector, 1);
        collar.settle(ticket, update);
        _expect(ICollar.WrongFee.selector, 1);
        collar.settle{value: 2}(ticket, update);
        collar.settle{value: 1}(ticket, update);
        VM.assertEq(address(oracle).balance, 1);
        VM.assertEq(address(collar).balance, 0);
    }

    function test_a_price_that_both_sign_settles_without_the_oracle() public {
        CollarTicket memory ticket = _active();
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(collar.agreedPriceDigest(ticket, 3400e18));
        _expect(BadSignature.selector, seller);
        collar.settleAgreed(ticket, 3400e18, sigBuyer, sigBuyer);
        _expect(BadSignature.selector, buyer);
        collar.settleAgreed(ticket, 3400e18, sigSeller, sigSeller);
        _expect(BadSignature.selector, buyer);
        collar.settleAgreed(ticket, 3400e18 + 1, sigBuyer, sigSeller);

        VM.expectEmit(address(collar));
        emit ICollar.Settled(ticket.tid, ticketHash, 3400e18, 1000e6, 500e6, true);
        collar.settleAgreed(ticket, 3400e18, sigBuyer, sigSeller);
        _assertOwed(collar, ticket, 1000e6, 500e6);
    }

    function test_a_price_signed_for_another_deal_or_chain_is_refused() public {
        CollarTicket memory ticket = _active();
        CollarTicket memory other = _collar();
        other.tid = keccak256("another");
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(collar.agreedPriceDigest(other, 3400e18));
        _expect(BadSignature.selector, buyer);
        collar.settleAgreed(ticket, 3400e18, sigBuyer, sigSeller);

        (sigBuyer, sigSeller) = _bothSign(collar.agreedPriceDigest(ticket, 3400e18));
        VM.chainId(137);
        _expect(BadSignature.selector, buyer);
        collar.settleAgreed(ticket, 3400e18, sigBuyer, sigSeller);
    }

    function test_an_unsettled_deal_is_void_after_thirty_days() public {
        CollarTicket memory ticket = _active();
        VM.warp(EXPIRY + 30 days);
        _expect(ICollar.TooEarly.selector, EXPIRY + 30 days + 1);
        collar.voidDeal(ticket);

        VM.warp(EXPIRY + 30 days + 1);
        VM.expectEmit(address(collar));
        emit ICollar.Voided(ticket.tid, ticketHash);
        collar.voidDeal(ticket);
        _expectWrongState(ICollar.State.Voided);
        collar.settle{value: 1}(ticket, _tick(3400, EXPIRY, EXPIRY - 1));
        collar.claim(ticket, buyer);
        collar.claim(ticket, seller);
        VM.assertEq(usd.balanceOf(buyer), WEALTH);
        VM.assertEq(usd.balanceOf(seller), WEALTH);
    }

    function test_a_deal_that_nobody_voided_still_settles() public {
        CollarTicket memory ticket = _active();
        VM.warp(EXPIRY + 90 days);
        collar.settle{value: 1}(ticket, _tick(3400, EXPIRY, EXPIRY - 1));
        _assertOwed(collar, ticket, 1000e6, 500e6);
    }

    function test_a_permit_stands_in_for_an_approval() public {
        (uint8 v, bytes32 r, bytes32 s) = _buyersPermit();
        VM.prank(buyer);
        collar.fundWithPermit(_collar(), 725e6, FUND_BY, v, r, s);
        VM.assertEq(usd.balanceOf(address(collar)), 725e6);
    }

    function test_a_permit_sent_ahead_of_its_call_does_no_harm() public {
        (uint8 v, bytes32 r, bytes32 s) = _buyersPermit();
        VM.prank(stranger);
        usd.permit(buyer, address(collar), 725e6, FUND_BY, v, r, s);
        VM.prank(buyer);
        collar.fundWithPermit(_collar(), 725e6, FUND_BY, v, r, s);
        VM.assertEq(usd.balanceOf(address(collar)), 725e6);
    }

    function test_a_bad_permit_funds_nothing() public {
        (uint8 v, bytes32 r, bytes32 s) = _buyersPermit();
        VM.expectPartialRevert(IERC20Errors.ERC20InsufficientAllowance.selector);
        VM.prank(buyer);
        collar.fundWithPermit(_collar(), 726e6, FUND_BY, v, r, s);
    }

    function _active() private returns (CollarTicket memory ticket) {
        ticket = _collar();
        _fund(collar, ticket, buyer);
        _fund(collar, ticket, seller);
    }

    /// Also withdraws the buyer's approval, so that only the permit can fund.
    function _buyersPermit() private returns (uint8, bytes32, bytes32) {
        _approve(address(usd), buyer, address(collar), 0);
        return _signPermit(usd, BUYER_KEY, address(collar), 725e6, FUND_BY);
    }

    function _assertRefused(bytes[] memory update) private {
        VM.expectRevert(PythErrors.PriceFeedNotFoundWithinRange.selector);
        collar.settle{value: 1}(_collar(), update);
    }

    function _assertStatus(
        ICollar.State state,
        bool buyerFunded,
        bool sellerFunded,
        uint256 buyerOwed,
        uint256 sellerOwed,
        uint128 price
    ) private view {
        VM.assertEq(
            abi.encode(collar.status(_collar())),
            abi.encode(state, buyerFunded, sellerFunded, buyerOwed, sellerOwed, price)
        );
    }
}

contract CollarDealV2LifecycleTest is Lifecycle {
    function _open(CollarTicket memory ticket) internal override returns (ICollar) {
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(pool.ticketDigest(ticket));
        pool.open(ticket, sigBuyer, sigSeller);
        return pool;
    }
}

contract CollarDealLifecycleTest is Lifecycle {
    function _open(CollarTicket memory ticket) internal override returns (ICollar) {
        return _deploySingle(ticket);
    }
}
