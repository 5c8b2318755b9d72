// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

/// What a deal contract offers so that a market can list it and follow its deals.
///
/// A deal is known by `ticketHash`, which is unique within its contract. `tid` ties it to a conversation on the
/// wire, and may be zero or repeat. Party A pays and party B performs.
interface IDeal {
    enum Phase {
        None,
        Pending,
        Active,
        Success,
        Failed,
        Cancelled
    }

    /// A has put up `amount` for B, and the deal is pending. B has not consented yet.
    event DealCreated(
        bytes32 indexed tid,
        address indexed partyA,
        address indexed partyB,
        bytes32 ticketHash,
        address token,
        uint256 amount
    );
    /// B has consented, and the deal is active.
    event DealAccepted(bytes32 indexed tid, bytes32 ticketHash);
    /// Once per deal. `violator` is the party in breach, or zero. `earned` is B's part of the amount.
    event DealEnded(bytes32 indexed tid, bytes32 ticketHash, Phase phase, address violator, uint256 earned);
    /// `ticket` is the ABI-encoded ticket, which the verifier needs in order to answer through `deadline`.
    event VerificationRequested(
        bytes32 indexed tid,
        address indexed verifier,
        address indexed requester,
        bytes32 ticketHash,
        bytes32 deliverableHash,
        uint64 deadline,
        bytes ticket
    );
    /// Above zero is a pass, below zero a failure, and zero is inconclusive.
    event ResultReported(bytes32 indexed tid, address indexed verifier, bytes32 ticketHash, int8 result, string reason);
    /// The verifier let its deadline pass.
    event VerificationReset(bytes32 indexed tid, address indexed verifier, bytes32 ticketHash);

    /// `None` for a deal that was never created here.
    function phase(bytes32 ticketHash) external view returns (Phase);

    /// How to use the contract, in plain text.
    function instruction() external view returns (string memory);

    /// The `IVerifierSpec` of each verification slot. Zero means that the parties choose one for each deal.
    function requiredSpecs() external view returns (address[] memory);
}
