// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

/// The terms of a collar. `qty` and the three prices have 18 decimals; times are Unix seconds.
struct CollarTicket {
    bytes32 tid;
    bytes32 transcriptHash;
    address buyer;
    address seller;
    address token;
    uint8 tokenDecimals;
    address oracle;
    bytes32 feedId;
    uint128 qty;
    uint128 price;
    uint128 strikeLow;
    uint128 strikeHigh;
    uint64 expiry;
    uint64 fundBy;
}

/// The terms of a swap: the seller delivers base and the buyer pays quote, each in the token's smallest unit.
struct SwapTicket {
    bytes32 tid;
    bytes32 transcriptHash;
    address buyer;
    address seller;
    address baseToken;
    uint256 baseAmount;
    address quoteToken;
    uint256 quoteAmount;
    uint64 fundBy;
}

/// The EIP-712 struct hashes of everything that a wallet signs.
library Tickets {
    bytes32 private constant COLLAR_TYPEHASH = keccak256(
        "CollarTicket(bytes32 tid,bytes32 transcriptHash,address buyer,address seller,address token,"
        "uint8 tokenDecimals,address oracle,bytes32 feedId,uint128 qty,uint128 price,uint128 strikeLow,"
        "uint128 strikeHigh,uint64 expiry,uint64 fundBy)"
    );
    bytes32 private constant SWAP_TYPEHASH = keccak256(
        "SwapTicket(bytes32 tid,bytes32 transcriptHash,address buyer,address seller,address baseToken,"
        "uint256 baseAmount,address quoteToken,uint256 quoteAmount,uint64 fundBy)"
    );
    bytes32 private constant AGREED_PRICE_TYPEHASH = keccak256("AgreedPrice(bytes32 ticketHash,uint128 price)");

    function hash(CollarTicket memory ticket) internal pure returns (bytes32) {
        return keccak256(abi.encode(COLLAR_TYPEHASH, ticket));
    }

    /// `keccak256(abi.encode(SWAP_TYPEHASH, ticket))`. A ticket in memory already is its nine encoded words, and
    /// copying them whole keeps a swap within its gas target.
    function hash(SwapTicket memory ticket) internal pure returns (bytes32 result) {
        bytes32 typeHash = SWAP_TYPEHASH;
        assembly ("memory-safe") {
            let scratch := mload(0x40)
            mstore(scratch, typeHash)
            mcopy(add(scratch, 32), ticket, mul(9, 32))
            result := keccak256(scratch, mul(10, 32))
        }
    }

    function hashAgreedPrice(bytes32 ticketHash, uint128 price) internal pure returns (bytes32) {
        return keccak256(abi.encode(AGREED_PRICE_TYPEHASH, ticketHash, price));
    }

    /// A `tid` is public. Keyed by it alone, a stranger could use it up first with two wallets of their own.
    function dealKey(bytes32 tid, address buyer, address seller) internal pure returns (bytes32) {
        return keccak256(abi.encode(tid, buyer, seller));
    }
}
