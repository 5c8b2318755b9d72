//! Requests that only read: status, events, the blotter and evidence.

use odw_disk::DiskError;
use odw_protocol::{ConvId, Millis, evidence::Evidence};

use super::{ClientId, Dealer, Link, Stop, Tag, requests::wait_of};
use crate::{
    Error,
    api::{Deal, Deals, Export, LineView, Reply, Status, Tail},
};

const TAIL_DEFAULT_EVENTS: u64 = 20;
const DEALS_DEFAULT_ROWS: u32 = 50;
const MISSED_MAX_CALLS: u32 = 10;

/// A client that waits for events.
#[derive(Debug)]
pub struct Reader {
    tag: Tag,
    pub client: ClientId,
    since: u64,
    changes: Option<u64>,
    pub deadline: Millis,
}

impl Dealer {
    pub(super) fn view(&mut self, conv: ConvId) -> Result<LineView, DiskError> {
        let stored = if self.lines.contains_key(&conv) { None } else { self.ledger.line(conv)? };
        let missing = || DiskError::at("the ledger", format!("line {conv} is missing"));
        let with = self.name(stored.as_ref().or(self.lines.get(&conv)).ok_or_else(missing)?.peer)?;
        let line = stored.as_ref().unwrap_or_else(|| &self.lines[&conv]);
        let is_ringing = line.us == odw_protocol::Party::Callee && !line.is_picked_up() && !line.is_closed();
        let caller = if is_ringing { self.dealer(line.peer)? } else { None };
        Ok(LineView { caller, ..line.view(with, self.ward_of(line), self.relay_now()) })
    }

    pub(super) fn status(&mut self) -> Result<Reply, DiskError> {
        let open: Vec<_> =
            self.lines.values().filter(|line| !line.is_closed() && !line.is_service()).map(|line| line.conv).collect();

        let missed = self.ledger.missed_calls(MISSED_MAX_CALLS)?;
        let status = Status {
            code: self.settings.code.clone(),
            pk: self.key.public(),
            relay: self.settings.relay.to_string(),
            relay_pk: self.settings.relay_pk,
            connected: self.is_connected(),
            polling: self.is_polling,
            link_error: if let Link::Down(cause) = &self.link { Some(cause.clone()) } else { None },
            clock_offset_ms: self.offset,
            changes: self.changes,
            fault: self.fault.clone(),
            barred: self.own_bar()?.map(Into::into),
            positions: self.book.positions.clone(),
            lines: open.into_iter().map(|conv| self.view(conv)).collect::<Result<_, _>>()?,
            missed: missed.into_iter().map(|line| self.view(line.conv)).collect::<Result<_, _>>()?,
            settling: self
                .ledger
                .settling_deals()?
                .into_iter()
                .filter(Deal::has_steps_left)
                .map(|deal| self.named(deal))
                .collect::<Result<_, _>>()?,
            unconfirmed: self
                .ledger
                .pending_deals()?
                .into_iter()
                .map(|deal| self.named(deal))
                .collect::<Result<_, _>>()?,
        };
        let barred = status.barred.as_ref().map(|bar| format!("{}, and ", bar.to_uppercase())).unwrap_or_default();
        let link = match (&status.link_error, status.connected) {
            (Some(cause), _) => format!("OFFLINE: {cause}"),
            (None, true) if status.polling => {
                format!("connected to {} by polling, since WebSockets are blocked", status.relay)
            }
            (None, true) => format!("connected to {}", status.relay),
            (None, false) => format!("still connecting to {}", status.relay),
        };
        let message = format!("{} is {barred}{link}. Open lines: {}.", status.code, status.lines.len());
        Ok(Reply { status: Some(status), limits: self.limits_left()?, cursor: Some(self.cursor), ..Reply::ok(message) })
    }

    pub(super) fn deals(&mut self, asked: &Deals) -> Result<Reply, Stop> {
        if let Some(typed) = &asked.tid {
            let mut deal = self.find_deal(typed)?;
            if asked.write_off {
                self.settings.check_is_desk()?;
                deal = self.write_off(deal)?.ok_or_else(|| {
                    Error::new("wrong_state", "only an unconfirmed or disputed deal can be written off")
                })?;
            }
            return Ok(Reply { deal: Some(deal.clone()), guide: deal.guide().cloned(), ..Reply::ok(deal) });
        }
        if asked.filter.from.zip(asked.filter.to).is_some_and(|(from, to)| from > to) {
            return Err(Error::usage("the first day is after the last").into());
        }
        if let Some(code) = &asked.filter.with
            && !self.ledger.has_met(code)?
        {
            return Err(Error::new(
                "unknown_callee",
                format!("this desk has never talked to `{}`; check the code", code.trim()),
            )
            .into());
        }
        let place =
            |typed: &String| typed.split_once('.').and_then(|(at, id)| Some((at.parse().ok()?, id.parse().ok()?)));
        let before = asked
            .after
            .as_ref()
            .map(|typed| place(typed).ok_or_else(|| Error::usage("`after` must be as the last answer gave it")))
            .transpose()?;
        let limit = asked.limit.unwrap_or(DEALS_DEFAULT_ROWS) as usize;
        let mut latest = self.ledger.latest_deals(asked, before, limit + 1)?;
        let after =
            latest.get(limit).and(limit.checked_sub(1)).map(|last| format!("{}.{}", latest[last].1.at, latest[last].0));
        latest.truncate(limit);
        let total = before.is_none().then(|| self.ledger.count_deals(asked)).transpose()?;
        let deals: Vec<_> = latest.into_iter().map(|(_, deal)| self.named(deal)).collect::<Result<_, _>>()?;
        let message = if deals.is_empty() {
            if asked.filter == Default::default() { "No deals yet." } else { "No deal fits." }.into()
        } else {
            format!("Deals, newest first: {}.", deals.len())
        };
        Ok(Reply { deals: Some(deals), after, total, ..Reply::ok(message) })
    }

