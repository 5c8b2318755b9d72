//! Rust and Solidity agree on ticket hashes, deposits and payouts, over random deals on anvil.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as the test does")]

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use odw_chain::{
    Address, At, Fields, Rpc, Sender, Ticket, Wallet,
    contracts::{Artifact, CollarDealV2 as collar, SwapDeal, shared_address},
};
use odw_protocol::{
    Amount, ChainHash, ConvId, Json, PublicKey, Stamp, Tid,
    terms::{Bargain, Template, catalogue},
};
use proptest::{
    prelude::*,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::json;

struct Anvil(Child);

impl Drop for Anvil {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// A chain with both shared templates on it.
async fn chain() -> (Anvil, Rpc) {
    let contracts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../contracts");
    assert!(Command::new(contracts.join("install.sh")).status().unwrap().success());
    let script = "exec node_modules/@foundry-rs/anvil-*/bin/anvil --host 127.0.0.1 --port 0";
    let mut anvil =
        Anvil(Command::new("sh").args(["-c", script]).current_dir(contracts).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(anvil.0.stdout.take().unwrap()).lines().map_while(Result::ok);
    let address = lines.find_map(|line| Some(line.strip_prefix("Listening on ")?.to_owned())).unwrap();
    std::thread::spawn(|| lines.count());
    let (rpc, wallet, folder) =
        (Rpc::new(address.parse().unwrap()).unwrap(), Wallet::random(), tempfile::tempdir().unwrap());
    rpc.request::<()>("anvil_setBalance", json!([wallet.address(), "0xffffffffffffffff"])).await.unwrap();
    let sender = Sender::new(rpc.clone(), wallet, 31337, 500, folder.path());
    for template in [Template::CollarDealV2, Template::SwapDeal] {
        sender.send(Artifact::of(template).deployment(&[])).await.unwrap();
        assert!(sender.mined(Duration::from_secs(60)).await.unwrap());
    }
    (anvil, rpc)
}

fn sample<S: Strategy>(strategy: S, runner: &mut TestRunner) -> S::Value {
    strategy.new_tree(runner).unwrap().current()
}

fn amount(places: i64, runner: &mut TestRunner) -> Amount {
    Amount::from_parts(sample(1..1_000_000_000i128, runner), -sample(0..=places, runner)).unwrap()
}

/// A catalogue example's product at the real address, with some text replaced, dealt between random wallets.
fn ticket(example: usize, changes: &[(&str, String)], qty: Amount, price: Amount, runner: &mut TestRunner) -> Ticket {
    let mut product = catalogue()[example].example_product.to_string();
    for (placeholder, template) in [("c0", Template::CollarDealV2), ("c1", Template::SwapDeal)] {
        product = product.replace(&format!("0x{placeholder:0>40}"), &shared_address(template).unwrap().to_string());
    }
    let product: Json = changes.iter().fold(product, |product, (old, new)| product.replace(old, new)).parse().unwrap();
    let hit = Stamp {
        seq: 4,
        chain: ChainHash(sample(any::<[u8; 32]>(), runner)),
        rts: sample(0..1_800_000_000_000u64, runner),
    };
    let wallets = Some([(); 2].map(|()| Address::from(sample(any::<[u8; 20]>(), runner)).to_string()));
    let (conv, buyer, seller) = (ConvId([1; 8]), PublicKey([2; 32]), PublicKey([3; 32]));
    let (qty, price, product) = (qty.number(), price.number(), Some(product));
    let terms =
        Bargain { conv, hit, instrument: "X".into(), qty, price, buyer, seller, wallets, product }.terms().unwrap();
    Ticket::from_terms(&terms.to_string(), Tid(sample(any::<[u8; 32]>(), runner)), hit.chain).unwrap().unwrap()
}

#[tokio::test]
async fn hashes_deposits_and_payouts_are_the_contracts_own() {
    let (_anvil, rpc) = chain().await;
    let runner = &mut TestRunner::new(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() });
    for _ in 0..150 {
        let low = amount(9, runner);
        let price = low.plus(amount(9, runner)).unwrap();
        let high = price.plus(amount(9, runner)).unwrap();
        let decimals = format!("\"decimals\":{}", sample(0..=24, runner));
        let changes = [("3200.0", low.to_string()), ("3500.0", high.to_string()), ("\"decimals\":6", decimals)];
        let ours = ticket(1, &changes, amount(9, runner), price, runner);
        let (fields, to) = (ours.collar().unwrap().clone(), ours.contract);
        assert_eq!(
            rpc.view(to, collar::ticketDigestCall::from((fields.clone(),)), At::Latest).await.unwrap(),
            ours.digest()
        );
        assert_eq!(
            rpc.view(to, collar::hashTicketCall::from((fields.clone(),)), At::Latest).await.unwrap(),
            ours.hash()
        );
        let deposits = rpc.view(to, collar::depositsCall::from((fields.clone(),)), At::Latest).await.unwrap();
        assert_eq!([deposits.buyer, deposits.seller], ours.deposits.map(|deposit| deposit.units));
        for at in [0, fields.price, sample(fields.strikeLow..=fields.strikeHigh, runner), u128::MAX] {
            let payouts = rpc.view(to, collar::payoutsCall::from((fields.clone(), at)), At::Latest).await.unwrap();
            assert_eq!(Some([payouts.buyer, payouts.seller]), ours.payouts(at));
        }
        let agreed = collar::agreedPriceDigestCall::from((fields.clone(), fields.price));
        assert_eq!(rpc.view(to, agreed, At::Latest).await.unwrap(), ours.agreed_price_digest(fields.price));

        let ours = ticket(2, &[], amount(3, runner), amount(3, runner), runner);
        let Fields::Swap(fields) = ours.fields.clone() else { panic!("it is a swap") };
        assert_eq!(
            rpc.view(ours.contract, SwapDeal::ticketDigestCall::from((fields,)), At::Latest).await.unwrap(),
            ours.digest()
        );
    }
}

#[test]
fn the_published_collar_example_has_the_published_payoffs() {
    let ticket = ticket(1, &[], 5.into(), 3345.into(), &mut TestRunner::deterministic());
    let dollars = |units| odw_chain::amount_of(units, 6).to_string();
    assert_eq!(ticket.deposits.map(|deposit| dollars(deposit.units)), ["725", "775"]);
    for (price, expected) in
        [(3100, ["0", "1500"]), (3345, ["725", "775"]), (3400, ["1000", "500"]), (3600, ["1500", "0"])]
    {
        assert_eq!(ticket.payouts(Ticket::price_units(price.into()).unwrap()).unwrap().map(dollars), expected);
    }
}
