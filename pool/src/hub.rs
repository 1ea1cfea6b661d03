//! Model files, from a folder or from the Hugging Face hub by way of its cache.

use atlas_router_core::with_causes;
use hf_hub::{
    HFClientSync,
    progress::{DownloadEvent, ProgressEvent, ProgressHandler},
};
use indicatif::{ProgressBar, ProgressStyle};
use std::path::{Path, PathBuf};

/// The path of `file` in `source`, a folder or an `owner/name` on the hub. Blocks while it downloads.
///
/// A cached file needs no network. The hub client gives a download its name only once it is whole.
pub fn fetch(source: &str, file: &str) -> Result<PathBuf, String> {
    let fail = |cause: String| format!("cannot get {file} of {source}: {cause}");
    if Path::new(source).is_dir() {
        let path = Path::new(source).join(file);
        return if path.is_file() { Ok(path) } else { Err(fail("the folder has no such file".into())) };
    }
    let (owner, name) = source
        .split_once('/')
        .filter(|(owner, name)| !matches!(*owner, "" | "." | "..") && !name.contains('/'))
        .ok_or_else(|| fail("it is neither a folder nor a hub name like owner/model".into()))?;
    let repository = HFClientSync::new().map_err(|error| fail(with_causes(&error)))?.model(owner, name);
    if let Ok(path) = repository.download_file().filename(file).local_files_only(true).send() {
        return Ok(path);
    }
    tracing::info!("fetching {file} of {source}");
    let bar = ProgressBar::no_length();
    if let Ok(style) = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}") {
        bar.set_style(style);
    }
    let path = repository.download_file().filename(file).progress(Download(bar.clone())).send();
    bar.finish_and_clear();
    path.map_err(|error| fail(with_causes(&error)))
}

struct Download(ProgressBar);

impl ProgressHandler for Download {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => self.0.set_position(files.iter().map(|f| f.bytes_completed).sum()),
            DownloadEvent::AggregateProgress { bytes_completed, .. } => self.0.set_position(*bytes_completed),
            DownloadEvent::Complete => {}
        }
    }
}
