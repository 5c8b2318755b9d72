// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {Collar} from "./Collar.sol";
import {CollarTicket, Tickets} from "./Tickets.sol";

/// One collar, opened by deploying it. Nobody signs the ticket, so the deployment binds nobody: a party consents
/// by funding its own side, and nothing here draws on an allowance other than the caller's.
contract CollarDeal is Collar {
    constructor(CollarTicket memory ticket) {
        _open(ticket, Tickets.hash(ticket));
    }
}
