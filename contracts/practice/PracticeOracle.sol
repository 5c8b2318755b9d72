// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {PythErrors} from "@pythnetwork/pyth-sdk-solidity/PythErrors.sol";
import {PythStructs} from "@pythnetwork/pyth-sdk-solidity/PythStructs.sol";

/// Stands in for Pyth, including the uniqueness rule that Pyth's own `MockPyth` skips.
/// Updates are unsigned, so anyone can name any price: never use it with real money.
// Its fees are play money, and stay here.
// slither-disable-next-line locked-ether
contract PracticeOracle {
    /// An update is the ABI encoding of these five fields.
    struct Tick {
        bytes32 id;
        int64 price;
        int32 expo;
        uint64 publishTime;
        uint64 prevPublishTime;
    }

    /// For each id, returns the update with `prevPublishTime < minPublishTime <= publishTime <= maxPublishTime`.
    function parsePriceFeedUpdatesUnique(
        bytes[] calldata updateData,
        bytes32[] calldata priceIds,
        uint64 minPublishTime,
        uint64 maxPublishTime
    ) external payable returns (PythStructs.PriceFeed[] memory feeds) {
        if (msg.value < getUpdateFee(updateData)) revert PythErrors.InsufficientFee();
        feeds = new PythStructs.PriceFeed[](priceIds.length);
        for (uint256 i = 0; i < priceIds.length; i++) {
            Tick memory tick = _firstTick(updateData, priceIds[i], minPublishTime, maxPublishTime);
            PythStructs.Price memory price =
                PythStructs.Price({price: tick.price, conf: 0, expo: tick.expo, publishTime: tick.publishTime});
            feeds[i] = PythStructs.PriceFeed({id: tick.id, price: price, emaPrice: price});
        }
    }

    /// One wei for each update.
    function getUpdateFee(bytes[] calldata updateData) public pure returns (uint256) {
        return updateData.length;
    }

    function _firstTick(bytes[] calldata updateData, bytes32 id, uint64 from, uint64 through)
        private
        pure
        returns (Tick memory)
    {
        for (uint256 i = 0; i < updateData.length; i++) {
            Tick memory tick = abi.decode(updateData[i], (Tick));
            bool isFirst = tick.prevPublishTime < from && from <= tick.publishTime;
            if (tick.id == id && isFirst && tick.publishTime <= through) return tick;
        }
        revert PythErrors.PriceFeedNotFoundWithinRange();
    }
}
