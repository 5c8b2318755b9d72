// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {IVerifierSpec} from "./IVerifierSpec.sol";

/// A delivered file is checked by an acceptance command that the parties agreed beforehand.
contract CommandSpec is IVerifierSpec {
    /// @inheritdoc IVerifierSpec
    function name() external pure returns (string memory) {
        return "ODW CommandSpec";
    }

    /// @inheritdoc IVerifierSpec
    function purpose() external pure returns (string memory) {
        return "Checks a delivered file with an agreed acceptance command. The file is the one whose keccak-256 the "
            "worker recorded. The result is 1 if the command accepts the file, -1 if it rejects the file, and 0 if "
            "the verifier cannot obtain the file or run the command to its end.";
    }

    /// @inheritdoc IVerifierSpec
    function parameters() external pure returns (string memory) {
        return "string command";
    }

    /// The `paramsHash` of a ticket and a quote for this command.
    function hashParams(string calldata command) external pure returns (bytes32) {
        return keccak256(abi.encode(command));
    }
}
