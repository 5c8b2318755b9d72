// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {Collar} from "./Collar.sol";
import {CollarTicket, Tickets} from "./Tickets.sol";

/// Collars opened by both parties' signatures over the ticket. One deployment serves any number of deals.
contract CollarDealV2 is Collar {
    /// Opens the deal, through `fundBy`; each party then funds its own side. Anyone may call.
    function open(CollarTicket memory ticket, bytes calldata sigBuyer, bytes calldata sigSeller) external nonReentrant {
        bytes32 ticketHash = Tickets.hash(ticket);
        _requireBothSigned(ticket, ticketHash, sigBuyer, sigSeller);
        _open(ticket, ticketHash);
    }

    /// Makes the deal active in one transaction, from both parties' allowances. Anyone may call.
    ///
    /// It takes only the steps still missing. Otherwise someone could copy the signatures from the mempool into
    /// `open`, make this call fail, and give the second funder back its free option.
    function openAndFund(CollarTicket memory ticket, bytes calldata sigBuyer, bytes calldata sigSeller)
        external
        nonReentrant
    {
        bytes32 ticketHash = Tickets.hash(ticket);
        _requireBothSigned(ticket, ticketHash, sigBuyer, sigSeller);
        (Deal storage deal, State state) = _find(ticket, ticketHash);
        if (state == State.None) _open(ticket, ticketHash);
        else if (state != State.Open) revert WrongState(state);
        if (!deal.buyerFunded) _fund(ticket, deal, ticket.buyer);
        if (!deal.sellerFunded) _fund(ticket, deal, ticket.seller);
    }
}
