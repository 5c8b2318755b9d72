//! Time-outs and deadlines follow the relay's clock, not this machine's.

use odw_handset::api::{DealStatus, Event, Happening, Mine, Outcome};
use odw_protocol::State;

use crate::network::*;

#[tokio::test]
async fn with_a_local_clock_299_s_fast_a_5_s_quote_lasts_5_s() {
    let network = Network::start().await;
    network.move_clock(-299_000);
    let (taker, maker) = (network.desk("TAKER").await, network.desk("MAKER").await);
    connect(&taker, &maker).await;
    maker.request(quote(5_000)).await.unwrap();
    // Counted from the relay's own receive time.
    let good_for = hears(&taker, |event| event.kind == Happening::Quote).await.quote.unwrap().good_for_ms;
    assert!((1..=5_000).contains(&good_for), "{good_for}");
}

#[tokio::test]
async fn a_call_rings_for_120_s_and_is_then_listed_as_missed() {
    let network = Network::start().await;
    let (taker, maker) = (network.desk("TAKER").await, network.desk("MAKER").await);
    maker.stop().await;
    ring(&taker, "MAKER").await;
    network.move_clock(90_000);
    let maker = network.restart("MAKER", |_| {});
    assert_eq!(status(&maker).await.lines[0].state, State::Ringing);
    maker.stop().await;
    network.move_clock(30_001);
    assert!(hears(&taker, |event| event.kind == Happening::Closed).await.message.contains("timed out"));
    let status = status(&network.restart("MAKER", |_| {})).await;
    assert_eq!((status.lines.len(), status.missed[0].with.as_str()), (0, "TAKER"));
}

#[tokio::test]
async fn a_hit_unconfirmed_for_30_s_is_flagged_and_an_idle_hour_closes_its_line() {
    let network = Network::start().await;
    let (taker, maker) = (network.desk("TAKER").await, network.desk("MAKER").await);
    taker.stop().await;
    let taker = network.restart("TAKER", |profile| profile.settings.manual_confirm = true);
    connect(&taker, &maker).await;
    maker.request(quote(60_000)).await.unwrap();
    let hit = taker.request(Mine::new("MAKER", "5".parse().unwrap(), "3346".parse().unwrap())).await.unwrap();
    assert_eq!((hit.outcome, hit.deal.unwrap().status), (Outcome::Dealt, DealStatus::Agreed));

    maker.stop().await;
    network.move_clock(30_001);
    let maker = network.restart("MAKER", |_| {});
    hears(&maker, |event: &Event| event.deal.as_ref().is_some_and(|deal| deal.status == DealStatus::Unconfirmed)).await;
    assert_eq!(status(&maker).await.lines[0].state, State::Agreed);

    network.move_clock(3_700_000);
    hears(&taker, |event| event.kind == Happening::Closed).await;
    assert_eq!(status(&taker).await.unconfirmed[0].status, DealStatus::Unconfirmed);
}
