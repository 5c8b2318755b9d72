//! `odw deals`: the blotter, for a person or a spreadsheet.

use std::io::Write;

use clap::Args;
use odw_handset::{
    Error,
    api::{self, Deal, Side},
    local::Connection,
};
use odw_protocol::{
    Amount,
    text::{inert, utc},
};

use crate::system;

/// The handset answers one page between its other work, so quoting goes on during a long export.
const PAGE_DEALS: u32 = 500;
const COLUMNS: [&str; 16] = [
    "time_utc",
    "tid",
    "deal_id",
    "status",
    "side",
    "qty",
    "position_change",
    "instrument",
    "price",
    "value",
    "counterparty",
    "counterparty_key",
    "agent",
    "schema",
    "payout",
    "product",
];

#[derive(Args)]
#[group(skip)]
pub struct Deals {
    #[command(flatten)]
    pub asked: api::Deals,
    /// Print every deal that fits, as CSV
    #[arg(long, conflicts_with_all = ["tid", "json"])]
    pub csv: bool,
}

/// Gives `take` each page of the deals that fit, and how many there are in all.
pub fn each_page(
    handset: &mut Connection,
    mut asked: api::Deals,
    mut take: impl FnMut(&mut Connection, &[Deal], u64) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut left, mut total) = (asked.limit.unwrap_or(u32::MAX), 0);
    loop {
        asked.limit = Some(left.min(PAGE_DEALS));
        let page = handset.request(asked.clone())?;
        total = page.total.unwrap_or(total);
        take(handset, &page.deals.unwrap_or_default(), total)?;
        (asked.after, left) = (page.after, left.saturating_sub(PAGE_DEALS));
        if asked.after.is_none() || left == 0 {
            return Ok(());
        }
    }
}

/// A spreadsheet runs a cell that starts like a formula, even in quotes. A leading apostrophe keeps it text.
fn text(words: &str) -> String {
    let words = inert(words);
    if words.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) {
        format!("'{words}")
    } else {
        words
    }
}

pub struct Sheet<W: Write>(csv::Writer<W>);

impl<W: Write> Sheet<W> {
    pub fn new(out: W) -> Result<Self, Error> {
        let mut sheet = csv::Writer::from_writer(out);
        sheet.write_record(COLUMNS).map_err(|error| system(error.into()))?;
        Ok(Self(sheet))
    }

    pub fn add(&mut self, deals: &[Deal]) -> Result<(), Error> {
        for deal in deals {
            let (side, change) = if deal.side == Side::Buy { ("BUY", deal.qty) } else { ("SELL", -deal.qty) };
            let number = |amount: Option<Amount>| amount.map(|amount| amount.to_string()).unwrap_or_default();
            let row = [
                utc(deal.at).trim_end_matches('Z').into(),
                deal.tid.map(|tid| tid.to_string()).unwrap_or_default(),
                deal.deal_id.clone(),
                deal.stage().split(',').next().unwrap_or_default().to_lowercase(),
                side.into(),
                deal.qty.to_string(),
                change.to_string(),
                text(&deal.instrument),
                deal.price.to_string(),
                number(change.times(deal.price).ok()),
                text(&deal.with),
                deal.counterparty.to_string(),
                text(deal.agent.as_deref().unwrap_or_default()),
                deal.product().schema().into(),
                number(deal.settlement.as_ref().and_then(|settlement| settlement.progress.payout)),
                // Some spreadsheets split cells at semicolons. One can occur only in a JSON string, where this is the same.
                text(&deal.untrusted_text.product.as_deref().unwrap_or_default().replace(';', "\\u003b")),
            ];
            self.0.write_record(row).map_err(|error| system(error.into()))?;
        }
        self.0.flush().map_err(system)
    }
}

/// Standard output, which ends the program quietly once its reader has gone.
struct Printed;

impl Write for Printed {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        crate::output::write_bytes(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn print_csv(mut handset: Connection, asked: api::Deals) -> Result<(), Error> {
    let mut sheet = None;
    each_page(&mut handset, asked, |_, deals, _| {
        sheet.take().map_or_else(|| Sheet::new(Printed), Ok).and_then(|opened| sheet.insert(opened).add(deals))
    })
}
