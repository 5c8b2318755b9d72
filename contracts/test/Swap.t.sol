// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {IERC20Errors} from "@openzeppelin/contracts/interfaces/draft-IERC6093.sol";
import {FundingClosed, InvalidAmounts, InvalidParties, SameToken, TidUsed} from "../src/Errors.sol";
import {SwapDeal} from "../src/SwapDeal.sol";
import {SwapTicket} from "../src/Tickets.sol";
import {DealingBase} from "./DealingBase.sol";

contract SwapTest is DealingBase {
    function testFuzz_both_legs_move_exactly(uint256 baseAmount, uint256 quoteAmount) public {
        SwapTicket memory ticket = _swap();
        ticket.baseAmount = _within(baseAmount, 1, WEALTH);
        ticket.quoteAmount = _within(quoteAmount, 1, WEALTH);
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(swaps.ticketDigest(ticket));
        bytes32 ticketHash = swaps.hashTicket(ticket);
        VM.assertFalse(swaps.swapped(ticket));

        VM.warp(FUND_BY);
        VM.expectEmit(address(swaps));
        emit SwapDeal.Swapped(ticket.tid, buyer, seller, ticketHash);
        swaps.swap(ticket, sigBuyer, sigSeller);

        VM.assertTrue(swaps.swapped(ticket));
        VM.assertEq(swaps.dealByTid(ticket.tid, buyer, seller), ticketHash);
        VM.assertEq(gold.balanceOf(buyer), WEALTH + ticket.baseAmount);
        VM.assertEq(gold.balanceOf(seller), WEALTH - ticket.baseAmount);
        VM.assertEq(usd.balanceOf(buyer), WEALTH - ticket.quoteAmount);
        VM.assertEq(usd.balanceOf(seller), WEALTH + ticket.quoteAmount);
    }

    function test_a_leg_that_cannot_be_paid_stops_the_swap() public {
        SwapTicket memory ticket = _swap();
        ticket.quoteAmount = WEALTH + 1;
        _assertRefused(
            ticket, abi.encodeWithSelector(IERC20Errors.ERC20InsufficientBalance.selector, buyer, WEALTH, WEALTH + 1)
        );
        ticket = _swap();
        ticket.baseAmount = WEALTH + 1;
        _assertRefused(
            ticket, abi.encodeWithSelector(IERC20Errors.ERC20InsufficientBalance.selector, seller, WEALTH, WEALTH + 1)
        );
    }

    function test_two_parties_use_a_tid_once() public {
        SwapTicket memory ticket = _swap();
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(swaps.ticketDigest(ticket));
        swaps.swap(ticket, sigBuyer, sigSeller);
        bytes memory used = abi.encodeWithSelector(TidUsed.selector, swaps.hashTicket(ticket));
        _assertRefused(ticket, used);
        ticket.baseAmount += 1;
        _assertRefused(ticket, used);
        VM.assertFalse(swaps.swapped(ticket));
    }

    function test_a_stranger_cannot_use_up_a_tid() public {
        SwapTicket memory ticket = _swap();
        ticket.buyer = stranger;
        bytes32 digest = swaps.ticketDigest(ticket);
        swaps.swap(ticket, _sign(STRANGER_KEY, digest), _sign(SELLER_KEY, digest));
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(swaps.ticketDigest(_swap()));
        swaps.swap(_swap(), sigBuyer, sigSeller);
        VM.assertEq(gold.balanceOf(buyer), WEALTH + 5e6);
    }

    function test_a_lapsed_ticket_is_refused() public {
        VM.warp(FUND_BY + 1);
        _assertRefused(_swap(), abi.encodeWithSelector(FundingClosed.selector, FUND_BY));
    }

    function test_an_unsound_ticket_is_refused() public {
        SwapTicket memory ticket = _swap();
        ticket.baseAmount = 0;
        _assertRefused(ticket, abi.encodeWithSelector(InvalidAmounts.selector));
        ticket = _swap();
        ticket.quoteAmount = 0;
        _assertRefused(ticket, abi.encodeWithSelector(InvalidAmounts.selector));
        ticket = _swap();
        ticket.baseToken = ticket.quoteToken;
        _assertRefused(ticket, abi.encodeWithSelector(SameToken.selector));

        ticket = _swap();
        ticket.seller = buyer;
        bytes memory signature = _sign(BUYER_KEY, swaps.ticketDigest(ticket));
        VM.expectRevert(InvalidParties.selector);
        swaps.swap(ticket, signature, signature);
    }

    function _assertRefused(SwapTicket memory ticket, bytes memory refusal) private {
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(swaps.ticketDigest(ticket));
        VM.expectRevert(refusal);
        swaps.swap(ticket, sigBuyer, sigSeller);
    }
}
