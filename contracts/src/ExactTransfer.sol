// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {InexactTransfer} from "./Errors.sol";

/// A transfer that is believed only when the recipient's balance shows it.
library ExactTransfer {
    /// The caller must hold `from`'s consent and a reentrancy lock.
    function deliver(IERC20 token, address from, address to, uint256 amount) internal {
        uint256 expected = token.balanceOf(to) + amount;
        // `from` is always the sender of the call, or a party whose signature over the ticket was just checked.
        // slither-disable-next-line arbitrary-send-erc20
        SafeERC20.safeTransferFrom(token, from, to, amount);
        if (token.balanceOf(to) != expected) revert InexactTransfer(address(token));
    }
}
