// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {IERC20Permit} from "@openzeppelin/contracts/token/ERC20/extensions/IERC20Permit.sol";
import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {ReentrancyGuardTransient} from "@openzeppelin/contracts/utils/ReentrancyGuardTransient.sol";
import {Consent} from "./Consent.sol";
import {InexactTransfer, InvalidAmounts, InvalidParties, InvalidTimes} from "./Errors.sol";
import {ExactTransfer} from "./ExactTransfer.sol";
import {IDeal} from "./IDeal.sol";
import {TaskTicket, TaskTickets} from "./TaskTickets.sol";

/// Escrow for hired work, for any number of deals. There is no owner, proxy, pause or sweep.
///
/// Strangers' deals share one balance per token, kept apart by three rules: a deposit counts only when the balance
/// shows it, a deal pays out no more than its own deposits, and one lock covers every call that moves tokens or
/// awards a reward. `accept` and `claimDone` do neither and call nothing, so they save the lock's gas.
///
/// An action is valid through the running deadline, and a time-out only after it. Apart from `confirmAndPay`, an
/// ending only records what `withdraw` will pay, so a token that blocks one account holds up nobody else.
contract TaskDeal is IDeal, ReentrancyGuardTransient {
    enum State {
        None,
        WaitingAccept,
        WaitingClaim,
        WaitingConfirm,
        Verifying,
        Settling,
        Completed,
        Violated,
        Cancelled,
        Forfeited
    }

    struct Status {
        State state;
        // The last second of the present state's actions. Zero once the deal has ended.
        uint64 deadline;
        // Zero until the worker claims.
        bytes32 deliverableHash;
        // Who asked for verification, or zero.
        address requester;
        // Who made the latest proposal, or zero, and the worker's part of the reward in it.
        address proposer;
        uint256 proposedToWorker;
        // What `withdraw` would pay each account now.
        uint256 hirerOwed;
        uint256 workerOwed;
        uint256 verifierOwed;
        uint256 treasuryOwed;
    }

    /// An EIP-2612 permit from the caller to this contract.
    struct Permit {
        uint256 value;
        uint256 deadline;
        uint8 v;
        bytes32 r;
        bytes32 s;
    }

    enum Side {
        Neither,
        Hirer,
        Worker
    }

    /// An undisputed deal writes only the first slot. The terms are not stored: their hash is the deal's key.
    struct Deal {
        State state;
        uint64 deadline;
        uint64 quoteNonce;
        Side requester;
        Side proposer;
        uint256 proposedToWorker;
        mapping(address account => uint256) owed;
    }

    bytes32 private constant NAME_HASH = keccak256("ODW TaskDeal");
    /// For accepting and claiming, where the worker sees the limit before it has anything at stake.
    uint32 private constant WORK_MIN_SECONDS = 1 minutes;
    /// For confirming, verifying and settling, where a missed transaction can cost the whole reward.
    uint32 private constant REVIEW_MIN_SECONDS = 10 minutes;
    uint32 private constant TIMEOUT_MAX_SECONDS = 365 days;

    /// Receives protocol fees and forfeited rewards.
    address public immutable TREASURY;
    /// Paid by the hirer on top of the reward, in the smallest unit of whichever token the deal uses.
    uint256 public immutable PROTOCOL_FEE;

    mapping(bytes32 ticketHash => Deal) private _deals;
    /// Non-zero once a quote is used: first the ticket's hash, and from `claimDone` the deliverable's. Sharing
    /// the word spares every deal a new storage slot.
    mapping(address verifier => mapping(uint64 nonce => bytes32)) private _quoteWords;

    event DoneClaimed(bytes32 indexed tid, bytes32 ticketHash, bytes32 deliverableHash);
    event SettlementProposed(bytes32 indexed tid, address indexed proposer, bytes32 ticketHash, uint256 toWorker);
    event Withdrawn(bytes32 indexed tid, address indexed account, bytes32 ticketHash, uint256 amount);

    /// The call does not apply in this state. A ticket that was never created here is in `None`.
    error WrongState(State actual);
    /// The call is not this account's to make.
    error WrongCaller(address caller);
    /// The call is valid from the time `earliest`.
    error TooEarly(uint256 earliest);
    /// The call was valid through the time `deadline`.
    error TooLate(uint256 deadline);
    error QuoteExpired(uint64 deadline);
    /// A deal here has already used this nonce of the verifier's.
    error QuoteUsed(uint64 nonce);
    /// The deliverable's hash is zero, or is the ticket's own.
    error NoDeliverable();
    /// The latest proposal is not the other party's, or is for another split.
    error NoSuchProposal();
    error NothingOwed(address account);

    // A zero treasury is as unspendable as any other address without a key, and blocks nobody else's money.
    // slither-disable-next-line missing-zero-check
    constructor(address treasury, uint256 protocolFee) {
        TREASURY = treasury;
        PROTOCOL_FEE = protocolFee;
    }

    /// The hirer escrows the reward and the protocol fee, and uses up the verifier's quote.
    function createDeal(TaskTicket calldata ticket, uint64 quoteDeadline, uint64 quoteNonce, bytes calldata quoteSig)
        external
        nonReentrant
    {
        _create(ticket, quoteDeadline, quoteNonce, quoteSig);
        _collect(ticket, ticket.reward + PROTOCOL_FEE);
    }

    /// `createDeal` without a prior approval.
    function createDealWithPermit(
        TaskTicket calldata ticket,
        uint64 quoteDeadline,
        uint64 quoteNonce,
        bytes calldata quoteSig,
        Permit calldata permit
    ) external nonReentrant {
        _create(ticket, quoteDeadline, quoteNonce, quoteSig);
        _tryPermit(ticket, permit);
        _collect(ticket, ticket.reward + PROTOCOL_FEE);
    }

    /// The worker consents to the whole ticket. The treasury has now earned the protocol fee.
    function accept(TaskTicket calldata ticket) external {
        (Deal storage deal, bytes32 ticketHash) = _dealIn(State.WaitingAccept, ticket);
        _requireCaller(ticket.worker);
        _requireInTime(deal);
        _enter(deal, State.WaitingClaim, ticket.claimTimeout);
        _credit(deal, TREASURY, PROTOCOL_FEE);
        emit DealAccepted(ticket.tid, ticketHash);
    }

    /// The hirer calls off a deal that was not accepted in time, and is owed all that it paid.
    function cancelDeal(TaskTicket calldata ticket) external nonReentrant {
        (Deal storage deal, bytes32 ticketHash) = _dealIn(State.WaitingAccept, ticket);
        _requireCaller(ticket.hirer);
        _requireTimedOut(deal);
        _credit(deal, ticket.hirer, ticket.reward + PROTOCOL_FEE);
        _end(ticket, deal, ticketHash, State.Cancelled, 0);
    }

    /// The worker records the hash of what it delivered, once.
    function claimDone(TaskTicket calldata ticket, bytes32 deliverableHash) external {
        (Deal storage deal, bytes32 ticketHash) = _dealIn(State.WaitingClaim, ticket);
        _requireCaller(ticket.worker);
        _requireInTime(deal);
        // In the quote's word, these two mean an unused quote and a deal with no delivery.
        if (deliverableHash == 0 || deliverableHash == ticketHash) revert NoDeliverable();
        _quoteWords[ticket.verifier][deal.quoteNonce] = deliverableHash;
        _enter(deal, State.WaitingConfirm, ticket.confirmTimeout);
        emit DoneClaimed(ticket.tid, ticketHash, deliverableHash);
    }

    /// The hirer approves the work, and the reward goes straight to the worker.
    function confirmAndPay(TaskTicket calldata ticket) external nonReentrant {
        (Deal storage deal, bytes32 ticketHash) = _dealIn(State.WaitingConfirm, ticket);
        _requireCaller(ticket.hirer);
        _requireInTime(deal);
        _end(ticket, deal, ticketHash, State.Completed, ticket.reward);
        SafeERC20.safeTransfer(IERC20(ticket.token), ticket.worker, ticket.reward);
    }

    /// Either party escrows the verifier's fee and hands it the decision. This stops the automatic release.
    function requestVerification(TaskTicket calldata ticket) external nonReentrant {
        _request(ticket);
        _collect(ticket, ticket.verifierFee);
    }

    /// `requestVerification` without a prior approval.
    function requestVerificationWithPermit(TaskTicket calldata ticket, Permit calldata permit) external nonReentrant {
        _request(ticket);
        _tryPermit(ticket, permit);
        _collect(ticket, ticket.verifierFee);
    }

    /// The verifier earns its fee with any result. Above zero the reward is the worker's, below zero it is the
    /// hirer's, and at zero the parties must settle.
    function reportResult(TaskTicket calldata ticket, int8 result, string calldata reason) external nonReentrant {
        (Deal storage deal, bytes32 ticketHash) = _dealIn(State.Verifying, ticket);
        _requireCaller(ticket.verifier);
        _requireInTime(deal);
        _credit(deal, ticket.verifier, ticket.verifierFee);
        emit ResultReported(ticket.tid, ticket.verifier, ticketHash, result, reason);
        if (result > 0) _divide(ticket, deal, ticketHash, State.Completed, ticket.reward);
        else if (result < 0) _divide(ticket, deal, ticketHash, State.Violated, 0);
        else _enter(deal, State.Settling, ticket.settleTimeout);
    }

    /// Either party gives up on a silent verifier. Whoever paid the fee is owed it back, and the parties must settle.
    function resetVerification(TaskTicket calldata ticket) external nonReentrant {
        (Deal storage deal, bytes32 ticketHash) = _dealIn(State.Verifying, ticket);
        _callerSide(ticket);
        _requireTimedOut(deal);
        _credit(deal, _account(ticket, deal.requester), ticket.verifierFee);
        _enter(deal, State.Settling, ticket.settleTimeout);
        emit VerificationReset(ticket.tid, ticket.verifier, ticketHash);
    }

    /// The party that was kept waiting wins the reward: the hirer if no work was claimed, the worker if the
    /// claim went unanswered.
    function triggerTimeout(TaskTicket calldata ticket) external nonReentrant {
        bytes32 ticketHash = TaskTickets.hash(ticket);
        Deal storage deal = _deals[ticketHash];
        bool claimed = deal.state == State.WaitingConfirm;
        if (!claimed && deal.state != State.WaitingClaim) revert WrongState(deal.state);
        _requireCaller(claimed ? ticket.worker : ticket.hirer);
        _requireTimedOut(deal);
        if (claimed) _divide(ticket, deal, ticketHash, State.Completed, ticket.reward);
        else _divide(ticket, deal, ticketHash, State.Violated, 0);
    }

    /// Either party offers a split of the reward, replacing any earlier proposal. The deadline does not move.
    function proposeSettlement(TaskTicket calldata ticket, uint256 toWorker) external nonReentrant {
        (Deal storage deal, bytes32 ticketHash) = _dealIn(State.Settling, ticket);
        Side side = _callerSide(ticket);
        _requireInTime(deal);
        if (toWorker > ticket.reward) revert InvalidAmounts();
        deal.proposer = side;
        deal.proposedToWorker = toWorker;
        emit SettlementProposed(ticket.tid, msg.sender, ticketHash, toWorker);
    }

    /// The other party takes the proposal. It restates the split, so a last-moment change cannot catch it out.
    function confirmSettlement(TaskTicket calldata ticket, uint256 toWorker) external nonReentrant {
        (Deal storage deal, bytes32 ticketHash) = _dealIn(State.Settling, ticket);
        Side other = _callerSide(ticket) == Side.Hirer ? Side.Worker : Side.Hirer;
        _requireInTime(deal);
        if (deal.proposer != other || deal.proposedToWorker != toWorker) revert NoSuchProposal();
        _divide(ticket, deal, ticketHash, State.Completed, toWorker);
    }

    /// Anyone forfeits an unsettled reward to the treasury. A refund or an even split would reward stalling.
    function triggerSettlementTimeout(TaskTicket calldata ticket) external nonReentrant {
        (Deal storage deal, bytes32 ticketHash) = _dealIn(State.Settling, ticket);
        _requireTimedOut(deal);
        _credit(deal, TREASURY, ticket.reward);
        _end(ticket, deal, ticketHash, State.Forfeited, 0);
    }

    /// Pays `account` all that this deal owes it now. Anyone may call, in any state.
    function withdraw(TaskTicket calldata ticket, address account) external nonReentrant {
        bytes32 ticketHash = TaskTickets.hash(ticket);
        Deal storage deal = _deals[ticketHash];
        uint256 amount = deal.owed[account];
        if (amount == 0) revert NothingOwed(account);
        deal.owed[account] = 0;
        emit Withdrawn(ticket.tid, account, ticketHash, amount);
        SafeERC20.safeTransfer(IERC20(ticket.token), account, amount);
    }

    /// All that a keeper needs. Every field is zero for a ticket that was never created here.
    function status(TaskTicket calldata ticket) external view returns (Status memory result) {
        bytes32 ticketHash = TaskTickets.hash(ticket);
        Deal storage deal = _deals[ticketHash];
        if (deal.state == State.None) return result;
        result.state = deal.state;
        result.deadline = deal.deadline;
        bytes32 word = _quoteWords[ticket.verifier][deal.quoteNonce];
        if (word != ticketHash) result.deliverableHash = word;
        result.requester = _account(ticket, deal.requester);
        result.proposer = _account(ticket, deal.proposer);
        result.proposedToWorker = deal.proposedToWorker;
        result.hirerOwed = deal.owed[ticket.hirer];
        result.workerOwed = deal.owed[ticket.worker];
        result.verifierOwed = deal.owed[ticket.verifier];
        result.treasuryOwed = deal.owed[TREASURY];
    }

    /// @inheritdoc IDeal
    function phase(bytes32 ticketHash) external view returns (Phase) {
        return _phaseOf(_deals[ticketHash].state);
    }

    /// Whether a deal here has used this nonce of the verifier's.
    function quoteUsed(address verifier, uint64 nonce) external view returns (bool) {
        return _quoteWords[verifier][nonce] != 0;
    }

    /// What the verifier signs to quote for this ticket on this chain and contract.
    function quoteDigest(TaskTicket calldata ticket, uint64 deadline, uint64 nonce) public view returns (bytes32) {
        return Consent.digest(NAME_HASH, TaskTickets.hashQuote(ticket, deadline, nonce));
    }

    /// The ticket's EIP-712 struct hash, as every event carries it.
    function hashTicket(TaskTicket calldata ticket) external pure returns (bytes32) {
        return TaskTickets.hash(ticket);
    }

    /// @inheritdoc IDeal
    function instruction() external pure returns (string memory) {
        return "Escrow for a hired task. Pass the ticket to every call; status(ticket) gives the state and its "
            "deadline. Act through the deadline; time-outs apply after it.\n"
            "Start: the hirer approves the reward plus PROTOCOL_FEE and sends createDeal with a verifier's quote.\n"
            "WaitingAccept: the worker sends accept. Time-out: the hirer sends cancelDeal for a refund.\n"
            "WaitingClaim: the worker sends claimDone. Time-out: the hirer sends triggerTimeout and regains the reward.\n"
            "WaitingConfirm: the hirer sends confirmAndPay, or either party pays the verifier's fee with "
            "requestVerification. Time-out: the worker sends triggerTimeout and wins the reward.\n"
            "Verifying: the verifier sends reportResult: above 0 for the worker, below 0 for the hirer, 0 for "
            "Settling. Time-out: either party sends resetVerification, which leads to Settling.\n"
            "Settling: one party sends proposeSettlement and the other confirmSettlement. Time-out: anyone sends "
            "triggerSettlementTimeout and the reward goes to TREASURY.\n"
            "Only confirmAndPay pays at once. Collect everything else with withdraw.";
    }

    /// One slot, whose spec each ticket names.
    function requiredSpecs() external pure returns (address[] memory) {
        return new address[](1);
    }

    function _create(TaskTicket calldata ticket, uint64 quoteDeadline, uint64 quoteNonce, bytes calldata quoteSig)
        private
    {
        (Deal storage deal, bytes32 ticketHash) = _dealIn(State.None, ticket);
        _requireCaller(ticket.hirer);
        _requireValid(ticket);
        if (block.timestamp > quoteDeadline) revert QuoteExpired(quoteDeadline);
        mapping(uint64 => bytes32) storage quoteWords = _quoteWords[ticket.verifier];
        if (quoteWords[quoteNonce] != 0) revert QuoteUsed(quoteNonce);
        Consent.requireSigned(ticket.verifier, quoteDigest(ticket, quoteDeadline, quoteNonce), quoteSig);

        quoteWords[quoteNonce] = ticketHash;
        deal.quoteNonce = quoteNonce;
        _enter(deal, State.WaitingAccept, ticket.acceptTimeout);
        emit DealCreated(ticket.tid, msg.sender, ticket.worker, ticketHash, ticket.token, ticket.reward);
    }

    function _request(TaskTicket calldata ticket) private {
        (Deal storage deal, bytes32 ticketHash) = _dealIn(State.WaitingConfirm, ticket);
        Side side = _callerSide(ticket);
        _requireInTime(deal);
        deal.requester = side;
        _enter(deal, State.Verifying, ticket.verifyTimeout);
        emit VerificationRequested(
            ticket.tid,
            ticket.verifier,
            msg.sender,
            ticketHash,
            _quoteWords[ticket.verifier][deal.quoteNonce],
            deal.deadline,
            abi.encode(ticket)
        );
    }

    function _enter(Deal storage deal, State state, uint32 timeout) private {
        unchecked {
            // Unix seconds are nowhere near 64 bits.
            // forge-lint: disable-next-line(unsafe-typecast)
            (deal.state, deal.deadline) = (state, uint64(block.timestamp) + timeout);
        }
    }

    /// Ends the deal with the reward shared between the parties.
    function _divide(TaskTicket calldata ticket, Deal storage deal, bytes32 ticketHash, State state, uint256 toWorker)
        private
    {
        _credit(deal, ticket.worker, toWorker);
        _credit(deal, ticket.hirer, ticket.reward - toWorker);
        _end(ticket, deal, ticketHash, state, toWorker);
    }

    function _end(TaskTicket calldata ticket, Deal storage deal, bytes32 ticketHash, State state, uint256 earned)
        private
    {
        deal.state = state;
        deal.deadline = 0;
        address violator = state == State.Violated ? ticket.worker : address(0);
        emit DealEnded(ticket.tid, ticketHash, _phaseOf(state), violator, earned);
    }

    function _credit(Deal storage deal, address account, uint256 amount) private {
        if (amount > 0) deal.owed[account] += amount;
    }

    /// Anyone can lift a permit from the mempool and spend it first. The allowance is then already there,
    /// and if it is not, the transfer fails.
    function _tryPermit(TaskTicket calldata ticket, Permit calldata permit) private {
        IERC20Permit token = IERC20Permit(ticket.token);
        try token.permit(msg.sender, address(this), permit.value, permit.deadline, permit.v, permit.r, permit.s) {}
            catch {}
    }

    /// The caller's balance is checked as well as ours. A token that charges the sender on top of the amount
    /// would charge this contract at each payment, out of other deals' escrow.
    function _collect(TaskTicket calldata ticket, uint256 amount) private {
        // A verifier may work for nothing, and some tokens refuse to move nothing.
        if (amount == 0) return;
        IERC20 token = IERC20(ticket.token);
        uint256 held = token.balanceOf(msg.sender);
        ExactTransfer.deliver(token, msg.sender, address(this), amount);
        if (token.balanceOf(msg.sender) + amount != held) revert InexactTransfer(address(token));
    }

    function _dealIn(State required, TaskTicket calldata ticket)
        private
        view
        returns (Deal storage deal, bytes32 ticketHash)
    {
        ticketHash = TaskTickets.hash(ticket);
        deal = _deals[ticketHash];
        if (deal.state != required) revert WrongState(deal.state);
    }

    function _requireCaller(address required) private view {
        if (msg.sender != required) revert WrongCaller(msg.sender);
    }

    /// Refuses a caller that is neither party.
    function _callerSide(TaskTicket calldata ticket) private view returns (Side) {
        if (msg.sender == ticket.hirer) return Side.Hirer;
        _requireCaller(ticket.worker);
        return Side.Worker;
    }

    function _requireInTime(Deal storage deal) private view {
        if (block.timestamp > deal.deadline) revert TooLate(deal.deadline);
    }

    function _requireTimedOut(Deal storage deal) private view {
        if (block.timestamp <= deal.deadline) revert TooEarly(deal.deadline + 1);
    }

    function _requireValid(TaskTicket calldata ticket) private pure {
        (address hirer, address worker, address verifier) = (ticket.hirer, ticket.worker, ticket.verifier);
        if (worker == address(0) || verifier == address(0)) revert InvalidParties();
        if (hirer == worker || verifier == hirer || verifier == worker) revert InvalidParties();
        if (ticket.reward == 0) revert InvalidAmounts();
        bool inRange = _inRange(ticket.acceptTimeout, WORK_MIN_SECONDS)
            && _inRange(ticket.claimTimeout, WORK_MIN_SECONDS) && _inRange(ticket.confirmTimeout, REVIEW_MIN_SECONDS)
            && _inRange(ticket.verifyTimeout, REVIEW_MIN_SECONDS) && _inRange(ticket.settleTimeout, REVIEW_MIN_SECONDS);
        if (!inRange) revert InvalidTimes();
    }

    function _inRange(uint256 timeout, uint256 minimum) private pure returns (bool) {
        return minimum <= timeout && timeout <= TIMEOUT_MAX_SECONDS;
    }

    function _account(TaskTicket calldata ticket, Side side) private pure returns (address) {
        if (side == Side.Neither) return address(0);
        return side == Side.Hirer ? ticket.hirer : ticket.worker;
    }

    function _phaseOf(State state) private pure returns (Phase) {
        if (state == State.Completed) return Phase.Success;
        if (state == State.Violated || state == State.Forfeited) return Phase.Failed;
        if (state == State.Cancelled) return Phase.Cancelled;
        if (state == State.WaitingAccept) return Phase.Pending;
        return state == State.None ? Phase.None : Phase.Active;
    }
}
