//! `odw key`: backing a profile up, and restoring it.

use std::path::PathBuf;

use clap::Subcommand;
use odw_handset::{Error, Profile};

use crate::{Context, passphrase};

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Write your key, wallet, settings and agents to one encrypted file
    Backup {
        /// The file; one that is already there is never replaced
        file: PathBuf,
    },
    /// Make this profile from such a file; its deals come back from the relay and the chain
    Restore {
        /// The file
        file: PathBuf,
    },
}

pub fn run(command: KeyCommand, context: &Context) -> Result<(), Error> {
    let (folder, needed) = (context.folder()?, || {
        Error::new("passphrase", "a backup is always encrypted; run this on a terminal, or set ODW_PASSPHRASE")
    });
    let message = match command {
        KeyCommand::Backup { file } => {
            let (profile, own) = (Profile::open(&folder)?, passphrase::to_unlock(&folder)?);
            // A backup whose passphrase was mistyped would be found out too late.
            profile.unlock(own.as_deref())?;
            let passphrase = own.map_or_else(passphrase::choose, |own| Ok(Some(own)))?.ok_or_else(needed)?;
            odw_disk::write_private(&file, profile.back_up(&passphrase)?.as_bytes(), false)?;
            let agents: String = (profile.agents_here()?.into_iter())
                .map(|(papers, here)| match here {
                    Some(_) => format!(" It holds agent {} too.", papers.policy.handle),
                    None => format!(
                        " It LACKS agent {}, whose home is not here; back that up where it is.",
                        papers.policy.handle
                    ),
                })
                .collect();
            format!(
                "Wrote {}. With its passphrase, it is all that anyone needs to deal as {} and to spend from its wallet.{agents}",
                file.display(),
                profile.settings.code
            )
        }
        KeyCommand::Restore { file } => {
            let text = odw_disk::read_text(&file)?;
            let profile = Profile::restore(&folder, &text, &passphrase::existing()?.ok_or_else(needed)?)?;
            format!(
                "{} is restored. Stop any other handset on this key; `odw status` then reads its deals back.",
                profile.settings.code
            )
        }
    };
    context.out.say(&message);
    Ok(())
}
