// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

/// The terms of a task. Amounts are in the token's smallest unit. Each time-out is in seconds, from the moment
/// the deal enters the state that it limits.
struct TaskTicket {
    bytes32 tid;
    bytes32 transcriptHash;
    address hirer;
    address worker;
    address token;
    uint256 reward;
    bytes32 taskHash;
    address verifier;
    address spec;
    bytes32 paramsHash;
    uint256 verifierFee;
    uint32 acceptTimeout;
    uint32 claimTimeout;
    uint32 confirmTimeout;
    uint32 verifyTimeout;
    uint32 settleTimeout;
}

/// The EIP-712 struct hashes of a task's ticket and of its verifier's quote.
library TaskTickets {
    bytes32 private constant TASK_TYPEHASH = keccak256(
        "TaskTicket(bytes32 tid,bytes32 transcriptHash,address hirer,address worker,address token,uint256 reward,"
        "bytes32 taskHash,address verifier,address spec,bytes32 paramsHash,uint256 verifierFee,uint32 acceptTimeout,"
        "uint32 claimTimeout,uint32 confirmTimeout,uint32 verifyTimeout,uint32 settleTimeout)"
    );
    bytes32 private constant QUOTE_TYPEHASH = keccak256(
        "VerifierQuote(address verifier,address hirer,address worker,address spec,bytes32 paramsHash,address token,"
        "uint256 fee,uint64 deadline,uint64 nonce)"
    );

    /// `keccak256(abi.encode(TASK_TYPEHASH, ticket))`, without checking each word's padding on every call.
    /// Creating a deal reads every narrow field, which does check it, so no other encoding ever names a deal.
    function hash(TaskTicket calldata ticket) internal pure returns (bytes32 result) {
        bytes32 typeHash = TASK_TYPEHASH;
        assembly ("memory-safe") {
            let scratch := mload(0x40)
            mstore(scratch, typeHash)
            calldatacopy(add(scratch, 32), ticket, mul(16, 32))
            result := keccak256(scratch, mul(17, 32))
        }
    }

    /// A quote leaves out the `tid`, the reward and the time-outs, so that it can be had before they are agreed.
    function hashQuote(TaskTicket calldata ticket, uint64 deadline, uint64 nonce) internal pure returns (bytes32) {
        return keccak256(
            abi.encode(
                QUOTE_TYPEHASH,
                ticket.verifier,
                ticket.hirer,
                ticket.worker,
                ticket.spec,
                ticket.paramsHash,
                ticket.token,
                ticket.verifierFee,
                deadline,
                nonce
            )
        );
    }
}
