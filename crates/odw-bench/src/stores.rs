//! The relay on other stores: PostgreSQL, and a long record.

use std::time::Instant;

use anyhow::Result;
use rusqlite::Connection;

use crate::{load::Figures, process::Server, relay::measure, wire::Traffic};

const LINES: usize = 200;

/// 100,000 closed conversations of 100 frames, spread over all ids. Each row is a copy of a real one.
const FILL: &str = "
    PRAGMA main.journal_mode = OFF; PRAGMA main.synchronous = OFF;
    CREATE TEMP TABLE old AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
        SELECT printf('%08x%08x', i * 42949, i) AS conv FROM n;
    CREATE TEMP TABLE seqs AS SELECT rowid AS seq, (SELECT message FROM cdp_msg WHERE seq = 3) AS message FROM old LIMIT 100;
    INSERT INTO cdp_msg SELECT conv, seq, message FROM old CROSS JOIN seqs;
    INSERT INTO journal.conversation (conv, caller, callee, open, state)
        SELECT conv, lower(hex(randomblob(32))), lower(hex(randomblob(32))), 0, (SELECT state FROM journal.conversation) FROM old;
    PRAGMA main.journal_mode = WAL";

pub async fn postgres(url: &str) -> Result<()> {
    println!("{}", Figures::HEAD);
    let folder = tempfile::tempdir()?;
    let key = folder.path().join("relay.key").display().to_string();
    for (name, count) in [("One node", 1), ("Three nodes", 3)] {
        let start = |_| Server::relay_with(&["--rate-limit", "0", "--journal", url, "--key", &key]);
        let nodes = (0..count).map(start).collect::<Result<Vec<_>>>()?;
        for lines in [1, LINES] {
            measure(&nodes.iter().collect::<Vec<_>>(), lines, Traffic::Quotes, None).await?.show(name);
        }
    }
    Ok(())
}

pub async fn long_record() -> Result<()> {
    let mut full = Server::relay()?;
    crate::load::drive(&[&full], crate::wire::lines(&[&full], 1, 1, Traffic::Quotes).await?, None).await?;
    full.kill();
    let (data, path) = (full.folder.path().join("relay"), full.folder.path().join("relay/record.db"));
    let record = Connection::open(&path)?;
    record.execute("ATTACH ?1 AS journal", [data.join("journal.db").display().to_string()])?;
    record.execute_batch(FILL)?;
    drop(record);
    std::fs::File::open(&path)?.sync_all()?;
    let began = Instant::now();
    full.restart()?;
    println!(
        "With {:.1} GB on record, it starts in {} ms.\n",
        path.metadata()?.len() as f64 / 1e9,
        began.elapsed().as_millis()
    );
    println!("{}", Figures::HEAD);
    // In turn, so that both meet the same drift in the machine's speed.
    for _ in 0..3 {
        measure(&[&Server::relay()?], LINES, Traffic::Quotes, None).await?.show("Empty");
        measure(&[&full], LINES, Traffic::Quotes, None).await?.show("10 million frames");
    }
    Ok(())
}
