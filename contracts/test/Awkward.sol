// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {PracticeToken} from "../practice/PracticeToken.sol";

/// A token that misbehaves in whichever ways a test switches on.
contract AwkwardToken is PracticeToken("Awkward", "AWK", 6) {
    mapping(address => bool) private _blocked;
    uint256 private _recipientFee;
    uint256 private _senderFee;
    address private _hookTarget;
    bytes private _hookCall;
    /// What the call made from inside a transfer reverted with.
    bytes public hookRevert;

    error Blocked(address account);

    function setBlocked(address account, bool blocked) external {
        _blocked[account] = blocked;
    }

    function setFees(uint256 fromRecipient, uint256 fromSender) external {
        (_recipientFee, _senderFee) = (fromRecipient, fromSender);
    }

    /// Makes this call once, in the middle of the next transfer.
    function setHook(address target, bytes calldata data) external {
        (_hookTarget, _hookCall) = (target, data);
    }

    function _update(address from, address to, uint256 amount) internal override {
        if (_blocked[from]) revert Blocked(from);
        if (_blocked[to]) revert Blocked(to);
        address target = _hookTarget;
        if (target != address(0)) {
            _hookTarget = address(0);
            (bool ok, bytes memory answer) = target.call(_hookCall);
            if (!ok) hookRevert = answer;
        }
        super._update(from, to, amount);
        if (_recipientFee > 0) super._update(to, address(0), _recipientFee);
        if (_senderFee > 0) super._update(from, address(0), _senderFee);
    }
}

/// Like USDT, returns nothing from a transfer. It has no permit and, like WETH, accepts any unknown call.
contract SilentToken {
    mapping(address => uint256) public balanceOf;
    mapping(address => mapping(address => uint256)) public allowance;

    fallback() external {}

    function decimals() external pure returns (uint8) {
        return 6;
    }

    function mint(address to, uint256 amount) external {
        balanceOf[to] += amount;
    }

    function approve(address spender, uint256 amount) external returns (bool) {
        allowance[msg.sender][spender] = amount;
        return true;
    }

    function transfer(address to, uint256 amount) external {
        balanceOf[msg.sender] -= amount;
        balanceOf[to] += amount;
    }

    function transferFrom(address from, address to, uint256 amount) external {
        allowance[from][msg.sender] -= amount;
        balanceOf[from] -= amount;
        balanceOf[to] += amount;
    }
}

/// Moves nothing in `transferFrom`, and answers as it was told to.
contract IdleToken is PracticeToken("Idle", "IDL", 6) {
    bool private immutable ANSWER;

    constructor(bool answer) {
        ANSWER = answer;
    }

    function transferFrom(address, address, uint256) public view override returns (bool) {
        return ANSWER;
    }
}

/// An oracle that makes a call of its author's choosing while a deal settles, and reverts as that call does.
contract CallingOracle {
    address private _target;
    bytes private _call;

    fallback() external {
        (bool ok, bytes memory answer) = _target.call(_call);
        if (!ok) {
            assembly ("memory-safe") {
                revert(add(answer, 32), mload(answer))
            }
        }
    }

    function setCall(address target, bytes calldata data) external {
        (_target, _call) = (target, data);
    }

    function getUpdateFee(bytes[] calldata) external pure returns (uint256) {
        return 0;
    }
}
