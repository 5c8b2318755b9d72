//! `odw line install`: the handset as a systemd user service, so that calls ring and deals settle after a reboot.

use std::path::Path;

use odw_handset::{Error, Profile};

use crate::{Context, system};

/// One word of a unit file, in which nothing is expanded.
fn word(text: &str) -> Result<String, Error> {
    if text.contains(char::is_control) {
        return Err(Error::usage("a path with a control character cannot go in a unit file"));
    }
    Ok(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%")))
}

fn unit(profile: &Profile, program: &Path) -> Result<String, Error> {
    let (folder, code) = (profile.folder(), &profile.settings.code);
    let home = word(&format!("ODW_HOME={}", folder.parent().unwrap_or(folder).display()))?;
    let (program, name) = (word(&program.display().to_string())?, folder.file_name().unwrap_or_default().display());
    Ok(format!(
        "[Unit]\nDescription=ODW handset of {code}\n\n\
         [Service]\nEnvironment={home}\nExecStart={program} --as {name} line start --foreground\nRestart=on-failure\nRestartSec=5\n\n\
         [Install]\nWantedBy=default.target\n"
    ))
}

pub fn install(context: &Context) -> Result<(), Error> {
    let profile = Profile::open(&context.folder()?)?;
    if Profile::key_is_encrypted(profile.folder())? == Some(true) {
        return Err(Error::new(
            "passphrase",
            "a service cannot ask for this key's passphrase; run `odw line start` after each reboot",
        ));
    }
    let config = dirs::config_dir().filter(|_| cfg!(target_os = "linux"));
    let units = config
        .ok_or_else(|| {
            Error::new("system", "this needs systemd; have your service manager run `odw line start --foreground`")
        })?
        .join("systemd/user");
    let name = format!("odw-{}.service", profile.settings.code.replace('/', ".").to_ascii_lowercase());
    odw_disk::create_private_dir(&units)?;
    odw_disk::write_private(
        &units.join(&name),
        unit(&profile, &std::env::current_exe().map_err(system)?)?.as_bytes(),
        true,
    )?;
    context.out.say(&format!(
        "Wrote {}. Start it with: odw line stop; systemctl --user enable --now {name}",
        units.join(&name).display()
    ));
    Ok(())
}
