//! `odw doctor`: each thing that dealing relies on, tried for real. It starts the handset if none is running.

use std::{os::unix::fs::PermissionsExt, time::Instant};

use odw_chain::{
    At, amount_of,
    contracts::{TEMPLATES, shared_address},
    markets,
};
use odw_handset::{
    Error, Profile,
    api::{DealerView, Nothing, Request, Who},
    settlement::ChainSettings,
    tasks::market_status,
};
use odw_protocol::{Amount, limits::SKEW_MAX_MS};
use serde::Serialize;
use serde_json::json;

use crate::{Context, block_on, line, passphrase};

const CLOCK_GOOD_WITHIN_MS: u64 = 2_000;
const CHAIN_STALE_AFTER_SECONDS: u64 = 300;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Health {
    Ok,
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    health: Health,
    message: String,
}

type Finding = Result<(Health, String), Error>;

fn keys(profile: &Profile) -> Finding {
    let (key, folder) = (profile.public_key()?.short(), profile.folder());
    if std::fs::metadata(folder).map_err(crate::system)?.permissions().mode() & 0o077 != 0 {
        return Ok((Health::Fail, format!("others can read {0}; run chmod 700 '{0}'", folder.display())));
    }
    let is_encrypted = Profile::key_is_encrypted(folder)? == Some(true);
    if is_encrypted && passphrase::given().is_none() {
        return Ok((Health::Ok, format!("key {key} is encrypted; set ODW_PASSPHRASE to try opening it")));
    }
    profile.unlock(passphrase::given().as_deref())?;
    Ok((Health::Ok, format!("key {key} opens, and is {}", if is_encrypted { "encrypted" } else { "not encrypted" })))
}

async fn relay_and_clock(profile: &Profile) -> [Finding; 2] {
    let (url, asked) = (&profile.settings.relay, Instant::now());
    let status = match url.status().await {
        Ok(status) => status,
        Err(error) => return [Err(error), Ok((Health::Warn, "not compared, since the relay did not answer".into()))],
    };
    let (took, off) = (asked.elapsed().as_millis(), status.now.abs_diff(odw_disk::wall_clock()));
    let relay = match status.relay_pk == profile.settings.relay_pk {
        true => (
            Health::Ok,
            format!(
                "{url} answered in {took} ms with the pinned key; frames not yet in its record: {}",
                status.unshipped
            ),
        ),
        false => (
            Health::Fail,
            format!(
                "{url} has key {}, not the pinned {}; ask its carrier why",
                status.relay_pk.short(),
                profile.settings.relay_pk.short()
            ),
        ),
    };
    let clock = match off {
        ..CLOCK_GOOD_WITHIN_MS => (Health::Ok, format!("within {off} ms of relay time")),
        CLOCK_GOOD_WITHIN_MS..SKEW_MAX_MS => {
            (Health::Warn, format!("{} s off relay time, which quotes use instead; turn on NTP", off / 1000))
        }
        _ => (Health::Fail, format!("{} s off relay time, which skews an agent's day; turn on NTP", off / 1000)),
    };
    [Ok(relay), Ok(clock)]
}

fn link(profile: &Profile) -> Finding {
    let mut handset = match line::reach(profile.folder(), |_| Ok(passphrase::given())) {
        Err(error) if error.code == "passphrase" => {
            return Ok((Health::Warn, "the handset is not running; `odw line start` unlocks it".into()));
        }
        reached => reached?,
    };
    let status = handset
        .request(Request::Status(Nothing {}))?
        .status
        .ok_or_else(|| Error::new("version", "the handset gave no status"))?;
    if let Some(trouble) = status.fault.or(status.link_error).or(status.barred.map(|bar| format!("this key is {bar}")))
    {
        return Ok((Health::Fail, trouble));
    }
    let listed = handset
        .request(Who { text: Some(status.pk.to_string()), after: None })?
        .dealers
        .and_then(|mut found| found.pop());
    let wallet = profile.settings.wallet.map(|wallet| wallet.address.to_string());
    Ok(match listed {
        None => (Health::Fail, "the directory does not list this key; run `odw init` again".into()),
        Some(DealerView { barred: Some(bar), .. }) => (Health::Fail, format!("this key is {bar}")),
        Some(listed) if listed.wallet != wallet => {
            (Health::Fail, "the directory shows another wallet than the profile's; run `odw wallet link`".into())
        }
        Some(_) if status.polling => {
            (Health::Warn, "connected by polling, since something on the way blocks WebSockets".into())
        }
        Some(_) => (
            Health::Ok,
            format!(
                "connected as {}, with {}",
                status.code,
                wallet.map_or("no wallet".into(), |wallet| format!("wallet {wallet} linked"))
            ),
        ),
    })
}

