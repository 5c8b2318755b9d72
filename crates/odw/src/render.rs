//! The handset's answers as lines for a person.

use std::collections::BTreeMap;

use odw_handset::api::{
    AxeView, Deal, DealerView, Event, LimitsLeft, LineView, Reply, Side, SignAnswer, Status, Untrusted,
};
use odw_protocol::{
    Amount, State,
    feeds::TapeRow,
    market::{Found, Score, Track},
    text::{excerpt, utc},
};

pub fn reply(reply: &Reply) -> Vec<String> {
    let mut lines = vec![reply.message.clone()];
    if reply.repeated {
        lines.push("  (This is the first outcome under that id. Nothing new was sent.)".into());
    }
    match (&reply.deal, &reply.line) {
        (Some(deal), _) => lines.extend(untrusted(&Untrusted { terms: None, ..deal.untrusted_text.clone() })),
        (None, Some(line)) => lines.extend(untrusted(&Untrusted { text: None, ..line.untrusted_text.clone() })),
        (None, None) => {}
    }
    let trail =
        reply.deal.iter().filter_map(|deal| deal.settlement.as_ref()).flat_map(|settlement| &settlement.progress.trail);
    lines.extend(trail.map(|fact| format!("  {fact}")));
    lines.extend(reply.step.iter().map(|step| format!("  to {}, value {}, data {}", step.to, step.value, step.data)));
    lines.extend(reply.challenge.iter().flat_map(|challenge| challenge.message_to_sign.lines()).map(Into::into));
    lines.extend(reply.untrusted_text.text.iter().flat_map(|text| text.lines()).map(|line| format!("  | {line}")));
    lines.extend(reply.quotes.iter().flat_map(|quotes| {
        table(["VERIFIER", "FEE", "QUOTE", "UNTIL, OR WHY NOT"], quotes.iter().map(verifier_quote))
    }));
    lines.extend(reply.results.iter().flatten().flat_map(found));
    lines.extend(reply.typed_data.iter().map(ToString::to_string));
    lines.extend(reply.limits.iter().flat_map(limits));
    lines.extend(reply.status.iter().flat_map(status));
    lines.extend(reply.dealers.iter().flatten().flat_map(dealer));
    lines.extend(
        reply.axes.iter().filter(|axes| !axes.is_empty()).flat_map(|axes| {
            table(["DESK", "INSTRUMENT", "SIDE", "SIZE", "INDICATION", "UNTIL"], axes.iter().map(axe))
        }),
    );
    lines.extend(
        reply
            .tape
            .iter()
            .filter(|rows| !rows.is_empty())
            .flat_map(|rows| table(["TIME", "DEAL", "INSTRUMENT", "SIZE", "LIFECYCLE"], rows.iter().map(print))),
    );
    lines.extend(reply.after.iter().map(|place| format!("For more, add --after '{place}'")));
    match reply.deals.as_deref() {
        None | Some([]) => lines,
        Some(deals) => blotter(deals).into_iter().chain(lines.pop().filter(|_| reply.after.is_some())).collect(),
    }
}

fn verifier_quote(answer: &SignAnswer) -> [String; 4] {
    let words =
        answer.untrusted_text.text.as_ref().map(|words| format!(": {:?}", excerpt(words, 300))).unwrap_or_default();
    let last = answer.valid_until.map_or_else(|| answer.reason.clone().unwrap_or_default() + &words, utc);
    [
        answer.verifier.clone(),
        answer.fee.map_or("-".into(), Amount::as_money),
        answer.quote.clone().unwrap_or("-".into()),
        last,
    ]
}

fn found(found: &Found) -> [String; 3] {
    let (Score { total, semantic, keyword, usage, success, verified }, words) = (found.score, &found.untrusted_text);
    let Track { counterparties, succeeded, failed } = found.record;
    let name = [found.code.as_deref(), Some(&found.address), found.is_verified.then_some("VERIFIED")]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("  ");
    let tags = if words.tags.is_empty() { String::new() } else { format!(" {:?}", words.tags) };
    [
        name,
        format!("  {:?}: {:?}{tags}", words.name, words.description),
        format!(
            "  {total} = meaning {semantic} + words {keyword} + usage {usage} + success {success} + verified {verified}; counterparties: {counterparties}, {succeeded} good, {failed} bad"
        ),
    ]
}

fn dealer(dealer: &DealerView) -> [String; 2] {
    let name = dealer.untrusted_text.text.as_ref().map(|name| format!("  {name:?}")).unwrap_or_default();
    let wallet = dealer.wallet.as_ref().map(|wallet| format!(" Wallet {wallet}.")).unwrap_or_default();
    [format!("{}  {}  key {}{name}", dealer.code, dealer.status, dealer.pk.short()), format!("  {dealer}{wallet}")]
}

/// A subscriber's own words, short enough for a column.
fn cell(text: Option<&String>) -> String {
    text.map_or("-".into(), |text| excerpt(text, 24))
}

fn axe(axe: &AxeView) -> [String; 6] {
    let (size, price) = (cell(axe.untrusted_text.text.as_ref()), axe.indic_price.map_or("-".into(), Amount::as_price));
    [axe.code.clone(), axe.instrument.to_string(), axe.side.to_string(), size, price, utc(axe.valid_until)]
}

fn print(row: &TapeRow) -> [String; 5] {
    [utc(row.time), row.tid.short(), cell(Some(&row.instrument)), cell(row.qty_band.as_ref()), row.lifecycle.clone()]
}

