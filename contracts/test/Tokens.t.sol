// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {ReentrancyGuardTransient} from "@openzeppelin/contracts/utils/ReentrancyGuardTransient.sol";
import {PracticeToken} from "../practice/PracticeToken.sol";
import {InexactTransfer} from "../src/Errors.sol";
import {ICollar} from "../src/ICollar.sol";
import {CollarTicket, SwapTicket} from "../src/Tickets.sol";
import {AwkwardToken, CallingOracle, IdleToken, SilentToken} from "./Awkward.sol";
import {DealingBase} from "./DealingBase.sol";

/// Tokens and oracles that strangers may bring to the shared deployment.
contract TokensTest is DealingBase {
    bytes4 private constant REENTERED = ReentrancyGuardTransient.ReentrancyGuardReentrantCall.selector;
    AwkwardToken private awkward;

    function setUp() public override {
        super.setUp();
        awkward = AwkwardToken(address(_endow(new AwkwardToken())));
    }

    function test_blocking_one_party_stops_neither_settlement_nor_the_others_money() public {
        CollarTicket memory ticket = _collarIn(address(awkward));
        _openAndFund(ticket);
        awkward.setBlocked(buyer, true);
        _settleAt(pool, ticket, 3400);
        _expect(AwkwardToken.Blocked.selector, buyer);
        pool.claim(ticket, buyer);
        pool.claim(ticket, seller);
        VM.assertEq(awkward.balanceOf(seller), WEALTH - 275e6);

        awkward.setBlocked(buyer, false);
        pool.claim(ticket, buyer);
        VM.assertEq(awkward.balanceOf(buyer), WEALTH + 275e6);
    }

    function test_blocking_one_party_does_not_stop_the_others_refund() public {
        CollarTicket memory ticket = _collarIn(address(awkward));
        _openAndFund(ticket);
        awkward.setBlocked(seller, true);
        VM.warp(EXPIRY + 31 days);
        pool.voidDeal(ticket);
        pool.claim(ticket, buyer);
        VM.assertEq(awkward.balanceOf(buyer), WEALTH);
        _assertOwed(pool, ticket, 0, 775e6);
    }

    function test_a_fee_on_the_recipient_is_refused() public {
        awkward.setFees(1, 0);
        _assertCollarRefused(address(awkward), InexactTransfer.selector);
        _assertSwapRefused(address(awkward), InexactTransfer.selector);
    }

    function test_a_fee_on_the_sender_is_kept_out_of_escrow() public {
        awkward.setFees(0, 1);
        _assertCollarRefused(address(awkward), InexactTransfer.selector);
    }

    function test_a_token_that_moves_nothing_is_refused_whatever_it_answers() public {
        address liar = address(_endow(new IdleToken(true)));
        _assertCollarRefused(liar, InexactTransfer.selector);
        _assertSwapRefused(liar, InexactTransfer.selector);
        address honest = address(_endow(new IdleToken(false)));
        _assertCollarRefused(honest, SafeERC20.SafeERC20FailedOperation.selector);
        _assertSwapRefused(honest, SafeERC20.SafeERC20FailedOperation.selector);
    }

    function test_a_token_that_returns_nothing_works() public {
        PracticeToken silent = _endow(PracticeToken(address(new SilentToken())));
        SwapTicket memory swap = _swap();
        swap.baseToken = address(silent);
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(swaps.ticketDigest(swap));
        swaps.swap(swap, sigBuyer, sigSeller);

        CollarTicket memory ticket = _collarIn(address(silent));
        _openAndFund(ticket);
        _settleAt(pool, ticket, 3400);
        pool.claim(ticket, buyer);
        VM.assertEq(silent.balanceOf(buyer), WEALTH + 5e6 + 275e6);
    }

    function test_a_permit_that_the_token_ignores_spends_nobody_elses_allowance() public {
        CollarTicket memory ticket = _collarIn(address(_endow(PracticeToken(address(new SilentToken())))));
        ICollar single = _deploySingle(ticket);
        _approve(ticket.token, buyer, address(single), WEALTH);
        _expect(ICollar.NotParty.selector, stranger);
        VM.prank(stranger);
        single.fundWithPermit(ticket, WEALTH, FUND_BY, 0, 0, 0);
    }

    function test_a_donation_changes_no_payout() public {
        CollarTicket memory ticket = _collar();
        usd.mint(address(pool), 7);
        _openAndFund(ticket);
        _settleAt(pool, ticket, 3400);
        pool.claim(ticket, buyer);
        pool.claim(ticket, seller);
        VM.assertEq(usd.balanceOf(address(pool)), 7);
    }

    /// Otherwise one deposit could be counted for two deals, and the second paid from a stranger's escrow.
    function test_a_token_cannot_reenter_any_call_during_a_deposit() public {
        CollarTicket memory ticket = _collarIn(address(awkward));
        bytes[8] memory calls = [
            abi.encodeCall(pool.open, (ticket, "", "")),
            abi.encodeCall(pool.openAndFund, (ticket, "", "")),
            abi.encodeCall(pool.fund, (ticket)),
            abi.encodeCall(pool.fundWithPermit, (ticket, 0, 0, 0, 0, 0)),
            abi.encodeCall(pool.cancel, (ticket)),
            abi.encodeCall(pool.settle, (ticket, new bytes[](0))),
            abi.encodeCall(pool.settleAgreed, (ticket, 0, "", "")),
            abi.encodeCall(pool.voidDeal, (ticket))
        ];
        for (uint256 i = 0; i < calls.length; i++) {
            uint256 snapshot = VM.snapshotState();
            awkward.setHook(address(pool), calls[i]);
            _openAndFund(ticket);
            VM.assertEq(awkward.hookRevert(), abi.encodePacked(REENTERED));
            VM.revertToState(snapshot);
        }
    }

    function test_a_token_cannot_reenter_a_claim() public {
        CollarTicket memory ticket = _collarIn(address(awkward));
        _openAndFund(ticket);
        _settleAt(pool, ticket, 3345);
        awkward.setHook(address(pool), abi.encodeCall(pool.claim, (ticket, buyer)));
        pool.claim(ticket, buyer);
        VM.assertEq(awkward.hookRevert(), abi.encodePacked(REENTERED));
        VM.assertEq(awkward.balanceOf(address(pool)), 775e6);
    }

    function test_a_token_cannot_reenter_a_swap() public {
        SwapTicket memory ticket = _swap();
        ticket.baseToken = address(awkward);
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(swaps.ticketDigest(ticket));
        awkward.setHook(address(swaps), abi.encodeCall(swaps.swap, (ticket, sigBuyer, sigSeller)));
        swaps.swap(ticket, sigBuyer, sigSeller);
        VM.assertEq(awkward.hookRevert(), abi.encodePacked(REENTERED));
        VM.assertEq(usd.balanceOf(buyer), WEALTH - 16_725e6);
    }

    /// Otherwise it could void and refund its deal, and then have it settled as well.
    function test_an_oracle_cannot_end_its_deal_twice() public {
        CallingOracle calling = new CallingOracle();
        CollarTicket memory ticket = _collar();
        ticket.oracle = address(calling);
        _openAndFund(ticket);
        calling.setCall(address(pool), abi.encodeCall(pool.voidDeal, (ticket)));
        VM.warp(EXPIRY + 31 days);
        VM.expectRevert(REENTERED);
        pool.settle(ticket, new bytes[](0));
        pool.voidDeal(ticket);
        _assertOwed(pool, ticket, 725e6, 775e6);
    }

    function test_a_deal_in_a_worthless_token_cannot_claim_a_good_one() public {
        CollarTicket memory good = _collar();
        good.tid = keccak256("good");
        _openAndFund(good);
        CollarTicket memory ticket = _collarIn(address(awkward));
        _openAndFund(ticket);
        _settleAt(pool, ticket, 3500);
        ticket.token = address(usd);
        _assertOwed(pool, ticket, 0, 0);
        _expectWrongState(ICollar.State.None);
        pool.claim(ticket, buyer);
    }

    function _collarIn(address token) private view returns (CollarTicket memory ticket) {
        ticket = _collar();
        ticket.token = token;
    }

    function _assertCollarRefused(address token, bytes4 refusal) private {
        CollarTicket memory ticket = _collarIn(token);
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(pool.ticketDigest(ticket));
        _expect(refusal, token);
        pool.openAndFund(ticket, sigBuyer, sigSeller);
    }

    /// On either leg.
    function _assertSwapRefused(address token, bytes4 refusal) private {
        for (uint256 leg = 0; leg < 2; leg++) {
            SwapTicket memory ticket = _swap();
            if (leg == 0) ticket.baseToken = token;
            else ticket.quoteToken = token;
            (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(swaps.ticketDigest(ticket));
            _expect(refusal, token);
            swaps.swap(ticket, sigBuyer, sigSeller);
        }
    }
}
