//! `odw verify`, and the words for what a deal proves.

use std::path::{Path, PathBuf};

use clap::Args;
use odw_handset::Error;
use odw_protocol::{
    Amount, PublicKey, Side,
    evidence::{Evidence, EvidenceError, Proof, Signer},
    text::utc,
};
use rayon::prelude::*;
use serde_json::json;

use crate::output::Printer;

#[derive(Args)]
pub struct Verify {
    /// Exported deals or pages, or folders of them
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The key that the relay publishes at /status; a file notarised by any other is refused
    #[arg(long, value_name = "KEY", value_parser = |key: &str| key.trim().to_ascii_lowercase().parse::<PublicKey>())]
    relay_key: Option<PublicKey>,
}

impl Verify {
    fn check(&self, file: &Path) -> Result<Proof, Error> {
        let invalid = |cause: &dyn std::fmt::Display| Error::new("invalid", format!("INVALID: {cause}."));
        let evidence =
            Evidence::parse(crate::page::evidence_in(&odw_disk::read_text(file)?)).map_err(|error| invalid(&error))?;
        let proof = evidence.verify().map_err(|error| match error {
            EvidenceError::Sealed { .. } => Error::new("sealed", format!("NOT PROVED: {error}.")),
            error => invalid(&error),
        })?;
        if self.relay_key.is_some_and(|expected| expected != proof.relay_pk) {
            return Err(invalid(&format!("it was notarised by {}, not by the key that you gave", proof.relay_pk)));
        }
        Ok(proof)
    }

    /// Many files, on every core. Each gets one line.
    fn check_all(&self, out: Printer) -> Result<(), Error> {
        let mut files = Vec::new();
        for path in &self.files {
            let Ok(entries) = path.read_dir() else {
                files.push(path.clone());
                continue;
            };
            let is_export = |path: &PathBuf| {
                path.extension()
                    .is_some_and(|kind| kind.eq_ignore_ascii_case("odw") || kind.eq_ignore_ascii_case("html"))
            };
            files.extend(
                entries.flatten().map(|entry| entry.path()).filter(is_export).chain(crate::export::missing_from(path)),
            );
        }
        files.sort();
        let bar = crate::output::progress("Verifying");
        bar.set_length(files.len() as u64);
        let verdicts: Vec<_> = files
            .par_iter()
            .map(|file| self.check(file).map(|proof| format!("{} {}", headline(&proof), bargain(&proof))))
            .inspect(|_| bar.inc(1))
            .collect();
        drop(bar);
        for (file, verdict) in files.iter().zip(&verdicts) {
            let message = verdict.as_ref().unwrap_or_else(|error| &error.message);
            out.show(&json!({"file": file, "valid": verdict.is_ok(), "message": message}), || {
                vec![format!("{}: {message}", file.display())]
            });
        }
        match (files.len(), verdicts.iter().filter(|verdict| verdict.is_err()).count()) {
            (0, _) => Err(Error::new("invalid", "no exported deal is there")),
            (all, 0) => {
                out.say(&format!("All {all} are valid."));
                Ok(())
            }
            (all, bad) => Err(Error::new("invalid", format!("{bad} of {all} are NOT PROVED"))),
        }
    }
}

pub fn verify(verify: &Verify, out: Printer) -> Result<(), Error> {
    let proof = match &verify.files[..] {
        [file] if !file.is_dir() => verify.check(file)?,
        _ => return verify.check_all(out),
    };
    let (headline, proves, leaves) =
        (headline(&proof), proves(&proof), leaves_open(&proof, verify.relay_key.is_some()));
    let facts = json!({
        "outcome": "ok", "valid": true, "confirmed": proof.tid.is_some(), "message": headline, "proof": proof,
        "proves": proves, "does_not_prove": leaves,
    });
    out.show(&facts, || {
        let section = |title: &str, items: &[String]| {
            [vec![title.to_owned()], items.iter().map(|item| format!("  - {item}")).collect()].concat()
        };
        [vec![headline.clone()], section("It proves:", &proves), section("It does not prove:", &leaves)].concat()
    });
    Ok(())
}

pub fn headline(proof: &Proof) -> String {
    let verdict = match (&proof.tid, proof.differences.as_deref()) {
        (None, _) => "VALID HIT, NOT CONFIRMED: the quote's and the hit's signatures, chain and relay receipts",
        (Some(_), Some([])) => "VALID: both signatures, chain and relay receipts",
        (Some(_), None) => {
            "VALID, IN A SCHEMA THAT THIS PROGRAM CANNOT COMPARE WITH THE HIT: both signatures, chain and relay receipts"
        }
        (Some(_), _) => {
            "VALID, BUT THE SIGNED TERMS ARE NOT THOSE OF THE HIT: both signatures, chain and relay receipts"
        }
    };
    let margin = Amount::from_parts(proof.margin_ms.into(), -3).unwrap_or_default();
    format!(
        "{verdict}. {} arrived {margin} s before the quote expired.",
        if proof.taker == Side::Buy { "MINE" } else { "YOURS" }
    )
}

pub fn who(signer: &Signer) -> String {
    signer.code.clone().unwrap_or_else(|| format!("key {}", signer.pk.short()))
}

fn bargain(Proof { buyer, seller, qty, instrument, price, hit_at, .. }: &Proof) -> String {
    format!("{} bought {qty} {instrument} at {price} from {}, at {}.", who(buyer), who(seller), utc(*hit_at))
}

pub fn proves(proof: &Proof) -> Vec<String> {
    let Proof { buyer, seller, frames, .. } = proof;
    let mut facts = vec![
        bargain(proof),
        format!("The buyer's key is {}, and the seller's is {}.", buyer.pk, seller.pk),
        format!("The quote was firm and live when it was hit, in the order that relay {} signed.", proof.relay_pk),
        format!("None of the {frames} frames was changed, dropped or moved since."),
    ];
    facts.extend(proof.product.iter().map(|product| format!("The quote was for this product: {product}")));
    match (&proof.tid, &proof.terms) {
        (Some(tid), Some(terms)) => facts.push(format!("Both signed these terms as deal {tid}: {terms}")),
        _ if proof.ended => facts.push(format!("The line closed with hit {} unconfirmed.", proof.deal_id)),
        _ => {}
    }
    facts.extend(
        proof.differences.iter().flatten().map(|difference| format!("Those terms depart from the hit. {difference}")),
    );
    facts
}

pub fn leaves_open(proof: &Proof, relay_is_known: bool) -> Vec<String> {
    let mut open = vec!["Who holds each key. A dealing code here is what that key signed for itself.".to_owned()];
    if !relay_is_known {
        let named: Vec<_> =
            [&proof.buyer, &proof.seller].into_iter().filter(|signer| signer.named_the_relay).map(who).collect();
        let vouched = if named.is_empty() { "Neither party".into() } else { named.join(" and ") };
        open.push(format!(
            "That the relay's key is a carrier's. {vouched} named it as the notary; --relay-key checks it."
        ));
    }
    open.push("That the relay's clock was right, or that it delayed nothing.".into());
    if proof.tid.is_none() && !proof.ended {
        open.push("That no CONFIRM came after the last frame in this file.".into());
    }
    open.push("That anything was paid or delivered.".into());
    open
}
