// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {IERC20Errors} from "@openzeppelin/contracts/interfaces/draft-IERC6093.sol";
import {Create2} from "@openzeppelin/contracts/utils/Create2.sol";
import {CollarDeal} from "../src/CollarDeal.sol";
import {CollarDealV2} from "../src/CollarDealV2.sol";
import {FundingClosed, InvalidAmounts, InvalidParties, InvalidTimes, TidUsed, WrongDecimals} from "../src/Errors.sol";
import {ICollar} from "../src/ICollar.sol";
import {CollarTicket} from "../src/Tickets.sol";
import {DealingBase} from "./DealingBase.sol";

contract OpeningTest is DealingBase {
    function test_open_announces_the_deal_and_moves_no_money() public {
        CollarTicket memory ticket = _collar();
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(pool.ticketDigest(ticket));
        bytes32 ticketHash = pool.hashTicket(ticket);
        _assertState(pool, ticket, ICollar.State.None);
        VM.expectEmit(address(pool));
        emit ICollar.Opened(ticket.tid, buyer, seller, ticketHash);
        pool.open(ticket, sigBuyer, sigSeller);
        VM.assertEq(usd.balanceOf(address(pool)), 0);
    }

    function test_open_and_fund_takes_both_deposits_or_neither() public {
        CollarTicket memory ticket = _collar();
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(pool.ticketDigest(ticket));
        _approve(address(usd), seller, address(pool), 775e6 - 1);
        VM.expectPartialRevert(IERC20Errors.ERC20InsufficientAllowance.selector);
        pool.openAndFund(ticket, sigBuyer, sigSeller);

        _approve(address(usd), seller, address(pool), 775e6);
        pool.openAndFund(ticket, sigBuyer, sigSeller);
        _assertFundedOnce(ticket);
        _expectWrongState(ICollar.State.Active);
        pool.openAndFund(ticket, sigBuyer, sigSeller);
    }

    function test_open_and_fund_finishes_whatever_was_sent_ahead_of_it() public {
        CollarTicket memory ticket = _collar();
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(pool.ticketDigest(ticket));
        address[3] memory fundedFirst = [address(0), buyer, seller];
        for (uint256 i = 0; i < fundedFirst.length; i++) {
            uint256 snapshot = VM.snapshotState();
            VM.prank(stranger);
            pool.open(ticket, sigBuyer, sigSeller);
            if (fundedFirst[i] != address(0)) _fund(pool, ticket, fundedFirst[i]);
            pool.openAndFund(ticket, sigBuyer, sigSeller);
            _assertFundedOnce(ticket);
            VM.revertToState(snapshot);
        }
    }

    function test_a_lapsed_ticket_neither_opens_nor_funds() public {
        CollarTicket memory ticket = _collar();
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(pool.ticketDigest(ticket));
        VM.warp(FUND_BY + 1);
        _assertRefused(ticket, abi.encodeWithSelector(FundingClosed.selector, FUND_BY));

        VM.warp(FUND_BY);
        pool.open(ticket, sigBuyer, sigSeller);
        VM.warp(FUND_BY + 1);
        _expect(FundingClosed.selector, FUND_BY);
        pool.openAndFund(ticket, sigBuyer, sigSeller);
    }

    function test_two_parties_use_a_tid_once() public {
        CollarTicket memory ticket = _collar();
        bytes memory used = abi.encodeWithSelector(TidUsed.selector, pool.hashTicket(ticket));
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(pool.ticketDigest(ticket));
        pool.open(ticket, sigBuyer, sigSeller);
        VM.expectRevert(used);
        pool.open(ticket, sigBuyer, sigSeller);

        ticket.qty = 6e18;
        (sigBuyer, sigSeller) = _bothSign(pool.ticketDigest(ticket));
        VM.expectRevert(used);
        pool.openAndFund(ticket, sigBuyer, sigSeller);
    }

    function test_a_stranger_cannot_use_up_a_tid() public {
        CollarTicket memory squat = _collar();
        (squat.buyer, squat.seller) = (stranger, VM.addr(STRANGER_KEY + 1));
        bytes32 digest = pool.ticketDigest(squat);
        pool.open(squat, _sign(STRANGER_KEY, digest), _sign(STRANGER_KEY + 1, digest));
        _openAndFund(_collar());
        _assertFundedOnce(_collar());
    }

    function test_unsound_amounts_are_refused() public {
        bytes memory invalid = abi.encodeWithSelector(InvalidAmounts.selector);
        CollarTicket memory ticket = _collar();
        ticket.qty = 0;
        _assertRefused(ticket, invalid);
        ticket = _collar();
        ticket.strikeLow = ticket.price;
        _assertRefused(ticket, invalid);
        ticket = _collar();
        ticket.strikeHigh = ticket.price;
        _assertRefused(ticket, invalid);
        ticket = _collar();
        ticket.tokenDecimals = 37;
        _assertRefused(ticket, invalid);
        ticket.tokenDecimals = 18;
        _assertRefused(ticket, abi.encodeWithSelector(WrongDecimals.selector, 6));
    }

    function test_unsound_times_are_refused() public {
        CollarTicket memory ticket = _collar();
        ticket.fundBy = EXPIRY;
        _assertRefused(ticket, abi.encodeWithSelector(InvalidTimes.selector));
        ticket = _collar();
        ticket.expiry = EXPIRY * 1000;
        _assertRefused(ticket, abi.encodeWithSelector(InvalidTimes.selector));
    }

    function test_a_deal_needs_two_parties() public {
        CollarTicket memory ticket = _collar();
        address[2][3] memory pairs = [[buyer, buyer], [buyer, address(0)], [address(0), seller]];
        for (uint256 i = 0; i < pairs.length; i++) {
            (ticket.buyer, ticket.seller) = (pairs[i][0], pairs[i][1]);
            VM.expectRevert(InvalidParties.selector);
            this.construct(ticket);
        }
    }

    function test_a_templates_address_follows_from_its_init_code() public {
        CollarTicket memory ticket = _collar();
        bytes memory initCode = bytes.concat(type(CollarDeal).creationCode, abi.encode(ticket));
        address expected = Create2.computeAddress(0, keccak256(initCode), DEPLOYER);
        bytes32 ticketHash = pool.hashTicket(ticket);
        VM.expectEmit(expected);
        emit ICollar.Opened(ticket.tid, buyer, seller, ticketHash);
        VM.assertTrue(_deploy(initCode) == expected);
        (bool deployedTwice,) = DEPLOYER.call{gas: 5_000_000}(bytes.concat(bytes32(0), initCode));
        VM.assertFalse(deployedTwice);
    }

    function test_a_template_has_one_code_hash() public {
        CollarTicket memory ticket = _collar();
        bytes32 first = address(_deploySingle(ticket)).codehash;
        ticket.tid = keccak256("another");
        VM.assertEq(address(_deploySingle(ticket)).codehash, first);
        VM.assertEq(address(new CollarDealV2()).codehash, address(pool).codehash);
    }

    /// `expectRevert` needs a call to watch.
    function construct(CollarTicket memory ticket) external returns (CollarDeal) {
        return new CollarDeal(ticket);
    }

    /// By all three ways of opening.
    function _assertRefused(CollarTicket memory ticket, bytes memory refusal) private {
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(pool.ticketDigest(ticket));
        VM.expectRevert(refusal);
        pool.open(ticket, sigBuyer, sigSeller);
        VM.expectRevert(refusal);
        pool.openAndFund(ticket, sigBuyer, sigSeller);
        VM.expectRevert(refusal);
        this.construct(ticket);
    }

    function _assertFundedOnce(CollarTicket memory ticket) private view {
        _assertState(pool, ticket, ICollar.State.Active);
        VM.assertEq(usd.balanceOf(buyer), WEALTH - 725e6);
        VM.assertEq(usd.balanceOf(seller), WEALTH - 775e6);
    }
}
