//! A deal as one self-contained page. It has no script and loads nothing, and the template escapes all that it is given.

use askama::Template;
use odw_handset::{Error, api::Deal};
use odw_protocol::{
    Amount, Json, Step,
    evidence::{Evidence, EvidenceError, Proof},
    terms::Layout,
    text::{inert, utc},
    verb::{Body, SIGNATURE_KIND},
};

use crate::evidence::{headline, leaves_open, proves};

const EVIDENCE_OPENS: &str = r#"<script type="application/json" id="evidence">"#;

struct Moment {
    seq: u64,
    time: String,
    who: String,
    is_ours: bool,
    verb: &'static str,
    detail: String,
    /// The sender's own words.
    said: Option<String>,
}

/// A collar's payoff, for the side that exported it.
struct Payoff {
    low: String,
    high: String,
    price: String,
    /// The gain at the floor and at the cap.
    gains: [String; 2],
    /// The heights of those in the chart, and of no gain; and how far along the price is.
    heights: [i128; 3],
    price_x: i128,
}

#[derive(Template)]
#[template(path = "deal.html")]
struct Page<'a> {
    deal: &'a Deal,
    us: &'a str,
    summary: String,
    is_proved: bool,
    verdict: String,
    proves: Vec<String>,
    leaves_open: Vec<String>,
    timeline: Vec<Moment>,
    terms: Vec<(String, String)>,
    payoff: Option<Payoff>,
    trail: Vec<String>,
    evidence: String,
}

/// The evidence in an exported page. Any other text is given back as it is.
pub fn evidence_in(text: &str) -> &str {
    let inside = text
        .trim_start()
        .starts_with('<')
        .then(|| text.split_once(EVIDENCE_OPENS)?.1.split_once("</script>"))
        .flatten();
    inside.map_or(text, |(evidence, _)| evidence)
}

fn moment(step: &Step, deal: &Deal, us: &str) -> Moment {
    let number = |number: &Option<odw_protocol::Number>| number.as_ref().map_or("-".into(), ToString::to_string);
    let (detail, said) = match &step.frame.body {
        Body::Call(call) => (call.qty.as_ref().map(|qty| format!("in {qty}")).unwrap_or_default(), call.note.clone()),
        Body::Quote(quote) => {
            let lasts =
                Amount::from_parts(quote.valid_until.saturating_sub(step.stamp.rts).into(), -3).unwrap_or_default();
            let kind = if quote.firm { format!("firm for {lasts} s") } else { "indicative".into() };
            (format!("{} / {} for {}, {kind}", number(&quote.bid), number(&quote.offer), quote.qty), None)
        }
        Body::Hit { .. } if step.stamp.seq == deal.hit_seq => ("This hit struck the deal.".into(), None),
        Body::Chat { kind: Some(kind), .. } if kind == SIGNATURE_KIND => {
            ("A wallet's signature of the ticket.".into(), None)
        }
        Body::Chat { text, .. } => (String::new(), Some(text.clone())),
        Body::Decline(reason) | Body::End(reason) => (String::new(), reason.clone()),
        Body::Sealed(_) => ("Sealed.".into(), None),
        _ => (String::new(), None),
    };
    let is_theirs = step.frame.signed.pk == deal.counterparty;

    Moment {
        seq: step.stamp.seq,
        time: format!("{}.{:03}", utc(step.stamp.rts).trim_end_matches('Z'), step.stamp.rts % 1000),
        who: if step.from.is_none() {
            "A supervisor".into()
        } else if is_theirs {
            deal.with.clone()
        } else {
            us.into()
        },
        is_ours: !is_theirs,
        verb: step.frame.verb.name(),
        detail: if step.void.is_some() { format!("Void. {detail}") } else { detail },
        said: said.filter(|words| !words.is_empty()).map(|words| inert(&words)),
    }
}

