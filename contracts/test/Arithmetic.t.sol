// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";
import {PythErrors} from "@pythnetwork/pyth-sdk-solidity/PythErrors.sol";
import {CollarMath} from "../src/CollarMath.sol";
import {CollarTicket} from "../src/Tickets.sol";
import {DealingBase} from "./DealingBase.sol";

contract ArithmeticTest is DealingBase {
    using SafeCast for uint256;

    uint128 private constant MAX = type(uint128).max;

    function testFuzz_payouts_equal_deposits(uint256[5] memory seeds, uint128 price) public view {
        CollarTicket memory ticket = _anyValid(seeds);
        (uint256 buyerIn, uint256 sellerIn) = pool.deposits(ticket);
        (uint256 buyerOut, uint256 sellerOut) = pool.payouts(ticket, price);
        VM.assertEq(buyerOut + sellerOut, buyerIn + sellerIn);
    }

    function testFuzz_a_deposit_is_the_least_that_covers_the_worst_loss(uint256[5] memory seeds) public view {
        CollarTicket memory ticket = _anyValid(seeds);
        uint256 unit = 10 ** (36 - uint256(ticket.tokenDecimals));
        (uint256 buyerIn, uint256 sellerIn) = pool.deposits(ticket);
        VM.assertLt(buyerIn * unit - uint256(ticket.qty) * (ticket.price - ticket.strikeLow), unit);
        VM.assertLt(sellerIn * unit - uint256(ticket.qty) * (ticket.strikeHigh - ticket.price), unit);
    }

    function testFuzz_the_winner_gains_the_move_rounded_down(uint256[5] memory seeds, uint256 seed) public view {
        CollarTicket memory ticket = _anyValid(seeds);
        uint256 unit = 10 ** (36 - uint256(ticket.tokenDecimals));
        uint128 price = _within(seed, ticket.strikeLow, ticket.strikeHigh).toUint128();
        (uint256 buyerIn, uint256 sellerIn) = pool.deposits(ticket);
        (uint256 buyerOut, uint256 sellerOut) = pool.payouts(ticket, price);
        (uint256 move, uint256 gain) = price > ticket.price
            ? (price - ticket.price, buyerOut - buyerIn)
            : (ticket.price - price, sellerOut - sellerIn);
        VM.assertLt(ticket.qty * move - gain * unit, unit);
    }

    function testFuzz_a_price_beyond_a_strike_pays_as_the_strike(uint256[5] memory seeds, uint128 price) public view {
        CollarTicket memory ticket = _anyValid(seeds);
        uint128 clamped = Math.max(ticket.strikeLow, Math.min(price, ticket.strikeHigh)).toUint128();
        (uint256 atPrice,) = pool.payouts(ticket, price);
        (uint256 atClamped,) = pool.payouts(ticket, clamped);
        VM.assertEq(atPrice, atClamped);
    }

    function test_the_largest_ticket_does_not_overflow() public view {
        CollarTicket memory ticket = _collar();
        (ticket.qty, ticket.strikeLow, ticket.price, ticket.strikeHigh, ticket.tokenDecimals) = (MAX, 0, 1, MAX, 36);
        (uint256 buyerOut, uint256 sellerOut) = pool.payouts(ticket, MAX);
        VM.assertEq(buyerOut, uint256(MAX) * MAX);
        VM.assertEq(sellerOut, 0);
    }

    function test_the_exponent_is_read_from_the_tick() public pure {
        VM.assertEq(CollarMath.fromOracle(340_012_345_678, -8), 3400.12345678e18);
        VM.assertEq(CollarMath.fromOracle(34, 2), 3400e18);
        VM.assertEq(CollarMath.fromOracle(199, -20), 1);
        VM.assertEq(CollarMath.fromOracle(type(int64).max, -36), 9);
        VM.assertEq(CollarMath.fromOracle(3, 20), 3e38);
        VM.assertEq(CollarMath.fromOracle(4, 20), MAX);
        VM.assertEq(CollarMath.fromOracle(1, type(int32).max), MAX);
        VM.assertEq(CollarMath.fromOracle(type(int64).max, type(int32).min), 0);
        VM.assertEq(CollarMath.fromOracle(type(int64).min, 0), 0);
    }

    function testFuzz_any_tick_converts_and_in_order(int64 mantissa, int8 expo) public pure {
        VM.assertLe(CollarMath.fromOracle(mantissa, expo), CollarMath.fromOracle(mantissa, int32(expo) + 1));
    }

    /// Small numbers, so that every boundary of the rule is met often.
    function testFuzz_the_practice_oracle_takes_only_the_first_tick_in_the_window(uint64[4] memory seeds) public {
        (uint64 previous, uint64 time) = (seeds[0] % 4, seeds[1] % 4);
        (uint64 from, uint64 through) = (seeds[2] % 4, seeds[3] % 4);
        bytes32[] memory ids = new bytes32[](1);
        ids[0] = GOLD_FEED;
        bytes[] memory update = _tick(3400, time, previous);
        VM.expectRevert(PythErrors.InsufficientFee.selector);
        oracle.parsePriceFeedUpdatesUnique(update, ids, from, through);

        if (previous >= from || time < from || time > through) {
            VM.expectRevert(PythErrors.PriceFeedNotFoundWithinRange.selector);
            oracle.parsePriceFeedUpdatesUnique{value: 1}(update, ids, from, through);
        } else {
            VM.assertEq(
                oracle.parsePriceFeedUpdatesUnique{value: 1}(update, ids, from, through)[0].price.publishTime, time
            );
        }
    }

    function _anyValid(uint256[5] memory seeds) private view returns (CollarTicket memory ticket) {
        ticket = _collar();
        ticket.qty = _within(seeds[0], 1, MAX).toUint128();
        ticket.price = _within(seeds[1], 1, MAX - 1).toUint128();
        ticket.strikeLow = _within(seeds[2], 0, ticket.price - 1).toUint128();
        ticket.strikeHigh = _within(seeds[3], ticket.price + 1, MAX).toUint128();
        ticket.tokenDecimals = _within(seeds[4], 0, 36).toUint8();
    }
}
