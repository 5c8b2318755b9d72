//! `odw export`: one deal or a whole period, as evidence or as a page; or a line's transcript.

use std::{
    fs::File,
    io::BufWriter,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use clap::Args;
use odw_disk::DiskError;
use odw_handset::{
    Error,
    api::{self, DealFilter, Reply},
    local::Connection,
};
use odw_protocol::evidence::Evidence;
use serde_json::json;

use crate::{
    Context,
    deals::{Sheet, each_page},
    line, output, page,
};

#[derive(Args)]
#[group(skip)]
pub struct Export {
    /// A deal's id, or the start of it; leave it out for every deal that fits --from, --to and --with
    #[arg(conflicts_with_all = ["from", "to", "with"], required_unless_present_any = ["output", "line"])]
    tid: Option<String>,
    /// Instead, every frame of one line, with or without a deal: its id, or the code of an open one
    #[arg(long, conflicts_with_all = ["tid", "from", "to", "with", "html", "disclose"])]
    line: Option<String>,
    #[command(flatten)]
    filter: DealFilter,
    /// The file to write [default: standard output], or for a period the folder
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write a page that any browser shows, with the evidence inside it
    #[arg(long)]
    html: bool,
    /// Include a sealed line's key, so that whoever holds the file can read and verify that one conversation
    #[arg(long)]
    disclose: bool,
    /// The exporter's dealing code.
    #[arg(skip)]
    us: String,
    /// Replace a file that holds something else
    #[arg(long)]
    force: bool,
}

impl Export {
    fn fetch(&self, handset: &mut Connection, tid: &str) -> Result<(String, Reply), Error> {
        let mut reply = handset.request(api::Export { tid: tid.into(), disclose: self.disclose })?;
        let evidence = output::escape_json(&reply.evidence.take().unwrap_or_default());
        match reply.deal.as_ref().filter(|_| self.html) {
            Some(deal) => Ok((page::render(deal, &self.us, &evidence)?, reply)),
            None => Ok((evidence, reply)),
        }
    }

    /// An earlier export of the same deal may be replaced. Nothing else is, without --force.
    fn check_is_free(&self, path: &Path, text: &str) -> Result<(), Error> {
        let named = |text: &str| {
            Evidence::parse(page::evidence_in(text)).ok().map(|evidence| (evidence.conv, evidence.hit_seq))
        };
        let is_same_deal = |old: String| old.is_empty() || named(&old).is_some_and(|deal| Some(deal) == named(text));
        match path.exists() && !(path.is_file() && (self.force || odw_disk::read_text(path).is_ok_and(is_same_deal))) {
            true => Err(taken(path)),
            false => Ok(()),
        }
    }
}

const INDEX_FILE: &str = "deals.csv";

fn file_stem(tid: &str, deal_id: &str) -> String {
    if tid.is_empty() { deal_id.replace(':', "-") } else { tid.into() }
}

/// The files that an exported folder's index lists, and that are not there.
pub fn missing_from(folder: &Path) -> Vec<PathBuf> {
    let rows =
        csv::Reader::from_path(folder.join(INDEX_FILE)).into_iter().flat_map(csv::Reader::into_records).flatten();
    let listed = rows.filter_map(|row| Some(folder.join(file_stem(row.get(1)?, row.get(2)?)).with_extension("odw")));
    listed.filter(|file| !file.exists() && !file.with_extension("html").exists()).collect()
}

fn taken(path: &Path) -> Error {
    Error::new("file_exists", format!("{} holds something else; choose another name, or pass --force", path.display()))
}

pub fn run(export: Export, context: &Context) -> Result<(), Error> {
    let export = &Export { us: odw_handset::Profile::open(&context.folder()?)?.settings.code, ..export };
    let mut handset = line::connect(context)?;
    let (text, reply) = match (&export.tid, &export.line) {
        (Some(tid), _) => export.fetch(&mut handset, tid)?,
        (None, Some(line)) => {
            let mut reply = handset.request(api::Request::Transcript(api::OnLine { line: line.clone() }))?;
            (output::escape_json(&reply.evidence.take().unwrap_or_default()), reply)
        }
        (None, None) => {
            return period(export, export.output.as_deref().unwrap_or(Path::new(".")), &mut handset, context);
        }
    };
    let Some(path) = &export.output else {
        output::write(&text);
        return Ok(());
    };
    export.check_is_free(path, &text)?;
    odw_disk::write_private(path, text.as_bytes(), true)?;
    let message = format!("Wrote {}. {}", path.display(), reply.message);
    context.out.say_with(&message, json!({"file": path, "deal": reply.deal}));
    Ok(())
}

fn period(export: &Export, folder: &Path, handset: &mut Connection, context: &Context) -> Result<(), Error> {
    if folder
        .extension()
        .is_some_and(|kind| ["odw", "html", "json"].iter().any(|known| kind.eq_ignore_ascii_case(known)))
    {
        return Err(Error::usage("say which deal goes in that file; with no id, -o names a folder for a whole period"));
    }
    let index = folder.join(INDEX_FILE);
    if index.exists() && !export.force {
        return Err(taken(&index));
    }
    odw_disk::create_private_dir(folder)?;
    // The index gets its name last, so a folder that has one is whole.
    let unfinished = folder.join("deals.csv.part");
    let create = |path: &Path| {
        File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(path)
            .map_err(|error| DiskError::at(path, error))
    };
    let (mut sheet, bar, mut count) =
        (Sheet::new(BufWriter::new(create(&unfinished)?))?, output::progress("Exporting"), 0);
    each_page(
        handset,
        api::Deals { filter: export.filter.clone(), ..api::Deals::default() },
        |handset, deals, total| {
            bar.set_length(total);
            for deal in deals {
                let name = file_stem(&deal.tid.map(|tid| tid.to_string()).unwrap_or_default(), &deal.deal_id);
                let (path, (text, _)) = (
                    folder.join(name).with_extension(if export.html { "html" } else { "odw" }),
                    export.fetch(handset, &deal.deal_id)?,
                );
                export.check_is_free(&path, &text)?;
                odw_disk::write_private(&path, text.as_bytes(), true)?;
                bar.inc(1);
            }
            count += deals.len();
            sheet.add(deals)
        },
    )?;
    odw_disk::rename(&unfinished, &index)?;
    drop(bar);
    let message = format!(
        "Deals written to {}: {count}. deals.csv lists them, and `odw verify` checks the folder.",
        folder.display()
    );
    context.out.say_with(&message, json!({"folder": folder, "deals": count}));
    Ok(())
}
