// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

import {PracticeWallet} from "../practice/PracticeWallet.sol";
import {CollarDealV2} from "../src/CollarDealV2.sol";
import {BadSignature} from "../src/Errors.sol";
import {ICollar} from "../src/ICollar.sol";
import {SwapDeal} from "../src/SwapDeal.sol";
import {CollarTicket, SwapTicket} from "../src/Tickets.sol";
import {DealingBase} from "./DealingBase.sol";

contract SignaturesTest is DealingBase {
    string private constant COLLAR_TYPE = "CollarTicket(bytes32 tid,bytes32 transcriptHash,address buyer,"
        "address seller,address token,uint8 tokenDecimals,address oracle,bytes32 feedId,uint128 qty,uint128 price,"
        "uint128 strikeLow,uint128 strikeHigh,uint64 expiry,uint64 fundBy)";
    string private constant SWAP_TYPE = "SwapTicket(bytes32 tid,bytes32 transcriptHash,address buyer,address seller,"
        "address baseToken,uint256 baseAmount,address quoteToken,uint256 quoteAmount,uint64 fundBy)";

    /// The reference is forge's own EIP-712 encoder.
    function testFuzz_digests_are_eip712(CollarTicket memory collar, SwapTicket memory swap, uint128 price)
        public
        view
    {
        bytes32 collarHash = VM.eip712HashStruct(COLLAR_TYPE, abi.encode(collar));
        VM.assertEq(pool.hashTicket(collar), collarHash);
        VM.assertEq(pool.ticketDigest(collar), _digest("ODW CollarDealV2", address(pool), collarHash));

        bytes32 priceHash =
            VM.eip712HashStruct("AgreedPrice(bytes32 ticketHash,uint128 price)", abi.encode(collarHash, price));
        VM.assertEq(pool.agreedPriceDigest(collar, price), _digest("ODW CollarDealV2", address(pool), priceHash));

        bytes32 swapHash = VM.eip712HashStruct(SWAP_TYPE, abi.encode(swap));
        VM.assertEq(swaps.hashTicket(swap), swapHash);
        VM.assertEq(swaps.ticketDigest(swap), _digest("ODW SwapDeal", address(swaps), swapHash));
    }

    function test_no_bit_of_a_collar_ticket_can_change_before_opening() public {
        CollarTicket memory ticket = _collar();
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(pool.ticketDigest(ticket));
        _assertEveryBitMatters(
            address(pool), abi.encodeCall(pool.open, (ticket, sigBuyer, sigSeller)), 14, BadSignature.selector
        );
        _assertEveryBitMatters(
            address(pool), abi.encodeCall(pool.openAndFund, (ticket, sigBuyer, sigSeller)), 14, BadSignature.selector
        );
    }

    function test_no_bit_of_a_collar_ticket_can_change_after_opening() public {
        CollarTicket memory ticket = _collar();
        _openAndFund(ticket);
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(pool.agreedPriceDigest(ticket, 3400e18));
        bytes4 unknown = ICollar.WrongState.selector;
        _assertEveryBitMatters(
            address(pool), abi.encodeCall(pool.settleAgreed, (ticket, 3400e18, sigBuyer, sigSeller)), 14, unknown
        );
        _assertEveryBitMatters(address(pool), abi.encodeCall(pool.claim, (ticket, buyer)), 14, unknown);
    }

    function test_no_bit_of_a_swap_ticket_can_change() public {
        SwapTicket memory ticket = _swap();
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(swaps.ticketDigest(ticket));
        _assertEveryBitMatters(
            address(swaps), abi.encodeCall(swaps.swap, (ticket, sigBuyer, sigSeller)), 9, BadSignature.selector
        );
    }

    function test_each_party_must_sign_for_itself() public {
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(pool.ticketDigest(_collar()));
        _expect(BadSignature.selector, buyer);
        pool.open(_collar(), "", sigSeller);
        _expect(BadSignature.selector, seller);
        pool.openAndFund(_collar(), sigBuyer, sigBuyer);

        (sigBuyer, sigSeller) = _bothSign(swaps.ticketDigest(_swap()));
        _expect(BadSignature.selector, buyer);
        swaps.swap(_swap(), sigSeller, sigSeller);
        _expect(BadSignature.selector, seller);
        swaps.swap(_swap(), sigBuyer, sigBuyer);
    }

    /// A failed recovery yields the zero address, and the identity precompile echoes the EIP-1271 magic value.
    function test_nobody_signs_for_the_zero_address_or_a_precompile() public {
        SwapTicket memory ticket = _swap();
        for (uint160 account = 0; account <= 4; account++) {
            ticket.buyer = address(account);
            bytes memory sigSeller = _sign(SELLER_KEY, swaps.ticketDigest(ticket));
            _expect(BadSignature.selector, ticket.buyer);
            swaps.swap(ticket, new bytes(65), sigSeller);
        }
    }

    function test_a_ticket_is_refused_by_another_deployment() public {
        (CollarDealV2 otherPool, SwapDeal otherSwaps) = (new CollarDealV2(), new SwapDeal());
        (bytes memory sigBuyer, bytes memory sigSeller) = _bothSign(pool.ticketDigest(_collar()));
        _expect(BadSignature.selector, buyer);
        otherPool.open(_collar(), sigBuyer, sigSeller);

        (sigBuyer, sigSeller) = _bothSign(swaps.ticketDigest(_swap()));
        _expect(BadSignature.selector, buyer);
        otherSwaps.swap(_swap(), sigBuyer, sigSeller);
    }

    /// The address and the storage are the same; only the chain id differs.
    function test_a_ticket_is_refused_on_another_chain_or_after_a_fork() public {
        (bytes memory collarBuyer, bytes memory collarSeller) = _bothSign(pool.ticketDigest(_collar()));
        (bytes memory swapBuyer, bytes memory swapSeller) = _bothSign(swaps.ticketDigest(_swap()));
        VM.chainId(137);
        _expect(BadSignature.selector, buyer);
        pool.open(_collar(), collarBuyer, collarSeller);
        _expect(BadSignature.selector, buyer);
        swaps.swap(_swap(), swapBuyer, swapSeller);
    }

    function test_a_contract_wallet_deals_from_start_to_finish() public {
        PracticeWallet wallet = new PracticeWallet(buyer);
        usd.mint(address(wallet), 725e6);
        CollarTicket memory ticket = _collar();
        ticket.buyer = address(wallet);
        (bytes memory sigOwner, bytes memory sigSeller) = _bothSign(pool.ticketDigest(ticket));
        _expect(BadSignature.selector, address(wallet));
        pool.open(ticket, sigSeller, sigSeller);
        pool.open(ticket, sigOwner, sigSeller);

        bytes memory approve = abi.encodeCall(usd.approve, (address(pool), 725e6));
        _expect(PracticeWallet.NotOwner.selector, address(this));
        wallet.execute(address(usd), approve);
        VM.prank(buyer);
        wallet.execute(address(usd), approve);
        VM.prank(buyer);
        wallet.execute(address(pool), abi.encodeCall(pool.fund, (ticket)));
        _fund(pool, ticket, seller);

        (sigOwner, sigSeller) = _bothSign(pool.agreedPriceDigest(ticket, 3400e18));
        pool.settleAgreed(ticket, 3400e18, sigOwner, sigSeller);
        pool.claim(ticket, address(wallet));
        VM.assertEq(usd.balanceOf(address(wallet)), 1000e6);
    }

    function test_a_contract_wallet_swaps() public {
        SwapTicket memory ticket = _swap();
        ticket.seller = address(new PracticeWallet(seller));
        gold.mint(ticket.seller, 5e6);
        _approve(address(gold), ticket.seller, address(swaps), 5e6);
        (bytes memory sigBuyer, bytes memory sigOwner) = _bothSign(swaps.ticketDigest(ticket));
        swaps.swap(ticket, sigBuyer, sigOwner);
        VM.assertEq(usd.balanceOf(ticket.seller), 16_725e6);
    }

    /// As an EIP-7702 account is: it has a key, and code that knows nothing of EIP-1271.
    function test_an_account_with_code_signs_with_its_key() public {
        VM.etch(buyer, address(oracle).code);
        _openAndFund(_collar());
        _assertState(pool, _collar(), ICollar.State.Active);
    }

    /// Flips each bit of the ticket's words in turn, then shows that the untouched call succeeds. The ABI decoder
    /// refuses a flipped padding bit with no data; the contract must refuse each of the others with `refusal`.
    function _assertEveryBitMatters(address target, bytes memory data, uint256 words, bytes4 refusal) private {
        uint256 refusals = 0;
        for (uint256 bit = 0; bit < words * 256; bit++) {
            bytes1 mask = bytes1(0x80) >> (bit % 8);
            data[4 + bit / 8] ^= mask;
            (bool accepted, bytes memory answer) = target.call(data);
            data[4 + bit / 8] ^= mask;
            VM.assertFalse(accepted);
            if (abi.decode(bytes.concat(answer, bytes32(0)), (bytes32)) >> 224 == bytes32(refusal) >> 224) refusals++;
        }
        uint256 collarBits = 3 * 256 + 4 * 160 + 8 + 4 * 128 + 2 * 64;
        uint256 swapBits = 4 * 256 + 4 * 160 + 64;
        VM.assertEq(refusals, target == address(swaps) ? swapBits : collarBits);
        (bool ok,) = target.call(data);
        VM.assertTrue(ok);
    }
}
