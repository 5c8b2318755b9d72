//! Backing up, and moving to PostgreSQL. Each is a copy of every table.

use std::path::Path;

use odw_disk::DiskError;
use odw_sql::{LONG_WORK, Place, Schema, Sql};

use super::Watch;
use crate::{
    StartError, Storage,
    journal::{self, Journal},
    record,
    storage::{KEY_FILE, moved},
};

pub(super) fn vacant(place: &Place, schema: &Schema) -> Result<Sql, StartError> {
    let db = Sql::open(place, schema)?;
    db.set_patience(LONG_WORK);
    db.begin()?;
    if db.is_empty(schema)? {
        Ok(db)
    } else {
        Err(StartError::WouldFork(format!("{place} already holds a {}", schema.format.name)))
    }
}

/// Copies a relay, which may be running, into a new folder of SQLite files. Returns whether its key is among them: one
/// that is kept apart from the data stays apart.
pub fn back_up(storage: &Storage, folder: &Path, watch: Watch<'_>) -> Result<bool, StartError> {
    storage.check_files()?;
    if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(DiskError::at(folder, "it is not empty; a backup takes a folder of its own").into());
    }
    let (journal, record) =
        (Sql::unchanged(&storage.journal, &journal::SCHEMA)?, Sql::unchanged(&storage.record, &record::SCHEMA)?);
    // The folder gets its name last, so one that has it is whole.
    let unfinished = folder.components().as_path().with_added_extension(format!("part-{}", &odw_disk::nonce()[..8]));
    odw_disk::create_private_dir(&unfinished)?;
    let (copy, has_key) = (Storage::new(&unfinished, None, None, None), storage.key == storage.data.join(KEY_FILE));
    let mut fill = || -> Result<(), StartError> {
        // The journal first: whatever has been trimmed from it by then is in the record.
        let marked = vacant(&copy.journal, &journal::SCHEMA)?;
        journal.copy_to(&marked, &journal::SCHEMA, watch)?;
        marked.forget_fact(journal::MOVING)?;
        marked.set_fact(journal::IS_BACKUP, &true).and_then(|()| marked.commit())?;
        if Journal::on(marked)?.relay_key()?.is_none() {
            return Err(DiskError::at(storage.journal.to_string(), "no relay has used this journal").into());
        }
        record.copy_to(&vacant(&copy.record, &record::SCHEMA)?, &record::SCHEMA, watch)?;
        if has_key {
            odw_disk::write_private(&copy.key, odw_disk::read_text(&storage.key)?.as_bytes(), false)?;
        }
        Ok(odw_disk::rename(&unfinished, folder)?)
    };
    fill().map(|()| has_key).inspect_err(|_| drop(std::fs::remove_dir_all(&unfinished)))
}

/// Moves each SQLite store in a stopped relay's folder to where `target` has it. It is safe to repeat. Returns how
/// many it moved.
pub fn move_to(target: &Storage, watch: Watch<'_>) -> Result<usize, StartError> {
    let (source, _stopped, mut moves) =
        (Storage::new(&target.data, None, None, None), odw_disk::lock(&target.data)?, Vec::new());
    // Every target is checked before any is written.
    for (from, to, schema) in
        [(&source.record, &target.record, &record::SCHEMA), (&source.journal, &target.journal, &journal::SCHEMA)]
    {
        let (Place::File(file), Place::Server(_)) = (from, to) else { continue };
        if moved(file).exists() && !file.exists() {
            continue;
        }
        Sql::unchanged(from, schema)?;
        let old = Sql::open(from, schema)?;
        // A mark in both shows a try that copied everything, and stopped before it could rename the file.
        let mark = old.fact::<String>(journal::MOVING)?;
        let is_copied = mark.is_some() && Sql::open(to, schema)?.fact::<String>(journal::MOVING)? == mark;
        if !is_copied {
            vacant(to, schema)?;
        }
        moves.push((file, old, (!is_copied).then_some(to), schema));
    }
    let count = moves.len();
    for (file, old, to, schema) in moves {
        if let Some(to) = to {
            let new = vacant(to, schema)?;
            old.set_fact(journal::MOVING, &odw_disk::nonce()).and_then(|()| old.commit())?;
            old.copy_to(&new, schema, watch)?;
        }
        drop(old);
        odw_disk::rename(file, &moved(file))?;
    }
    Ok(count)
}
