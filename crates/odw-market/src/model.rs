//! Getting the model's files: from a folder, or once from Hugging Face.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use odw_http::Endpoint;
use sha2::{Digest, Sha256};

use crate::MarketError;

const NAME: &str = "sentence-transformers/all-MiniLM-L6-v2";
const REVISION: &str = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41";
/// Each file and its SHA-256. Stored vectors mean nothing under other weights, so no others are taken.
const FILES: [(&str, &str); 3] = [
    ("config.json", "953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41"),
    ("tokenizer.json", "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037"),
    ("model.safetensors", "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db"),
];
const FILE_MAX_BYTES: u64 = 100 << 20;
const SILENCE_MAX: Duration = Duration::from_secs(300);

/// The configuration, the tokenizer and the weights.
pub type Files = [Vec<u8>; 3];

pub async fn obtain(folder: Option<&Path>) -> Result<Files, MarketError> {
    let lacking = |cause: String| {
        MarketError::Setup(format!(
            "the search model cannot be had: {cause}. Put config.json, tokenizer.json and model.safetensors from \
             https://huggingface.co/{NAME} in a folder, and name it with --model"
        ))
    };
    let cache = || dirs::cache_dir().map(|cache| cache.join("odw").join("all-MiniLM-L6-v2"));
    let place =
        folder.map(PathBuf::from).or_else(cache).ok_or_else(|| lacking("this user has no cache folder".into()))?;
    let mut files = Files::default();
    for (content, (name, hash)) in files.iter_mut().zip(FILES) {
        let path = place.join(name);
        // The JSON files in an operator's folder are text, which a copy may have given other line ends.
        let is_good = |bytes: &[u8]| {
            folder.is_some() && name.ends_with(".json") || const_hex::encode(Sha256::digest(bytes)) == hash
        };
        *content = match (std::fs::read(&path), folder) {
            (Ok(bytes), _) if is_good(&bytes) => bytes,
            (Ok(_), Some(_)) => return Err(lacking(format!("{} is another model's, or is damaged", path.display()))),
            (Err(error), Some(_)) => return Err(lacking(format!("{}: {error}", path.display()))),
            (_, None) => {
                let bytes = Some(download(name).await.map_err(lacking)?).filter(|bytes| is_good(bytes));
                let bytes = bytes.ok_or_else(|| lacking(format!("the download of {name} has the wrong checksum")))?;
                odw_disk::create_private_dir(&place)?;
                odw_disk::write_private(&path, &bytes, true)?;
                bytes
            }
        };
    }
    Ok(files)
}

async fn download(name: &str) -> Result<Vec<u8>, String> {
    let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let hub: Endpoint = hub.parse().map_err(|error| format!("HF_ENDPOINT: {error}"))?;
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}").expect("the template is valid");
    let bar = ProgressBar::no_length().with_style(style).with_message(name.to_owned());
    tracing::info!("downloading {name} of {NAME}");
    let mut content = Vec::new();
    let target = format!("/{NAME}/resolve/{REVISION}/{name}");
    let fetched = odw_http::download(&hub, &target, (FILE_MAX_BYTES, SILENCE_MAX), |part, total| {
        total.inspect(|total| bar.set_length(*total));
        bar.inc(part.len() as u64);
        content.extend_from_slice(part);
    })
    .await;
    bar.finish_and_clear();
    fetched.map(|()| content).map_err(|error| error.0)
}