async fn rpc(profile: &Profile, chain: &ChainSettings) -> Finding {
    let rpc = chain.provider()?;
    rpc.check_chain(chain.chain_id).await?;
    chain.check_finality().await?;
    let (head, mut notes) = (rpc.block(At::Latest).await?, Vec::new());
    let age = (odw_disk::wall_clock() / 1000).saturating_sub(head.timestamp);
    notes.extend(
        (age > CHAIN_STALE_AFTER_SECONDS && !rpc.is_local()).then(|| format!("its newest block is {age} s old")),
    );
    for (template, address) in TEMPLATES.into_iter().filter_map(|template| Some((template, shared_address(template)?)))
    {
        notes.extend(
            (!rpc.holds(address, template, At::Latest).await?)
                .then(|| format!("`odw deploy {template:?}` has not been run")),
        );
    }
    match profile.settings.wallet {
        None => notes.push("no wallet is linked; `odw wallet new` makes one".into()),
        Some(wallet) if amount_of(rpc.balance(wallet.address).await?, 18) == Amount::ZERO => {
            notes.push("the wallet has no coin for gas".into())
        }
        Some(_) => {}
    }
    let found = format!("chain {} at block {}, through {}", chain.chain_id, head.number, chain.rpc.origin());
    Ok(if notes.is_empty() {
        (Health::Ok, found)
    } else {
        (Health::Warn, format!("{found}, but {}", notes.join("; ")))
    })
}

async fn oracle(chain: &ChainSettings) -> Finding {
    let Some(oracle) = chain.oracle else { return Ok((Health::Ok, "none is allowed, so no collars are dealt".into())) };
    if chain.provider()?.code(oracle, At::Latest).await?.is_empty() {
        return Ok((Health::Fail, format!("{oracle} holds no contract; `odw chain set --oracle` changes it")));
    }
    chain.price_service()?.latest(markets::feed("XAU-USD").unwrap_or_default()).await?;
    Ok((Health::Ok, format!("{} gives prices", chain.hermes.origin())))
}

pub fn run(context: &Context) -> Result<(), Error> {
    let profile = Profile::open(&context.folder()?)?;
    let mut findings = vec![("keys", keys(&profile))];
    let link = link(&profile);
    block_on(async {
        findings.extend(["relay", "clock"].into_iter().zip(relay_and_clock(&profile).await));
        findings.push(("link", link));
        match &profile.settings.chain {
            Some(chain) => findings.extend([("rpc", rpc(&profile, chain).await), ("oracle", oracle(chain).await)]),
            None => findings.push((
                "rpc",
                Ok((Health::Ok, "no chain is set, so deals are free-form; `odw chain set` sets one".into())),
            )),
        }
        if let Some(market) = &profile.settings.market {
            findings.push((
                "market",
                market_status(market)
                    .await
                    .map(|status| (Health::Ok, format!("{market} has {} listings", status.listings))),
            ));
        }
        Ok(())
    })?;
    let check = |(name, finding): (_, Finding)| {
        let (health, message) = finding.unwrap_or_else(|error| (Health::Fail, error.message));
        Check { name, health, message }
    };
    let checks: Vec<_> = findings.into_iter().map(check).collect();
    let word = |health| ["ok", "WARN", "FAIL"][health as usize];
    context.out.show(&json!({"checks": checks}), || {
        checks.iter().map(|check| format!("{:<4}  {:<6}  {}", word(check.health), check.name, check.message)).collect()
    });
    match checks
        .iter()
        .filter(|check| check.health == Health::Fail)
        .map(|check| check.name)
        .collect::<Vec<_>>()
        .join(", ")
    {
        none if none.is_empty() => Ok(()),
        failed => Err(Error::new("unhealthy", format!("these checks failed: {failed}"))),
    }
}
