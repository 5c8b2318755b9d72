// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

/// Answers as the standard CREATE2 deployer at 0x4e59b44847b379578588920cA78FbF26c0B4956C does: the calldata is a
/// 32-byte salt and then init code, the answer is the 20-byte address, and a failure reverts with no data.
// Any value sent goes on to the new contract.
// slither-disable-next-line locked-ether
contract PracticeDeployer {
    fallback(bytes calldata input) external payable returns (bytes memory) {
        bytes32 salt = bytes32(input[:32]);
        bytes memory initCode = input[32:];
        address created;
        assembly ("memory-safe") {
            created := create2(callvalue(), add(initCode, 32), mload(initCode), salt)
            if iszero(created) { revert(0, 0) }
        }
        return abi.encodePacked(created);
    }
}
