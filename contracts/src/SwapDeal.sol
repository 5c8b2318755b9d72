// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {ReentrancyGuardTransient} from "@openzeppelin/contracts/utils/ReentrancyGuardTransient.sol";
import {Consent} from "./Consent.sol";
import {FundingClosed, InvalidAmounts, InvalidParties, SameToken, TidUsed} from "./Errors.sol";
import {ExactTransfer} from "./ExactTransfer.sol";
import {SwapTicket, Tickets} from "./Tickets.sol";

/// Token against token: both legs in one transaction, or neither. The tokens go from wallet to wallet, so this
/// contract holds nothing. Each recipient's balance must rise by exactly the ticket's amount.
contract SwapDeal is ReentrancyGuardTransient {
    bytes32 private constant NAME_HASH = keccak256("ODW SwapDeal");

    mapping(bytes32 dealKey => bytes32 ticketHash) private _swaps;

    event Swapped(bytes32 indexed tid, address indexed buyer, address indexed seller, bytes32 ticketHash);

    /// Moves both legs from the parties' allowances, through `fundBy`. Anyone may call.
    function swap(SwapTicket memory ticket, bytes calldata sigBuyer, bytes calldata sigSeller) external nonReentrant {
        (address buyer, address seller) = (ticket.buyer, ticket.seller);
        bytes32 ticketHash = Tickets.hash(ticket);
        bytes32 digest = Consent.digest(NAME_HASH, ticketHash);
        Consent.requireSigned(buyer, digest, sigBuyer);
        Consent.requireSigned(seller, digest, sigSeller);

        bytes32 key = Tickets.dealKey(ticket.tid, buyer, seller);
        if (_swaps[key] != 0) revert TidUsed(_swaps[key]);
        if (buyer == seller) revert InvalidParties();
        if (ticket.baseToken == ticket.quoteToken) revert SameToken();
        if (ticket.baseAmount == 0 || ticket.quoteAmount == 0) revert InvalidAmounts();
        if (block.timestamp > ticket.fundBy) revert FundingClosed(ticket.fundBy);

        _swaps[key] = ticketHash;
        emit Swapped(ticket.tid, buyer, seller, ticketHash);
        ExactTransfer.deliver(IERC20(ticket.baseToken), seller, buyer, ticket.baseAmount);
        ExactTransfer.deliver(IERC20(ticket.quoteToken), buyer, seller, ticket.quoteAmount);
    }

    /// Whether this very ticket has been swapped here.
    function swapped(SwapTicket memory ticket) external view returns (bool) {
        return _swaps[Tickets.dealKey(ticket.tid, ticket.buyer, ticket.seller)] == Tickets.hash(ticket);
    }

    /// The hash of the ticket that these parties swapped under `tid`, or zero.
    function dealByTid(bytes32 tid, address buyer, address seller) external view returns (bytes32) {
        return _swaps[Tickets.dealKey(tid, buyer, seller)];
    }

    /// The ticket's EIP-712 struct hash, as `Swapped` carries it.
    function hashTicket(SwapTicket memory ticket) external pure returns (bytes32) {
        return Tickets.hash(ticket);
    }

    /// What a wallet signs to swap the ticket on this chain and contract.
    function ticketDigest(SwapTicket memory ticket) external view returns (bytes32) {
        return Consent.digest(NAME_HASH, Tickets.hash(ticket));
    }
}
