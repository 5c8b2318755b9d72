//! `odw relay backup`, `restore`, `check` and `move`.

use std::path::Path;

use odw_handset::Error;
use odw_relay::{
    StartError, Storage,
    upkeep::{self, Restored, Watch},
};
use serde_json::json;

use crate::output::{self, Printer};

fn with_bar<T>(what: &'static str, work: impl FnOnce(Watch<'_>) -> Result<T, StartError>) -> Result<T, Error> {
    let bar = output::progress(what);
    work(&mut |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    })
    .map_err(|error| Error::new("relay", error))
}

pub fn back_up(storage: &Storage, folder: &Path, out: Printer) -> Result<(), Error> {
    let has_key = with_bar("Backing up", |watch| upkeep::back_up(storage, folder, watch))?;
    let key =
        if has_key { "It holds the relay's key, so guard it." } else { "The key is kept apart, and is not in it." };
    out.say(&format!("Wrote {0}. {key} `odw relay check --data {0}` verifies it.", folder.display()));
    Ok(())
}

pub fn restore(storage: &Storage, backup: Option<&Path>, out: Printer) -> Result<(), Error> {
    let restored = with_bar("Restoring", |watch| upkeep::restore(storage, backup, watch))?;
    let Restored { closed, halted, documents, .. } = restored;
    let message = format!(
        "Restored, and pub/revocations says so. Conversations closed: {closed}. Agents halted until their operators lift: \
         {halted}. Documents recovered from the record: {documents}. Repeat any suspension that is missing, then `odw relay serve`."
    );
    out.say_with(&message, json!({"restored": restored}));
    Ok(())
}

pub fn check(storage: &Storage, out: Printer) -> Result<(), Error> {
    let found = with_bar("Checking", |watch| upkeep::check(storage, watch))?;
    let counts =
        format!("{} frames in {} conversations, and {} documents", found.frames, found.conversations, found.documents);
    let is_sound = found.faults == 0;
    out.show(&found, || if is_sound { vec![format!("SOUND: {counts}.")] } else { found.examples.clone() });
    if is_sound {
        Ok(())
    } else {
        Err(Error::new("damaged", format!("DAMAGED. Faults among {counts}: {}", found.faults)))
    }
}

pub fn move_to(target: &Storage, out: Printer) -> Result<(), Error> {
    if matches!(target.record, odw_sql::Place::File(_)) {
        return Err(Error::usage("say where to: --journal URL moves everything, and --record URL only the record"));
    }
    let message = match with_bar("Moving", |watch| upkeep::move_to(target, watch))? {
        0 => "It was already moved.",
        _ => {
            "Moved. Give `odw relay serve` the same flags. The old files end in .moved, and must never be served again."
        }
    };
    out.say(message);
    Ok(())
}