fn untrusted(text: &Untrusted) -> Vec<String> {
    let labelled = [("says", &text.text), ("terms", &text.product), ("quoted on OTHER terms", &text.quoted_product)];
    let lines = labelled.into_iter().filter_map(|(label, text)| Some(format!("  {label}: {}", text.as_ref()?)));
    lines.chain(text.differences.iter().map(|difference| format!("  {difference}"))).collect()
}

fn status(status: &Status) -> Vec<String> {
    let mut lines = vec![format!("Key {}, relay key {}.", status.pk, status.relay_pk.short())];
    if status.clock_offset_ms.abs() >= 2_000 {
        lines.push(format!(
            "This machine's clock is {} s off relay time; quotes use relay time.",
            status.clock_offset_ms.abs() / 1000
        ));
    }
    lines.extend(status.fault.clone());
    lines.extend(positions(&status.positions));
    lines.extend(status.lines.iter().flat_map(line));
    lines
        .extend(status.missed.iter().map(|call| format!("Missed call from {} about {}.", call.with, instrument(call))));
    lines.extend(status.unconfirmed.iter().chain(&status.settling).map(Deal::to_string));
    lines
}

pub fn positions(positions: &BTreeMap<String, Amount>) -> Option<String> {
    let each: Vec<_> = positions.iter().map(|(market, qty)| format!("{}{qty} {market}", qty.plus_sign())).collect();
    (!each.is_empty()).then(|| format!("Position: {}.", each.join(", ")))
}

pub fn limits(left: &LimitsLeft) -> Vec<String> {
    let (deal, day, until) = (left.per_deal_usd.as_money(), left.day_left_usd.as_money(), utc(left.valid_until));
    let mut lines = vec![format!(
        "Limits: {} until {until}; {deal} USD a deal, {day} left of the day.",
        left.instruments.join(", ")
    )];
    lines.extend(left.bands.iter().map(|(market, band)| format!("  {market} band: {band}")));
    lines.extend(
        left.may_buy_and_sell
            .iter()
            .map(|(market, [buy, sell])| format!("  {market} position: may buy {buy}, may sell {sell}")),
    );
    lines.extend(left.escrow_left.iter().map(|(symbol, left)| format!("  {symbol} escrow: {} left", left.as_money())));
    lines.extend(
        left.approve_above_usd.map(|above| format!("  a person approves any deal above {} USD", above.as_money())),
    );
    lines.extend((!left.supervised).then(|| "  the operator's heartbeat is NOT arriving".into()));
    lines
}

fn instrument(line: &LineView) -> &str {
    line.instrument.as_ref().map_or("?", |instrument| instrument.as_str())
}

fn line(line: &LineView) -> Vec<String> {
    let state = match line.state {
        State::Ringing if line.incoming && line.agent.is_none() => format!("RINGING: `odw pickup {}`", line.with),
        state => state.to_string(),
    };
    let qty = line.qty.map(|qty| format!(" in {qty}")).unwrap_or_default();
    let whose = line.agent.as_ref().map(|handle| format!("agent {handle} with ")).unwrap_or_default();
    let notes = [
        line.sealed.then(|| "sealed".into()),
        line.halted.then(|| "HALTED".into()),
        line.presence.as_ref().map(|doing| format!("they are {doing}")),
    ];
    let notes: String = notes.iter().flatten().map(|note| format!(", {note}")).collect();
    let mut lines =
        vec![format!("{}  {whose}{}  {}{qty}  {state}{notes}", line.conv.short(), line.with, instrument(line))];
    lines.extend(line.caller.iter().map(|caller| format!("  {caller}")));
    lines.extend(line.unknown.iter().map(|verb| format!("  your {verb} is out, and its outcome is unknown")));
    lines.extend(line.their_quote.iter().map(|quote| format!("  theirs: {quote}")));
    lines.extend(line.our_quote.iter().map(|quote| format!("  yours:  {quote}")));
    lines.extend(untrusted(&line.untrusted_text));
    lines
}

fn blotter(deals: &[Deal]) -> Vec<String> {
    let header = ["TIME", "DEAL", "SIDE", "QTY", "INSTRUMENT", "PRICE", "WITH", "STATUS"];
    let row = |deal: &Deal| {
        let status = deal.stage();
        let with = deal.agent.as_ref().map_or(deal.with.clone(), |handle| format!("{}, by agent {handle}", deal.with));
        let side = if deal.side == Side::Buy { "BUY" } else { "SELL" };
        let (qty, price) = (deal.qty.to_string(), deal.price.as_price());
        [utc(deal.at), deal.short_id(), side.into(), qty, deal.instrument.clone(), price, with, status]
    };
    table(header, deals.iter().map(row))
}

/// Rows in aligned columns.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = std::iter::once(header.map(String::from)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let pad =
        |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| pad(row).trim_end().to_owned()).collect()
}

pub fn event(event: &Event) -> Vec<String> {
    let (at, text) = (utc(event.at), event.untrusted_text.text.as_ref());
    // In quotes, so that chat cannot pass for our own words.
    let said = text.map(|text| format!(" \"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))).unwrap_or_default();
    let mut lines = vec![format!("{} [{}] {}{said}", at.get(11..).unwrap_or_default(), event.cursor, event.message)];
    let details = event.deal.as_ref().map_or(&event.untrusted_text, |deal| &deal.untrusted_text);
    lines.extend(untrusted(&Untrusted { text: None, ..details.clone() }));
    lines
}