fn flatten(path: &str, value: &Json, rows: &mut Vec<(String, String)>) {
    match value {
        Json::Object(members) => members
            .iter()
            .for_each(|(key, value)| flatten(format!("{path}.{key}").trim_start_matches('.'), value, rows)),
        Json::Number(number) if path == "expiry" || path == "settlement.fund_by" => {
            rows.push((path.into(), format!("{number} ({})", utc(number.to_string().parse().unwrap_or(u64::MAX)))));
        }
        value => rows.push((inert(path), inert(&value.as_str().map_or_else(|| value.to_string(), Into::into)))),
    }
}

fn payoff(deal: &Deal) -> Option<Payoff> {
    let Layout::Collar(collar) = deal.product().layout() else { return None };
    let gains =
        collar.gains(deal.qty, deal.price)?.map(|gain| if deal.side == odw_protocol::Side::Buy { gain } else { -gain });
    // Millionths are near enough for a picture.
    let rough =
        |amount: Amount| amount.times(1_000_000.into()).ok()?.to_string().split('.').next()?.parse::<i128>().ok();
    let (at_floor, at_cap) = (rough(gains[0])?, rough(gains[1])?);
    let (top, span) = (at_floor.max(at_cap), (at_floor - at_cap).abs().max(1));
    Some(Payoff {
        low: collar.strike_low.to_string(),
        high: collar.strike_high.to_string(),
        price: deal.price.as_price(),
        gains: gains.map(|gain| format!("{}{}", gain.plus_sign(), gain.as_money())),
        heights: [at_floor, at_cap, 0].map(|gain| 30 + (top - gain) * 140 / span),
        price_x: 180 + at_floor.abs() * 280 / span,
    })
}

/// `us` is the exporter's dealing code.
pub fn render(deal: &Deal, us: &str, evidence: &str) -> Result<String, Error> {
    let us = &deal.agent.as_ref().map_or(us.into(), |handle| format!("{us}/{handle}"));
    let (mut timeline, mut terms) = (Vec::new(), Vec::new());
    let proof =
        Evidence::parse(evidence).and_then(|parsed| parsed.replay(|step| timeline.push(moment(step, deal, us))));
    // A page of a sealed deal shows no more than its evidence does.
    if let Err(error @ EvidenceError::Sealed { .. }) = &proof {
        return Err(Error::new(
            "sealed",
            format!("a page of deal {} would show its terms, and {error}", deal.short_id()),
        ));
    }
    let stated = deal.untrusted_text.terms.as_ref().or(deal.untrusted_text.product.as_ref());
    stated.and_then(|text| text.parse().ok()).inspect(|stated| flatten("", stated, &mut terms));
    let all_inert = |lines: Vec<String>| lines.iter().map(|line| inert(line)).collect();
    let page = Page {
        deal,
        us,
        summary: inert(&Deal { agent: None, ..deal.clone() }.to_string().replacen("YOU", us, 1)),
        is_proved: proof.is_ok(),
        verdict: inert(&proof.as_ref().map_or_else(|error| format!("INVALID: {error}."), headline)),
        proves: all_inert(
            proof
                .as_ref()
                .map(|proof| {
                    proves(&Proof {
                        product: None,
                        terms: proof.terms.as_ref().map(|_| "those above.".into()),
                        ..proof.clone()
                    })
                })
                .unwrap_or_default(),
        ),
        leaves_open: all_inert(proof.as_ref().map(|proof| leaves_open(proof, false)).unwrap_or_default()),
        timeline,
        terms,
        payoff: payoff(deal),
        trail: deal
            .settlement
            .iter()
            .flat_map(|settlement| &settlement.progress.trail)
            .map(ToString::to_string)
            .collect(),
        // These occur only inside JSON strings, where the escape means the same and cannot close the element.
        evidence: format!("{EVIDENCE_OPENS}{}</script>", evidence.replace('<', "\\u003c")),
    };
    page.render().map_err(|error| Error::new("system", error))
}
