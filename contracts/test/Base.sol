// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {MessageHashUtils} from "@openzeppelin/contracts/utils/cryptography/MessageHashUtils.sol";

import {PracticeDeployer} from "../practice/PracticeDeployer.sol";
import {PracticeToken} from "../practice/PracticeToken.sol";
import {Vm} from "./Vm.sol";

/// What the tests of every template share: a clock, the standard deployer, a stranger, and signing.
abstract contract Base {
    Vm internal constant VM = Vm(0x7109709ECfa91a80626fF3989D68f67F5b1DD12D);
    address internal constant DEPLOYER = 0x4e59b44847b379578588920cA78FbF26c0B4956C;
    uint256 internal constant STRANGER_KEY = 0xBAD;
    uint64 internal constant START = 1_760_000_000;
    uint256 internal constant WEALTH = 1_000_000e6;

    address internal stranger = VM.addr(STRANGER_KEY);

    function setUp() public virtual {
        VM.warp(START);
        VM.etch(DEPLOYER, type(PracticeDeployer).runtimeCode);
    }

    function _approve(address token, address owner, address spender, uint256 amount) internal {
        VM.prank(owner);
        PracticeToken(token).approve(spender, amount);
    }

    function _deploy(bytes memory initCode) internal returns (address) {
        (bool ok, bytes memory created) = DEPLOYER.call(bytes.concat(bytes32(0), initCode));
        VM.assertTrue(ok);
        VM.assertEq(created.length, 20);
        return abi.decode(bytes.concat(bytes12(0), created), (address));
    }

    function _sign(uint256 key, bytes32 digest) internal pure returns (bytes memory) {
        (uint8 v, bytes32 r, bytes32 s) = VM.sign(key, digest);
        return abi.encodePacked(r, s, v);
    }

    /// The first EIP-2612 permit of the account that has this key.
    function _signPermit(PracticeToken token, uint256 key, address spender, uint256 value, uint256 deadline)
        internal
        view
        returns (uint8 v, bytes32 r, bytes32 s)
    {
        bytes32 permit = VM.eip712HashStruct(
            "Permit(address owner,address spender,uint256 value,uint256 nonce,uint256 deadline)",
            abi.encode(VM.addr(key), spender, value, 0, deadline)
        );
        return VM.sign(key, MessageHashUtils.toTypedDataHash(token.DOMAIN_SEPARATOR(), permit));
    }

    /// By forge's own EIP-712 encoder, as a reference for the contracts' digests.
    function _digest(string memory name, address template, bytes32 structHash) internal view returns (bytes32) {
        bytes32 domain = VM.eip712HashStruct(
            "EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)",
            abi.encode(Domain({name: name, version: "1", chainId: block.chainid, verifyingContract: template}))
        );
        return keccak256(abi.encodePacked(hex"1901", domain, structHash));
    }

    function _expect(bytes4 selector, address argument) internal {
        VM.expectRevert(abi.encodeWithSelector(selector, argument));
    }

    function _expect(bytes4 selector, uint256 argument) internal {
        VM.expectRevert(abi.encodeWithSelector(selector, argument));
    }

    /// Maps any number into [low, high], leaving one that is already there alone.
    function _within(uint256 x, uint256 low, uint256 high) internal pure returns (uint256) {
        return low <= x && x <= high ? x : low + x % (high - low + 1);
    }
}

struct Domain {
    string name;
    string version;
    uint256 chainId;
    address verifyingContract;
}
