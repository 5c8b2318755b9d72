// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

/// An invariant test that is its own handler: forge calls its steps in any order, and nothing else.
abstract contract Stepped {
    struct FuzzSelector {
        address addr;
        bytes4[] selectors;
    }

    function targetContracts() external view returns (address[] memory targets) {
        targets = new address[](1);
        targets[0] = address(this);
    }

    function targetSelectors() external view returns (FuzzSelector[] memory targets) {
        targets = new FuzzSelector[](1);
        targets[0] = FuzzSelector({addr: address(this), selectors: _steps()});
    }

    function _steps() internal pure virtual returns (bytes4[] memory);
}
