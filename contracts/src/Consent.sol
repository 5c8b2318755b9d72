// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {ECDSA} from "@openzeppelin/contracts/utils/cryptography/ECDSA.sol";
import {MessageHashUtils} from "@openzeppelin/contracts/utils/cryptography/MessageHashUtils.sol";
import {SignatureChecker} from "@openzeppelin/contracts/utils/cryptography/SignatureChecker.sol";
import {BadSignature} from "./Errors.sol";

/// EIP-712 digests and wallet signatures.
library Consent {
    bytes32 private constant DOMAIN_TYPEHASH =
        keccak256("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)");
    bytes32 private constant VERSION_HASH = keccak256("1");

    /// The domain is computed on each call. An immutable would give every deployment its own code hash,
    /// and a stored one would outlive a fork.
    function digest(bytes32 nameHash, bytes32 structHash) internal view returns (bytes32) {
        bytes32 domain = keccak256(abi.encode(DOMAIN_TYPEHASH, nameHash, VERSION_HASH, block.chainid, address(this)));
        return MessageHashUtils.toTypedDataHash(domain, structHash);
    }

    /// The key is tried before EIP-1271, whether or not `signer` has code: an EIP-7702 account's key keeps
    /// full authority over it, and its delegate need not implement EIP-1271.
    function requireSigned(address signer, bytes32 signed, bytes calldata signature) internal view {
        // The third value only describes the failure.
        // slither-disable-next-line unused-return
        (address recovered, ECDSA.RecoverError failure,) = ECDSA.tryRecoverCalldata(signed, signature);
        if (failure == ECDSA.RecoverError.NoError && recovered == signer) return;
        if (!SignatureChecker.isValidERC1271SignatureNowCalldata(signer, signed, signature)) {
            revert BadSignature(signer);
        }
    }
}
