// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {PracticeDeployer} from "../practice/PracticeDeployer.sol";
import {PracticeOracle} from "../practice/PracticeOracle.sol";
import {PracticeToken} from "../practice/PracticeToken.sol";
import {CollarDeal} from "../src/CollarDeal.sol";
import {CollarDealV2} from "../src/CollarDealV2.sol";
import {ICollar} from "../src/ICollar.sol";
import {SwapDeal} from "../src/SwapDeal.sol";
import {CollarTicket, SwapTicket} from "../src/Tickets.sol";
import {Vm} from "./Vm.sol";

/// Two funded dealers and the specification's gold collar: 5 at 3345, between 3200 and 3500.
abstract contract Base {
    Vm internal constant VM = Vm(0x7109709ECfa91a80626fF3989D68f67F5b1DD12D);
    address internal constant DEPLOYER = 0x4e59b44847b379578588920cA78FbF26c0B4956C;
    bytes32 internal constant GOLD_FEED = 0x765d2ba906dbc32ca17cc11f5310a89e9ee1f6420508c63861f2f8ba4ee34bb2;
    uint256 internal constant BUYER_KEY = 0xB0B;
    uint256 internal constant SELLER_KEY = 0x5A11;
    uint256 internal constant STRANGER_KEY = 0xBAD;
    uint64 internal constant START = 1_760_000_000;
    uint64 internal constant FUND_BY = START + 5 minutes;
    uint64 internal constant EXPIRY = 1_767_139_200;
    uint256 internal constant WEALTH = 1_000_000e6;

    address internal buyer = VM.addr(BUYER_KEY);
    address internal seller = VM.addr(SELLER_KEY);
    address internal stranger = VM.addr(STRANGER_KEY);
    PracticeToken internal usd;
    PracticeToken internal gold;
    PracticeOracle internal oracle;
    CollarDealV2 internal pool;
    SwapDeal internal swaps;

    function setUp() public virtual {
        VM.warp(START);
        VM.etch(DEPLOYER, type(PracticeDeployer).runtimeCode);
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

    function _sign(uint256 key, bytes32 digest) internal pure returns (bytes memory) {
        (uint8 v, bytes32 r, bytes32 s) = VM.sign(key, digest);
        return abi.encodePacked(r, s, v);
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
