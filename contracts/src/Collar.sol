// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {IERC20Metadata} from "@openzeppelin/contracts/token/ERC20/extensions/IERC20Metadata.sol";
import {IERC20Permit} from "@openzeppelin/contracts/token/ERC20/extensions/IERC20Permit.sol";
import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {ReentrancyGuardTransient} from "@openzeppelin/contracts/utils/ReentrancyGuardTransient.sol";
import {IPyth} from "@pythnetwork/pyth-sdk-solidity/IPyth.sol";
import {PythStructs} from "@pythnetwork/pyth-sdk-solidity/PythStructs.sol";
import {CollarMath} from "./CollarMath.sol";
import {Consent} from "./Consent.sol";
import {FundingClosed, InexactTransfer, InvalidParties, InvalidTimes, TidUsed, WrongDecimals} from "./Errors.sol";
import {ExactTransfer} from "./ExactTransfer.sol";
import {ICollar} from "./ICollar.sol";
import {CollarTicket, Tickets} from "./Tickets.sol";

/// The collar's lifecycle. A template adds only its way of opening a deal.
///
/// Strangers' deals share one balance per token. Three rules keep them apart: a deposit counts only when the
/// balance shows it, a deal pays out no more than its own deposits, and one lock covers every call that writes.
abstract contract Collar is ICollar, ReentrancyGuardTransient {
    /// Two storage slots. The terms are not stored: each call brings the ticket, and its hash must match.
    struct Deal {
        bytes32 ticketHash;
        State state;
        bool buyerFunded;
        bool sellerFunded;
        bool buyerPaid;
        bool sellerPaid;
        uint128 settlementPrice;
    }

    /// Both templates sign under this name; the domain's contract address tells them apart.
    bytes32 private constant NAME_HASH = keccak256("ODW CollarDealV2");
    /// Long enough to reach the first tick after a market holiday.
    uint64 private constant TICK_WINDOW_SECONDS = 7 days;
    uint64 private constant VOID_AFTER_SECONDS = 30 days;
    /// A time written in milliseconds is above this, and would lock the deposits for millennia.
    uint64 private constant EXPIRY_MAX_SECONDS = type(uint40).max;

    mapping(bytes32 dealKey => Deal) private _deals;

    /// @inheritdoc ICollar
    function fund(CollarTicket memory ticket) external nonReentrant {
        _fund(ticket, _dealIn(State.Open, ticket), msg.sender);
    }

    /// @inheritdoc ICollar
    function fundWithPermit(CollarTicket memory ticket, uint256 value, uint256 deadline, uint8 v, bytes32 r, bytes32 s)
        external
        nonReentrant
    {
        Deal storage deal = _dealIn(State.Open, ticket);
        // Anyone can lift a permit from the mempool and spend it first. The allowance is then already there,
        // and if it is not, the transfer fails.
        try IERC20Permit(ticket.token).permit(msg.sender, address(this), value, deadline, v, r, s) {} catch {}
        _fund(ticket, deal, msg.sender);
    }

    /// @inheritdoc ICollar
    function cancel(CollarTicket memory ticket) external nonReentrant {
        Deal storage deal = _dealIn(State.Open, ticket);
        _requireFrom(ticket.fundBy + 1);
        deal.state = State.Cancelled;
        emit Cancelled(ticket.tid, deal.ticketHash);
    }

    /// @inheritdoc ICollar
    function settle(CollarTicket memory ticket, bytes[] calldata update) external payable nonReentrant {
        Deal storage deal = _dealIn(State.Active, ticket);
        _requireFrom(ticket.expiry);
        _settle(ticket, deal, _firstTick(ticket, update), false);
    }

    /// @inheritdoc ICollar
    function settleAgreed(CollarTicket memory ticket, uint128 price, bytes calldata sigBuyer, bytes calldata sigSeller)
        external
        nonReentrant
    {
        Deal storage deal = _dealIn(State.Active, ticket);
        _requireBothSigned(ticket, Tickets.hashAgreedPrice(deal.ticketHash, price), sigBuyer, sigSeller);
        _settle(ticket, deal, price, true);
    }

    /// @inheritdoc ICollar
    function voidDeal(CollarTicket memory ticket) external nonReentrant {
        Deal storage deal = _dealIn(State.Active, ticket);
        _requireFrom(ticket.expiry + VOID_AFTER_SECONDS + 1);
        deal.state = State.Voided;
        emit Voided(ticket.tid, deal.ticketHash);
    }

    /// @inheritdoc ICollar
    function claim(CollarTicket memory ticket, address party) external nonReentrant {
        (Deal storage deal, State state) = _find(ticket, Tickets.hash(ticket));
        if (!_hasEnded(state)) revert WrongState(state);
        bool isBuyer = _isBuyer(ticket, party);
        (uint256 buyerOwed, uint256 sellerOwed) = _owed(ticket, deal);
        uint256 amount = isBuyer ? buyerOwed : sellerOwed;
        if (amount == 0) revert NothingOwed(party);

        if (isBuyer) deal.buyerPaid = true;
        else deal.sellerPaid = true;
        emit Claimed(ticket.tid, party, deal.ticketHash, amount);
        SafeERC20.safeTransfer(IERC20(ticket.token), party, amount);
    }

    /// @inheritdoc ICollar
    function status(CollarTicket memory ticket) external view returns (Status memory result) {
        (Deal storage deal, State state) = _find(ticket, Tickets.hash(ticket));
        if (state == State.None) return result;
        result.state = state;
        result.buyerFunded = deal.buyerFunded;
        result.sellerFunded = deal.sellerFunded;
        result.settlementPrice = deal.settlementPrice;
        if (_hasEnded(state)) (result.buyerOwed, result.sellerOwed) = _owed(ticket, deal);
    }

    /// @inheritdoc ICollar
    function dealByTid(bytes32 tid, address buyer, address seller) external view returns (bytes32) {
        return _deals[Tickets.dealKey(tid, buyer, seller)].ticketHash;
    }

    /// @inheritdoc ICollar
    function hashTicket(CollarTicket memory ticket) external pure returns (bytes32) {
        return Tickets.hash(ticket);
    }

    /// @inheritdoc ICollar
    function ticketDigest(CollarTicket memory ticket) external view returns (bytes32) {
        return Consent.digest(NAME_HASH, Tickets.hash(ticket));
    }

    /// @inheritdoc ICollar
    function agreedPriceDigest(CollarTicket memory ticket, uint128 price) external view returns (bytes32) {
        return Consent.digest(NAME_HASH, Tickets.hashAgreedPrice(Tickets.hash(ticket), price));
    }

    /// @inheritdoc ICollar
    function deposits(CollarTicket memory ticket) external pure returns (uint256 buyer, uint256 seller) {
        CollarMath.requireValid(ticket);
        (buyer, seller) = CollarMath.deposits(ticket);
    }

    /// @inheritdoc ICollar
    function payouts(CollarTicket memory ticket, uint128 price) external pure returns (uint256 buyer, uint256 seller) {
        CollarMath.requireValid(ticket);
        (buyer, seller) = CollarMath.payouts(ticket, price);
    }

    function _open(CollarTicket memory ticket, bytes32 ticketHash) internal {
        Deal storage deal = _deals[Tickets.dealKey(ticket.tid, ticket.buyer, ticket.seller)];
        if (deal.ticketHash != 0) revert TidUsed(deal.ticketHash);
        if (ticket.buyer == ticket.seller || ticket.buyer == address(0) || ticket.seller == address(0)) {
            revert InvalidParties();
        }
        CollarMath.requireValid(ticket);
        // Funding must close before expiry, or the second funder could look at the result first.
        if (ticket.fundBy >= ticket.expiry || ticket.expiry > EXPIRY_MAX_SECONDS) revert InvalidTimes();
        _requireFundable(ticket);
        uint8 decimals = IERC20Metadata(ticket.token).decimals();
        if (decimals != ticket.tokenDecimals) revert WrongDecimals(decimals);

        deal.ticketHash = ticketHash;
        deal.state = State.Open;
        emit Opened(ticket.tid, ticket.buyer, ticket.seller, ticketHash);
    }

    /// The deal must be open, and `party` must be the caller or have signed the ticket.
    function _fund(CollarTicket memory ticket, Deal storage deal, address party) internal {
        _requireFundable(ticket);
        bool isBuyer = _isBuyer(ticket, party);
        if (isBuyer ? deal.buyerFunded : deal.sellerFunded) revert AlreadyFunded(party);
        (uint256 buyerDeposit, uint256 sellerDeposit) = CollarMath.deposits(ticket);
        uint256 amount = isBuyer ? buyerDeposit : sellerDeposit;

        if (isBuyer) deal.buyerFunded = true;
        else deal.sellerFunded = true;
        emit Funded(ticket.tid, party, deal.ticketHash, amount);
        if (deal.buyerFunded && deal.sellerFunded) {
            deal.state = State.Active;
            emit Activated(ticket.tid, deal.ticketHash);
        }
        _collect(IERC20(ticket.token), party, amount);
    }

    /// Another ticket may hold the same key, so `deal` means something only when `state` is not `None`.
    function _find(CollarTicket memory ticket, bytes32 ticketHash)
        internal
        view
        returns (Deal storage deal, State state)
    {
        deal = _deals[Tickets.dealKey(ticket.tid, ticket.buyer, ticket.seller)];
        state = deal.ticketHash == ticketHash ? deal.state : State.None;
    }

    function _requireBothSigned(
        CollarTicket memory ticket,
        bytes32 structHash,
        bytes calldata sigBuyer,
        bytes calldata sigSeller
    ) internal view {
        bytes32 digest = Consent.digest(NAME_HASH, structHash);
        Consent.requireSigned(ticket.buyer, digest, sigBuyer);
        Consent.requireSigned(ticket.seller, digest, sigSeller);
    }

    /// The payer's balance is checked as well as ours. A token that charges the sender on top of the amount
    /// would charge this contract at each claim, out of other deals' escrow.
    function _collect(IERC20 token, address party, uint256 amount) private {
        uint256 held = token.balanceOf(party);
        ExactTransfer.deliver(token, party, address(this), amount);
        if (token.balanceOf(party) + amount != held) revert InexactTransfer(address(token));
    }

    /// The oracle accepts a tick only if the one before it was before expiry, so the settler has no choice.
    /// Confidence is ignored: refusing the only tick that qualifies would hand the loser a refund.
    function _firstTick(CollarTicket memory ticket, bytes[] calldata update) private returns (uint128) {
        IPyth oracle = IPyth(ticket.oracle);
        uint256 fee = oracle.getUpdateFee(update);
        if (msg.value != fee) revert WrongFee(fee);
        bytes32[] memory ids = new bytes32[](1);
        ids[0] = ticket.feedId;
        PythStructs.PriceFeed[] memory feeds = oracle.parsePriceFeedUpdatesUnique{value: msg.value}(
            update, ids, ticket.expiry, ticket.expiry + TICK_WINDOW_SECONDS
        );
        return CollarMath.fromOracle(feeds[0].price.price, feeds[0].price.expo);
    }

    function _settle(CollarTicket memory ticket, Deal storage deal, uint128 price, bool agreed) private {
        deal.state = State.Settled;
        deal.settlementPrice = price;
        (uint256 buyerPayout, uint256 sellerPayout) = CollarMath.payouts(ticket, price);
        emit Settled(ticket.tid, deal.ticketHash, price, buyerPayout, sellerPayout, agreed);
    }

    function _dealIn(State required, CollarTicket memory ticket) private view returns (Deal storage) {
        (Deal storage deal, State state) = _find(ticket, Tickets.hash(ticket));
        if (state != required) revert WrongState(state);
        return deal;
    }

    /// The deal must have ended.
    function _owed(CollarTicket memory ticket, Deal storage deal) private view returns (uint256 buyer, uint256 seller) {
        (buyer, seller) = deal.state == State.Settled
            ? CollarMath.payouts(ticket, deal.settlementPrice)
            : CollarMath.deposits(ticket);
        if (!deal.buyerFunded || deal.buyerPaid) buyer = 0;
        if (!deal.sellerFunded || deal.sellerPaid) seller = 0;
    }

    function _requireFundable(CollarTicket memory ticket) private view {
        if (block.timestamp > ticket.fundBy) revert FundingClosed(ticket.fundBy);
    }

    function _requireFrom(uint256 earliest) private view {
        if (block.timestamp < earliest) revert TooEarly(earliest);
    }

    function _isBuyer(CollarTicket memory ticket, address party) private pure returns (bool) {
        if (party != ticket.buyer && party != ticket.seller) revert NotParty(party);
        return party == ticket.buyer;
    }

    function _hasEnded(State state) private pure returns (bool) {
        return state == State.Settled || state == State.Cancelled || state == State.Voided;
    }
}
