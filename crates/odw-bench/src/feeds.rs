//! Each public feed's first and last page, on a relay with a large registry and a long tape.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use odw_disk::{random, wall_clock};
use odw_http::Client;
use odw_protocol::{
    Json, SecretKey,
    document::{Axe, AxeSide, Desk, Document, Revoke},
};
use serde_json::Value;

use crate::{percentiles, process::Server};

const DESKS: u32 = 100_000;
const TAPE_ROWS: u32 = 1_000_000;
const READS: usize = 50;

/// A million real deals would take most of an hour, so these rows are written straight into the record.
const FILL_RECORD: &str = "
    BEGIN;
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ROWS)
    INSERT INTO confirm_record SELECT NULL, printf('%016x', i), 4, printf('%064x', i), 'confirmed', 'SETTLED', NULL,
        json_object('cursor', 0, 'tid', printf('%064x', i), 'time', 1800000000000 + i, 'instrument', 'XAU-USD',
                    'qty_band', '1-10', 'lifecycle', ''),
        printf('%900s', '{}') FROM n;
    INSERT INTO chain_event SELECT NULL, 1, tid, id, 0, '{}',
        json_object('chain_id', 1, 'tid', tid, 'event', 'SETTLED', 'tx', '0x' || tid, 'block', id, 'log_index', 0,
                    'final', json('true')) FROM confirm_record;
    INSERT INTO reputation SELECT document ->> 'operator_pk',
        json_object('confirmed', 20, 'settled', 20, 'left_unconfirmed', 0, 'left_unfunded', 0, 'counterparties', 9)
        FROM registry WHERE document ->> 'v' = 'desk1';
    COMMIT";

async fn post(client: &Client, kind: &str, document: Json) -> Result<()> {
    let answer = client.send(client.post(Some(&format!("/reg/{kind}")), &document)).await?;
    ensure!(answer.status == 200, "{}", String::from_utf8_lossy(&answer.body));
    Ok(())
}

/// A desk with an axe and a revocation.
async fn subscribe(client: &Client, number: u32) -> Result<()> {
    let (key, ts) = (SecretKey::from_seed(&random()), wall_clock());
    let (operator_pk, code, name) = (key.public(), format!("D{number:06}"), Some(format!("Desk number {number}")));
    post(client, "desk", Desk { operator_pk, code, name, attestation: None, recovery_pk: None, ts }.sign(&key)).await?;
    post(client, "revoke", Revoke { operator_pk, mandate_nonce: odw_disk::nonce(), ts }.sign(&key)).await?;
    let (instrument, qty_band, valid_until, nonce) =
        ("XAU-USD".into(), Some("1-10".into()), Some(ts + 3_600_000), odw_disk::nonce());
    post(
        client,
        "axe",
        Axe { operator_pk, instrument, side: AxeSide::Buy, qty_band, indic_price: None, valid_until, nonce, ts }
            .sign(&key),
    )
    .await
}

pub async fn run() -> Result<()> {
    let relay = Server::relay()?;
    let client = Client::new(relay.address.parse()?)?;
    stream::iter(0..DESKS).map(|number| subscribe(&client, number)).buffer_unordered(64).try_collect::<()>().await?;
    tokio::time::sleep(Duration::from_secs(2)).await; // Write-behind catches up.
    rusqlite::Connection::open(relay.folder.path().join("relay/record.db"))?
        .execute_batch(&FILL_RECORD.replace("ROWS", &TAPE_ROWS.to_string()))?;

    println!("| Feed | First page, p50 / p99 | Last page, p50 / p99 |\n|---|---|---|");
    let (last_desks, last_rows) = (format!("d{:06}", DESKS - 501), (TAPE_ROWS - 500).to_string());
    let feeds = [
        ("directory", &last_desks),
        ("axes", &last_desks),
        ("revocations", &(3 * DESKS - 1_800).to_string()),
        ("tape", &last_rows),
        ("chain_events", &last_rows),
    ];
    for (feed, after) in feeds {
        let mut cells = Vec::new();
        for target in [format!("/pub/{feed}"), format!("/pub/{feed}?after={after}")] {
            let mut times = Vec::new();
            for _ in 0..READS {
                let began = Instant::now();
                let answer = client.send(client.get(&target)).await?;
                times.push(began.elapsed());
                ensure!(
                    serde_json::from_slice::<Value>(&answer.body)?["rows"].as_array().map(Vec::len) == Some(500),
                    "{target} is not a full page"
                );
            }
            let (p50, p99) = percentiles(times);
            cells.push(format!("{p50:.1} / {p99:.1} ms"));
        }
        println!("| `pub/{feed}` | {} |", cells.join(" | "));
    }
    let read_board = |_| {
        let began = Instant::now();
        relay.page("GET", "/", "").map(|_| began.elapsed())
    };
    let (p50, p99) = percentiles((0..READS).map(read_board).collect::<Result<_>>()?);
    println!("| The board | {p50:.1} / {p99:.1} ms | |");
    Ok(())
}
