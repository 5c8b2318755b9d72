//! Search: relevance first, and a record on chain to decide between listings that are about as relevant.
#![allow(clippy::float_arithmetic, reason = "these are scores, not money")]

use odw_chain::parse_address;
use odw_protocol::market::{Found, Kind, Score, Search, Track};

use crate::{
    MarketError, Ruling, Shared,
    listing::{TAGS_MAX, tag_of},
    malformed,
};

/// The most points that each part can give.
const SEMANTIC_POINTS: f32 = 860.0;
const KEYWORD_POINTS: f32 = 40.0;
const USAGE_POINTS: f32 = 50.0;
const SUCCESS_POINTS: f32 = 50.0;
const VERIFIED_POINTS: f32 = 50.0;
/// The BM25 score, and the number of counterparties, that earn half of their points.
const KEYWORD_HALF: f32 = 12.0;
const USAGE_HALF: f32 = 10.0;
const QUERY_MAX_CHARS: usize = 500;
const RESULTS_DEFAULT: usize = 10;
const RESULTS_MAX: usize = 50;

#[allow(clippy::cast_possible_truncation, reason = "it is clamped to a few hundred")]
fn points(most: f32, share: f32) -> u32 {
    (most * share.clamp(0.0, 1.0)).round() as u32
}

/// Eight sums at once, which the compiler keeps in one register.
fn cosine(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; 8];
    for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sums.iter().sum()
}

fn score(kind: Kind, nearness: f32, bm25: f32, track: Track, is_verified: bool) -> Score {
    let [dealt, good, bad] = [track.counterparties, track.succeeded, track.failed].map(|count| count as f32);
    let is_verifier = kind == Kind::Verifier;
    let (semantic, keyword) = (points(SEMANTIC_POINTS, nearness), points(KEYWORD_POINTS, bm25 / (bm25 + KEYWORD_HALF)));
    let usage = if is_verifier { 0 } else { points(USAGE_POINTS, dealt / (dealt + USAGE_HALF)) };
    // As if each had one success and one failure, so that a newcomer starts in the middle and one deal proves little.
    let success = points(SUCCESS_POINTS, (good + 1.0) / (good + bad + 2.0));
    let verified = if is_verifier && is_verified { points(VERIFIED_POINTS, 1.0) } else { 0 };
    Score { total: semantic + keyword + usage + success + verified, semantic, keyword, usage, success, verified }
}

impl Shared {
    pub(crate) fn search(&self, kind: Kind, search: &Search) -> Result<Vec<Found>, MarketError> {
        let (query, limit) =
            (search.query.as_deref().unwrap_or_default().trim(), search.limit.unwrap_or(RESULTS_DEFAULT));
        let spec = search.spec.as_deref().map(parse_address).transpose().map_err(malformed)?;
        let tags: Vec<_> = search.tags.iter().map(|tag| tag_of(tag)).filter(|tag| !tag.is_empty()).collect();
        let problem = match () {
            () if spec.is_some() && kind != Kind::Verifier => "only search_verifiers takes a `spec`".into(),
            () if !tags.is_empty() && kind != Kind::Contract => "only search_contracts takes `tags`".into(),
            () if query.is_empty() && spec.is_none() => {
                format!("give a `query`{}", if kind == Kind::Verifier { ", a `spec` or both" } else { "" })
            }
            () if tags.len() > TAGS_MAX => format!("a search takes {TAGS_MAX} tags at most"),
            () if query.chars().count() > QUERY_MAX_CHARS => {
                format!("a query takes {QUERY_MAX_CHARS} characters at most")
            }
            () if !(1..=RESULTS_MAX).contains(&limit) => format!("`limit` is from 1 to {RESULTS_MAX}"),
            () => String::new(),
        };
        if !problem.is_empty() {
            return Err(malformed(problem));
        }
        let wanted = if query.is_empty() { Vec::new() } else { self.encoder.encode(query)? };
        let (standing, catalogue) = (self.standing(), self.catalogue.lock());
        let keywords = catalogue.keyword_scores(kind, query)?;
        let mut ranked = Vec::new();
        for (place, listing) in
            catalogue.listings.iter().enumerate().filter(|(_, listing)| listing.kind == kind && listing.is_shown())
        {
            let ruling = standing.rulings.get(&listing.address).copied();
            let fits = spec.is_none_or(|spec| spec.is_zero() || listing.specs.contains(&spec))
                && tags.iter().all(|tag| listing.words.tags.contains(tag));
            if fits && ruling != Some(Ruling::Hidden) {
                let (track, bm25) = (
                    standing.tracks.get(&(kind, listing.address)).copied().unwrap_or_default(),
                    keywords.get(&place).copied(),
                );
                let score =
                    score(kind, cosine(&wanted, &listing.vector), bm25.unwrap_or_default(), track, ruling.is_some());
                ranked.push((score, track, ruling.is_some(), listing));
            }
        }
        ranked.sort_unstable_by_key(|(score, .., listing)| (std::cmp::Reverse(score.total), listing.address));
        let found = ranked.into_iter().take(limit).map(|(score, record, is_verified, listing)| {
            let (code, pk) = listing.dealer.clone().unzip();
            let (address, specs) =
                (listing.address.to_string(), listing.specs.iter().map(ToString::to_string).collect());
            Found { address, code, pk, specs, is_verified, record, score, untrusted_text: listing.words.clone() }
        });
        Ok(found.collect())
    }
}
