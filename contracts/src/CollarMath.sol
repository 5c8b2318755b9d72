// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";
import {InvalidAmounts} from "./Errors.sol";
import {CollarTicket} from "./Tickets.sol";

/// The collar's arithmetic. Every product is of two 128-bit numbers, so nothing overflows for a ticket that
/// passes `requireValid`, and no funded deal can be stranded by its own numbers.
library CollarMath {
    int256 private constant PRICE_DECIMALS = 18;
    /// The decimals of a quantity times a price.
    uint256 private constant VALUE_DECIMALS = 36;

    function requireValid(CollarTicket memory ticket) internal pure {
        bool straddles = ticket.strikeLow < ticket.price && ticket.price < ticket.strikeHigh;
        if (!straddles || ticket.qty == 0 || ticket.tokenDecimals > VALUE_DECIMALS) revert InvalidAmounts();
    }

    /// Each side posts its greatest possible loss, rounded up.
    function deposits(CollarTicket memory ticket) internal pure returns (uint256 buyer, uint256 seller) {
        buyer = _valueUp(ticket, ticket.price - ticket.strikeLow);
        seller = _valueUp(ticket, ticket.strikeHigh - ticket.price);
    }

    /// The loser's loss, rounded down, moves from one deposit to the other, so the sum never changes.
    function payouts(CollarTicket memory ticket, uint128 price) internal pure returns (uint256 buyer, uint256 seller) {
        (buyer, seller) = deposits(ticket);
        if (price >= ticket.price) {
            uint256 gain = _valueDown(ticket, Math.min(price, ticket.strikeHigh) - ticket.price);
            return (buyer + gain, seller - gain);
        }
        uint256 loss = _valueDown(ticket, ticket.price - Math.max(price, ticket.strikeLow));
        return (buyer - loss, seller + loss);
    }

    /// Converts `mantissa * 10^expo` to 18 decimals, rounding down and saturating at both ends. It never
    /// reverts: only one tick can settle a deal, so refusing that tick would hand the loser a refund.
    function fromOracle(int64 mantissa, int32 expo) internal pure returns (uint128) {
        int256 shift = PRICE_DECIMALS + expo;
        // A positive int64 lies in [1, 10^19), and a uint128 is below 10^39.
        if (mantissa <= 0 || shift <= -19) return 0;
        if (shift >= 39) return type(uint128).max;
        uint256 digits = SafeCast.toUint256(mantissa);
        uint256 price =
            shift >= 0 ? digits * 10 ** SafeCast.toUint256(shift) : digits / 10 ** SafeCast.toUint256(-shift);
        return SafeCast.toUint128(Math.min(price, type(uint128).max));
    }

    function _valueUp(CollarTicket memory ticket, uint256 move) private pure returns (uint256) {
        return Math.ceilDiv(ticket.qty * move, _tokenUnit(ticket));
    }

    function _valueDown(CollarTicket memory ticket, uint256 move) private pure returns (uint256) {
        return ticket.qty * move / _tokenUnit(ticket);
    }

    function _tokenUnit(CollarTicket memory ticket) private pure returns (uint256) {
        return 10 ** (VALUE_DECIMALS - ticket.tokenDecimals);
    }
}
