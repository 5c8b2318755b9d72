//! The directory, the axes and the tape.

use odw_protocol::{
    Amount, SecretKey,
    document::{Axe, AxeSide, Document, Ground, Suspension},
    feeds::{AxeRow, Listing, RelayStatus, TapeRow, qty_band},
    message::Page,
};

use crate::{
    Error, RelayUrl,
    api::{AxeView, Axes, DealerView, Figure, PostAxe, Reply, Request, Span, Tape, Who, name_of},
    chores::Errands,
    dealer::Query,
    relay_client::RelayClient,
};

/// An answer is read by a person or a model, so it is kept short, and says where to go on from.
const ANSWER_MAX_ROWS: usize = 50;
/// A search for one instrument's axes reads this many pages before it answers with what it has.
const SEARCH_MAX_PAGES: usize = 20;
const TAPE_DEFAULT_ROWS: u32 = 20;
const AXE_LASTS_DEFAULT: Span = Span(3_600_000);

fn summary(what: &str, count: usize, after: Option<&String>) -> Reply {
    let more = if after.is_some() { " There are more; `after` says where to go on from." } else { "" };
    Reply { after: after.cloned(), ..Reply::ok(format!("{what}: {count}.{more}")) }
}

impl Errands {
    pub(crate) async fn browse(&self, request: Request) -> Result<Reply, Error> {
        match request {
            Request::Who(who) => self.who(who).await,
            Request::Ping(_) => {
                let (asked_at, status) = (self.signer.clock.local(), self.relay.status().await?);
                let took = self.signer.clock.local() - asked_at;
                Ok(Reply { relay: Some((status, took)), ..Reply::ok(format!("The relay answered in {took} ms.")) })
            }
            Request::Axes(axes) => self.axes(axes).await,
            Request::Tape(Tape { since }) => {
                let query = since.map_or(("last", TAPE_DEFAULT_ROWS.into()), |since| ("after", since));
                let rows = self.relay.feed::<Page<TapeRow>>("/pub/tape", &[query]).await?.rows;
                let cursor = rows.last().map(|row| row.cursor).or(since);
                Ok(Reply { cursor, tape: Some(rows.clone()), ..summary("Deals on the tape", rows.len(), None) })
            }
            Request::PostAxe(post) => self.post_axe(post).await,
            Request::PullAxe(pull) => {
                self.set_axe(pull.instrument.as_str(), AxeSide::Pull, None, None).await?;
                Ok(Reply::ok(format!("You show no axe in {} now.", pull.instrument)))
            }
            _ => unreachable!("the dealer passes on no other request"),
        }
    }

    async fn who(&self, Who { text, after }: Who) -> Result<Reply, Error> {
        let text = text.unwrap_or_default().trim().to_ascii_lowercase();
        let query = [
            (if matches!(Query::typed(&text), Ok(Query::Key(_))) { "pk" } else { "prefix" }, text),
            ("after", after.unwrap_or_default()),
        ];
        let rows = self.relay.feed::<Page<Listing, String>>("/pub/directory", &query).await?.rows;
        let last = rows.get(ANSWER_MAX_ROWS).map(|_| &rows[ANSWER_MAX_ROWS - 1]);
        let after = last.map(|last| {
            if last.operator.is_some() && last.handle.is_none() {
                format!("{}/{}", last.code, last.pk)
            } else {
                name_of(last)
            }
        });
        let dealers: Vec<_> = rows.iter().take(ANSWER_MAX_ROWS).filter_map(DealerView::checked).collect();
        Ok(Reply {
            dealers: Some(dealers.clone()),
            ..summary("Dealers", dealers.len(), after.map(|name| name.to_ascii_lowercase()).as_ref())
        })
    }

    async fn axes(&self, Axes { instrument, mut after }: Axes) -> Result<Reply, Error> {
        let mut axes = Vec::new();
        for _ in 0..SEARCH_MAX_PAGES {
            let page: Page<AxeRow, String> =
                self.relay.feed("/pub/axes", &[("after", after.unwrap_or_default())]).await?;
            let is_wanted = |row: &AxeRow| {
                instrument.as_ref().is_none_or(|name| {
                    row.axe.get("instrument").and_then(|named| named.as_str()) == Some(name.as_str())
                })
            };
            axes.extend(
                page.rows
                    .into_iter()
                    .filter(is_wanted)
                    .filter_map(AxeView::checked)
                    .take(ANSWER_MAX_ROWS + 1 - axes.len()),
            );
            after = page.next;
            if axes.len() > ANSWER_MAX_ROWS {
                axes.pop();
                after = axes.last().map(|last| AxeRow::place(&last.code, last.instrument.as_str()));
            }
            if after.is_none() || axes.len() == ANSWER_MAX_ROWS {
                break;
            }
        }
        Ok(Reply { axes: Some(axes.clone()), ..summary("Axes", axes.len(), after.as_ref()) })
    }

    async fn post_axe(&self, PostAxe { instrument, side, qty, price, lasts }: PostAxe) -> Result<Reply, Error> {
        let band = match qty.split_once(['-', '–']).filter(|_| qty.parse::<Figure>().is_err()) {
            None => qty_band(qty.parse::<Figure>()?.0),
            Some((low, high)) => match (Figure::or_zero(low)?, high.parse::<Figure>()?.0) {
                (low, high) if low <= high => format!("{low}-{high}"),
                _ => return Err(Error::usage("a size band is written from low to high, as in 1-10")),
            },
        };
        let lasts = lasts.unwrap_or(AXE_LASTS_DEFAULT);
        self.set_axe(instrument.as_str(), side, Some((band.clone(), lasts)), price.map(|price| price.0)).await?;
        Ok(Reply::ok(format!(
            "Everyone can now see your axe: {side} {instrument} in {band}, for {lasts}. It binds nobody."
        )))
    }

    async fn set_axe(
        &self,
        instrument: &str,
        side: AxeSide,
        shown: Option<(String, Span)>,
        price: Option<Amount>,
    ) -> Result<(), Error> {
        let (key, (qty_band, lasts)) = (&self.signer.key, shown.unzip());
        let sign = |ts| {
            let (indic_price, valid_until) = (price.map(Amount::number), lasts.map(|lasts| ts + lasts.0));
            let (instrument, qty_band) = (instrument.into(), qty_band.clone());
            Axe {
                operator_pk: key.public(),
                instrument,
                side,
                qty_band,
                indic_price,
                valid_until,
                nonce: odw_disk::nonce(),
                ts,
            }
            .sign(key)
        };
        self.register_now("axe", sign).await.map(drop)
    }
}

impl RelayUrl {
    /// The relay's key, time and published terms.
    pub async fn status(&self) -> Result<RelayStatus, Error> {
        RelayClient::new(self.clone())?.status().await
    }

    /// Has the relay suspend a desk whose key is stolen. It needs the desk's recovery key, and no profile.
    pub async fn report_compromise(&self, code: &str, recovery: &SecretKey) -> Result<(), Error> {
        let relay = RelayClient::new(self.clone())?;
        let desk = relay.look_up(&Query::typed(code)?).await?.ok_or_else(|| Error::nobody(code))?;
        let (signer_pk, ts) = (recovery.public(), relay.status().await?.now);
        let order = Suspension {
            signer_pk,
            operator_pk: desk.pk,
            code: desk.code,
            ground: Ground::KeyCompromise,
            suspended: true,
            ts,
        };
        relay.register("suspend", &order.sign(recovery)).await.map_err(|error| match error.code.as_str() {
            "wrong_sender" => Error::new(&error.code, format!("that is not the recovery key of {code}")),
            _ => error,
        })
    }
}
