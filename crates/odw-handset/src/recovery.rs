//! Giving a restored relay back what it may have lost of ours.

use std::{collections::BTreeSet, time::Duration};

use odw_protocol::{
    Json, Millis,
    document::{Document, Posture},
    limits::RECEIPTS_MAX_PER_POST,
    message::Receipt,
};

use crate::{
    About, Error,
    chores::{Chore, Errands, unhurried},
    dealer::Query,
    policy::Papers,
};

/// The relay may be busy with every handset at once, and an agent has to wait for its desk.
const RETRIES: (u32, Duration) = (30, Duration::from_secs(2));

/// What the ledger knows, and the relay may not.
#[derive(Debug, Default)]
pub struct Recovery {
    /// When the relay was restored.
    pub restored_at: Millis,
    /// Those of our earlier calls, newest first, in one list for each restore that they came before.
    pub receipts: Vec<Vec<Receipt>>,
    /// A desk's dealing code, and what it registered with it.
    pub desk: Option<(String, About)>,
    /// What a desk's agents do without it.
    pub posture: Option<Posture>,
    /// The nonces of the mandates that a desk has revoked.
    pub revoked: BTreeSet<String>,
    /// An agent's own papers.
    pub papers: Option<Papers>,
    /// Our signed wallet links, oldest first.
    pub links: Vec<Json>,
}

/// Passes over a refusal that no later try would mend, such as that of an expired mandate.
async fn unless_final<T, F: Future<Output = Result<T, Error>>>(post: impl Fn() -> F) -> Result<(), Error> {
    const FINAL: [&str; 5] = ["bad_signature", "code_taken", "mandate_invalid", "stale_document", "suspended"];
    match unhurried(post).await {
        Err(error) if !FINAL.contains(&error.code.as_str()) => Err(error),
        _ => Ok(()),
    }
}

impl Errands {
    /// Returns whether the relay has it all.
    pub(crate) async fn recover(&self, recovery: &Recovery) -> bool {
        for _ in 0..RETRIES.0 {
            let (registered, shown) =
                tokio::join!(self.register_again(recovery), self.show_receipts(&recovery.receipts));
            if registered.and(shown).is_ok() {
                return true;
            }
            tokio::time::sleep(RETRIES.1).await;
        }
        false
    }

    /// A restore loses only the conversations just before it, so each list ends at the first page of which the relay
    /// knows all. Those of an earlier restore are shown again, since this one may have lost the bars on them.
    async fn show_receipts(&self, lists: &[Vec<Receipt>]) -> Result<(), Error> {
        for receipts in lists {
            for page in receipts.chunks(RECEIPTS_MAX_PER_POST) {
                if unhurried(|| self.relay.show_receipts(page)).await?.lost == 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    async fn register_again(&self, recovery: &Recovery) -> Result<(), Error> {
        let key = &self.signer.key;
        let listing = self.relay.look_up(&Query::Key(key.public())).await?;
        if let Some((code, about)) = recovery.desk.as_ref().filter(|_| listing.is_none()) {
            unless_final(|| self.register_now("desk", |ts| about.sign(key, code, ts))).await?;
        }
        let (mandate, posture, link) =
            listing.map(|listing| (listing.mandate, listing.posture, listing.evm_link)).unwrap_or_default();
        for nonce in &recovery.revoked {
            unless_final(|| self.revoke(nonce)).await?;
        }
        let published = posture.and_then(|signed| Posture::verify(&signed).ok());
        if let Some(ours) = recovery.posture.as_ref().filter(|ours| published.is_none_or(|theirs| theirs.ts < ours.ts))
        {
            unless_final(|| self.register_now("posture", |ts| Posture { ts, ..ours.clone() }.sign(key))).await?;
        }
        if let Some(papers) = recovery.papers.as_ref().filter(|papers| mandate.as_ref() != Some(&papers.policy.mandate))
        {
            unless_final(|| self.run(Chore::Countersign(Box::new(papers.clone())))).await?;
        }
        // Each goes in its turn, so that nobody can replay one later. A listed link that we do not know is newer than
        // the key backup that this profile came from.
        let mut links = recovery.links.iter();
        if link.is_none_or(|listed| links.any(|ours| *ours == listed)) {
            for ours in links {
                unless_final(|| self.relay.register("evmlink", ours)).await?;
            }
        }
        Ok(())
    }
}
