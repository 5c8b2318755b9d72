// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

/// Describes one kind of verification. Its address is the name under which verifiers offer it.
interface IVerifierSpec {
    function name() external view returns (string memory);

    /// What is checked, and what each result means.
    function purpose() external view returns (string memory);

    /// The parameters as a Solidity parameter list. A deal commits to the keccak-256 of their ABI encoding.
    function parameters() external view returns (string memory);
}
