// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

/// Buyer and seller are the same address, or one of them is zero. Likewise any of a task's hirer, worker and verifier.
error InvalidParties();
/// A size is zero, the strikes do not straddle the price, or `tokenDecimals` is above 36. In a task, the
/// reward is zero or a split exceeds it.
error InvalidAmounts();
/// `fundBy` is not before `expiry`, or `expiry` is too large to be in seconds. In a task, a time-out is out of range.
error InvalidTimes();
/// A swap names one token on both legs.
error SameToken();
/// The token reports other decimals than the ticket's.
error WrongDecimals(uint8 actual);
/// The ticket's `fundBy` has passed.
error FundingClosed(uint64 fundBy);
/// These two parties have already used this `tid` here, for the ticket with this hash.
error TidUsed(bytes32 ticketHash);
/// `signer` did not sign this message for this chain and contract.
error BadSignature(address signer);
/// A transfer moved another amount than was asked, as a fee-on-transfer token does.
error InexactTransfer(address token);
