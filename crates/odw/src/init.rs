//! `odw init`.

use clap::Args;
use odw_handset::{Error, Profile, RelayUrl};
use serde_json::json;

use crate::{Context, block_on, passphrase};

#[derive(Args)]
pub struct Init {
    /// Your dealing code: 2 to 16 letters, digits, `_` or `-`
    #[arg(value_parser = code)]
    code: String,
    /// The relay's URL
    #[arg(long, value_name = "URL")]
    relay: RelayUrl,
    /// Your desk's name, for the directory
    #[arg(long)]
    name: Option<String>,
    /// What shows who you are, for the directory: say, the address of a page of yours that names your key
    #[arg(long, value_name = "TEXT")]
    attestation: Option<String>,
    /// Also write a recovery key to this file; kept offline, it can have your desk suspended if your key is stolen
    #[arg(long, value_name = "FILE")]
    recovery_key: Option<std::path::PathBuf>,
    /// Leave the key unencrypted, for a profile that must start unattended
    #[arg(long)]
    no_passphrase: bool,
    /// Leave DONE and CONFIRM to `odw done` and `odw confirm`
    #[arg(long)]
    manual_confirm: bool,
}

/// Checked here too, so that nobody is asked for a passphrase first.
fn code(typed: &str) -> Result<String, odw_protocol::JsonError> {
    odw_protocol::document::check_code("dealing code", typed.trim()).map(|()| typed.trim().into())
}

pub fn run(init: Init, context: &Context) -> Result<(), Error> {
    let folder = context.folder()?;
    let passphrase = match Profile::key_is_encrypted(&folder)? {
        Some(_) => passphrase::to_unlock(&folder)?,
        None if init.no_passphrase => None,
        None => passphrase::choose()?,
    };
    // It has no passphrase, since it must work when all else is lost, and all that it can do is stop the desk.
    let recovery = init.recovery_key.as_ref().map(|path| odw_disk::KeyFile::open_or_create(path, None)).transpose()?;
    let about = odw_handset::About {
        name: init.name,
        attestation: init.attestation,
        recovery_pk: recovery.map(|key| key.public()),
    };
    let (mut profile, key) = block_on(Profile::init(&folder, init.relay, &init.code, about, passphrase.as_deref()))?;
    if init.manual_confirm {
        profile.settings.manual_confirm = true;
        profile.save()?;
    }
    crate::line::reload(&folder, passphrase.as_deref())?;
    let (settings, encrypted) = (&profile.settings, passphrase.is_some());
    let facts = json!({
        "outcome": "ok", "code": settings.code, "pk": key.public(), "relay": settings.relay, "relay_pk": settings.relay_pk,
        "folder": folder, "encrypted": encrypted,
    });
    context.out.show(&facts, || {
        let guard =
            if encrypted { "encrypted under your passphrase" } else { "NOT encrypted, and readable only by you" };
        let recovery = init.recovery_key.iter().map(|path| {
            format!(
                "Your recovery key is in {}, unencrypted. Move it offline; `odw relay suspend --recovery-key` uses it.",
                path.display()
            )
        });
        let lines = [
            format!(
                "You are {} on {}, whose key {} is now pinned.",
                settings.code,
                settings.relay,
                settings.relay_pk.short()
            ),
            format!("Your key is in {}, {guard}. Back it up: nobody else has it.", folder.display()),
        ];
        lines
            .into_iter()
            .chain(recovery)
            .chain(["Next: `odw call CODE INSTRUMENT`, or `odw tail` to hear calls.".into()])
            .collect()
    });
    Ok(())
}
