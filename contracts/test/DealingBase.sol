// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {PracticeOracle} from "../practice/PracticeOracle.sol";
import {PracticeToken} from "../practice/PracticeToken.sol";
import {CollarDeal} from "../src/CollarDeal.sol";
import {CollarDealV2} from "../src/CollarDealV2.sol";
import {ICollar} from "../src/ICollar.sol";
import {SwapDeal} from "../src/SwapDeal.sol";
import {CollarTicket, SwapTicket} from "../src/Tickets.sol";
import {Base} from "./Base.sol";

/// Two funded dealers and the specification's gold collar: 5 at 3345, between 3200 and 3500.
abstract contract DealingBase is Base {
    bytes32 internal constant GOLD_FEED = 0x765d2ba906dbc32ca17cc11f5310a89e9ee1f6420508c63861f2f8ba4ee34bb2;
    uint256 internal constant BUYER_KEY = 0xB0B;
    uint256 internal constant SELLER_KEY = 0x5A11;
    uint64 internal constant FUND_BY = START + 5 minutes;
    uint64 internal constant EXPIRY = 1_767_139_200;

    address internal buyer = VM.addr(BUYER_KEY);
    address internal seller = VM.addr(SELLER_KEY);
    PracticeToken internal usd;
    PracticeToken internal gold;
    PracticeOracle internal oracle;
    CollarDealV2 internal pool;
    SwapDeal internal swaps;

    function setUp() public virtual override {
        super.setUp();
        pool = CollarDealV2(_deploy(type(CollarDealV2).creationCode));
        swaps = SwapDeal(_deploy(type(SwapDeal).creationCode));
        oracle = new PracticeOracle();
        usd = _endow(new PracticeToken("Dollar", "USD", 6));
        gold = _endow(new PracticeToken("Gold", "XAU", 6));
    }

    function _endow(PracticeToken token) internal returns (PracticeToken) {
        address[3] memory dealers = [buyer, seller, stranger];
        for (uint256 i = 0; i < dealers.length; i++) {
            token.mint(dealers[i], WEALTH);
            _approve(address(token), dealers[i], address(pool), type(uint256).max);
            _approve(address(token), dealers[i], address(swaps), type(uint256).max);
        }
        return token;
    }

    function _deploySingle(CollarTicket memory ticket) internal returns (ICollar) {
        return ICollar(_deploy(bytes.concat(type(CollarDeal).creationCode, abi.encode(ticket))));
    }

    function _collar() internal view returns (CollarTicket memory) {
        return CollarTicket({
            tid: keccak256("tid"),
            transcriptHash: keccak256("transcript"),
            buyer: buyer,
            seller: seller,
            token: address(usd),
            tokenDecimals: 6,
            oracle: address(oracle),
            feedId: GOLD_FEED,
            qty: 5e18,
            price: 3345e18,
            strikeLow: 3200e18,
            strikeHigh: 3500e18,
            expiry: EXPIRY,
            fundBy: FUND_BY
        });
    }

    function _swap() internal view returns (SwapTicket memory) {
        return SwapTicket({
            tid: keccak256("tid"),
            transcriptHash: keccak256("transcript"),
            buyer: buyer,
            seller: seller,
            baseToken: address(gold),
            baseAmount: 5e6,
            quoteToken: address(usd),
            quoteAmount: 16_725e6,
            fundBy: FUND_BY
        });
    }

    function _bothSign(bytes32 digest) internal pure returns (bytes memory sigBuyer, bytes memory sigSeller) {
        return (_sign(BUYER_KEY, digest), _sign(SELLER_KEY, digest));
    }

    function _openAndFund(CollarTicket memory ticket) internal {
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(pool.ticketDigest(ticket));
        pool.openAndFund(ticket, sigBuyer, sigSeller);
    }

    function _fund(ICollar collar, CollarTicket memory ticket, address party) internal {
        VM.prank(party);
        collar.fund(ticket);
    }

    /// A gold price in whole dollars, at exponent -3.
    function _tick(int64 dollars, uint64 time, uint64 previous) internal pure returns (bytes[] memory update) {
        update = new bytes[](1);
        update[0] = abi.encode(GOLD_FEED, dollars * 1000, int32(-3), time, previous);
    }

    function _settleAt(ICollar collar, CollarTicket memory ticket, int64 dollars) internal {
        VM.warp(ticket.expiry);
        collar.settle{value: 1}(ticket, _tick(dollars, ticket.expiry, ticket.expiry - 1));
    }

    function _assertState(ICollar collar, CollarTicket memory ticket, ICollar.State state) internal view {
        VM.assertEq(uint256(collar.status(ticket).state), uint256(state));
    }

    function _assertOwed(ICollar collar, CollarTicket memory ticket, uint256 toBuyer, uint256 toSeller) internal view {
        ICollar.Status memory status = collar.status(ticket);
        VM.assertEq(status.buyerOwed, toBuyer);
        VM.assertEq(status.sellerOwed, toSeller);
    }

    function _expectWrongState(ICollar.State actual) internal {
        VM.expectRevert(abi.encodeWithSelector(ICollar.WrongState.selector, actual));
    }
}
