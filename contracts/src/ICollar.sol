// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {CollarTicket} from "./Tickets.sol";

/// What both collar templates do once a deal is open. There is no owner, proxy, pause or sweep.
///
/// The token must report `decimals()`, move exactly the amount asked, and change balances in no other way.
/// A transfer fee is refused at funding. Rebasing, seizure, or a fee switched on later cannot be detected,
/// and the shortfall lands on whoever claims that token last. Deals in other tokens are unaffected.
///
/// The oracle must behave as Pyth does. It decides how its own deal's deposits are split, and nothing else.
interface ICollar {
    enum State {
        None,
        Open,
        Active,
        Settled,
        Cancelled,
        Voided
    }

    struct Status {
        State state;
        bool buyerFunded;
        bool sellerFunded;
        // What `claim` would pay now: zero before the deal ends, and again once paid.
        uint256 buyerOwed;
        uint256 sellerOwed;
        // Zero unless the deal is settled.
        uint128 settlementPrice;
    }

    event Opened(bytes32 indexed tid, address indexed buyer, address indexed seller, bytes32 ticketHash);
    event Funded(bytes32 indexed tid, address indexed party, bytes32 ticketHash, uint256 amount);
    event Activated(bytes32 indexed tid, bytes32 ticketHash);
    event Settled(
        bytes32 indexed tid, bytes32 ticketHash, uint128 price, uint256 buyerPayout, uint256 sellerPayout, bool agreed
    );
    event Claimed(bytes32 indexed tid, address indexed party, bytes32 ticketHash, uint256 amount);
    event Cancelled(bytes32 indexed tid, bytes32 ticketHash);
    event Voided(bytes32 indexed tid, bytes32 ticketHash);

    /// The call does not apply in this state. A ticket that was never opened here is in `None`.
    error WrongState(State actual);
    error NotParty(address who);
    error AlreadyFunded(address party);
    error NothingOwed(address party);
    /// The call is valid from the time `earliest`.
    error TooEarly(uint256 earliest);
    /// The call must carry exactly `fee` wei.
    error WrongFee(uint256 fee);

    /// Takes the caller's deposit, through `fundBy`. The second deposit makes the deal active.
    function fund(CollarTicket calldata ticket) external;

    /// `fund`, after offering the token the caller's EIP-2612 permit for `value`.
    function fundWithPermit(
        CollarTicket calldata ticket,
        uint256 value,
        uint256 deadline,
        uint8 v,
        bytes32 r,
        bytes32 s
    ) external;

    /// Ends a deal that was not fully funded by `fundBy`. A deposit becomes claimable. Anyone may call.
    function cancel(CollarTicket calldata ticket) external;

    /// Settles at the oracle's first tick at or after expiry, if that came within 7 days. Anyone may call.
    function settle(CollarTicket calldata ticket, bytes[] calldata update) external payable;

    /// Settles an active deal, before or after expiry, at a price that both wallets signed. Anyone may call.
    function settleAgreed(
        CollarTicket calldata ticket,
        uint128 price,
        bytes calldata sigBuyer,
        bytes calldata sigSeller
    ) external;

    /// Ends a deal still unsettled 30 days after expiry. Both deposits become claimable. Anyone may call.
    function voidDeal(CollarTicket calldata ticket) external;

    /// Pays `party` what an ended deal owes it. Anyone may call. Each side is paid by its own call, so a token
    /// that blocks one cannot hold up the other.
    function claim(CollarTicket calldata ticket, address party) external;

    function status(CollarTicket calldata ticket) external view returns (Status memory);

    /// The hash of the ticket that these parties opened under `tid`, or zero.
    function dealByTid(bytes32 tid, address buyer, address seller) external view returns (bytes32);

    /// The ticket's EIP-712 struct hash, as events carry it.
    function hashTicket(CollarTicket calldata ticket) external pure returns (bytes32);

    /// What a wallet signs to open the ticket on this chain and contract.
    function ticketDigest(CollarTicket calldata ticket) external view returns (bytes32);

    /// What a wallet signs to settle the ticket at `price` on this chain and contract.
    function agreedPriceDigest(CollarTicket calldata ticket, uint128 price) external view returns (bytes32);

    function deposits(CollarTicket calldata ticket) external pure returns (uint256 buyer, uint256 seller);

    function payouts(CollarTicket calldata ticket, uint128 price) external pure returns (uint256 buyer, uint256 seller);
}