    pub(super) fn export(&mut self, asked: &Export) -> Result<Reply, Stop> {
        let deal = self.find_deal(&asked.tid)?;
        let frames = self.ledger.frames(deal.conv, 1, deal.confirm_seq.unwrap_or(i64::MAX.unsigned_abs()))?;
        let mut desks = Vec::new();
        for key in [self.key.public(), deal.counterparty] {
            desks.extend(self.ledger.listing(key)?.map(|listing| listing.desk));
        }
        let mut evidence = Evidence::new(self.relay.key(), deal.hit_seq, deal.tid, &desks, frames);
        let key = self.ledger.line(deal.conv)?.and_then(|line| line.transcript?.seal_key().cloned());
        let reading = match (&key, asked.disclose) {
            (None, _) => "chat included. Anyone can check it with `odw verify`",
            (Some(_), true) => {
                "and the key that opens this one conversation. Anyone can read it, and check it with `odw verify`"
            }
            (Some(_), false) => "still sealed. It proves no deal until you export it with --disclose",
        };
        evidence.key = key.filter(|_| asked.disclose);
        let message = format!("The evidence holds all {} frames of the line so far, {reading}.", evidence.frames.len());
        Ok(Reply { evidence: Some(evidence.to_text()), deal: Some(deal), ..Reply::ok(message) })
    }

    pub(super) fn transcript(&mut self, typed: &str) -> Result<Reply, Stop> {
        let conv = match self.ledger.lines_named(&typed.trim().to_ascii_lowercase())?[..] {
            [conv] if !self.ledger.knows_code(typed.trim())? => conv,
            _ => self.find_any_line(typed, true, |_| true)?,
        };
        let frames = self.ledger.frames(conv, 1, i64::MAX.unsigned_abs())?;
        let message = format!("It holds all {} frames of line {conv}, as they were signed.", frames.len());
        let transcript = serde_json::json!({"format": "odw-transcript", "version": 1, "relay_pk": self.relay.key(), "conv": conv, "frames": frames});
        Ok(Reply { evidence: Some(format!("{transcript:#}\n")), ..Reply::ok(message) })
    }

    pub(super) fn add_reader(&mut self, (tag, client): (Tag, ClientId), tail: &Tail) -> Result<(), Error> {
        let since = tail.since.unwrap_or(self.cursor.saturating_sub(TAIL_DEFAULT_EVENTS));
        if since > self.cursor {
            return Err(Error::new(
                "bad_cursor",
                format!("cursor {since} is past this profile's last event, {}", self.cursor),
            ));
        }
        self.readers.push(Reader {
            tag,
            client,
            since,
            changes: tail.changes,
            deadline: self.now + wait_of(tail.wait, 0)?,
        });
        Ok(())
    }

    pub(super) fn wake_readers(&mut self) -> Result<(), DiskError> {
        for reader in std::mem::take(&mut self.readers) {
            let late = self.now >= reader.deadline;
            let stored = if reader.since < self.cursor {
                self.ledger.events(reader.since, Tail::PAGE_MAX_EVENTS)?
            } else {
                Vec::new()
            };
            let mut events = Vec::new();
            for mut event in stored {
                // A ring is held for the moment that it takes to learn who is calling.
                if !late && self.peers.is_asking_about(event.counterparty) {
                    break;
                }
                let with = self.name(event.counterparty)?;
                if event.kind == crate::api::Happening::Ring && !event.ours {
                    event.caller = self.dealer(event.counterparty)?;
                }
                events.push(event.addressed(with));
            }
            if events.is_empty() && !late && reader.changes.is_none_or(|seen| seen == self.changes) {
                self.readers.push(reader);
                continue;
            }
            let cursor = events.last().map_or(reader.since, |event| event.cursor);
            let reply =
                Reply::ok(if events.is_empty() { "Nothing new.".into() } else { "There are new events.".to_owned() });
            self.answer(reader.tag, Ok(Reply { events: Some(events), cursor: Some(cursor), ..reply }));
        }
        Ok(())
    }
}
