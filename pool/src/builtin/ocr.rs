//! Tesseract as a tool: the text in a request's images, for a model that cannot see.

use super::upright::upright;
use crate::{
    limits::Turn,
    tool::{
        Context, Effort, Run, Tool, answer_from_readings, images_in, limited_command, read_settings, reading_images,
    },
};
use atlas_router_core::{Abilities, Failure, FailureKind, Needs, Reply, image};
use serde::Deserialize;
use std::{io, path::Path, process::Stdio, sync::Arc, time::Duration};
use tokio::{io::AsyncWriteExt, sync::OnceCell};

/// For one image. A page takes a few seconds.
const TIMEOUT: Duration = Duration::from_secs(30);
/// One block of text, which keeps an item and its price on one line. The default would read them as two columns.
const PAGE_LAYOUT: &str = "6";
/// Room for the largest image that is taken, and several languages.
const MAX_MEMORY_BYTES: u64 = 1 << 30;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    languages: Option<Languages>,
}

/// A list, or Tesseract's own "eng+deu".
#[derive(Deserialize)]
#[serde(untagged, expecting = "languages is a list, such as [\"eng\", \"deu\"]")]
enum Languages {
    Joined(String),
    Listed(Vec<String>),
}

struct Ocr {
    /// Joined by plus signs.
    languages: String,
    is_installed: OnceCell<()>,
}

pub(super) fn build(settings: toml::Table, _folder: &Path) -> Result<Arc<dyn Tool>, String> {
    let languages = match read_settings::<Settings>(settings)?.languages {
        None => "eng".into(),
        Some(Languages::Joined(joined)) => joined,
        Some(Languages::Listed(listed)) => listed.join("+"),
    };
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !languages.split('+').all(is_name) {
        return Err("a language is one of Tesseract's names, such as eng or chi_sim".into());
    }
    Ok(Arc::new(Ocr { languages, is_installed: OnceCell::new() }))
}

/// What it prints, or `None` if it fails.
async fn tesseract(arguments: &[&str], input: &[u8]) -> io::Result<Option<String>> {
    let mut command = limited_command("tesseract", &["TESSDATA_PREFIX"], MAX_MEMORY_BYTES, TIMEOUT);
    let mut child = command.env("OMP_THREAD_LIMIT", "1").args(arguments).stdin(Stdio::piped()).spawn()?;
    let stdin = child.stdin.take();
    // If it stops reading, its exit status says so.
    let feed = async move { stdin?.write_all(input).await.ok() };
    let (_, output) = tokio::time::timeout(TIMEOUT, async { tokio::join!(feed, child.wait_with_output()) }).await?;
    let output = output?;
    Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned()))
}

impl Ocr {
    async fn check_installed(&self) -> Result<(), Failure> {
        let listed = tesseract(&["--list-langs"], &[]).await.ok().flatten();
        let missing = "Tesseract is not installed: on Debian, it is the package tesseract-ocr";
        let listed = listed.ok_or_else(|| FailureKind::NotReady.because(missing))?;
        match self.languages.split('+').find(|language| listed.lines().all(|line| line != *language)) {
            Some(language) => Err(FailureKind::NotReady.because(format!("Tesseract lacks the language {language}"))),
            None => Ok(()),
        }
    }

    /// Tesseract takes what is no image for a list of files and addresses to read, so nothing else must reach it.
    async fn read(&self, url: &str, turn: Turn) -> Result<String, Failure> {
        let image =
            image::from_url(url).map_err(|cause| FailureKind::Unfit.because(format!("not called, since {cause}")))?;
        // What is no JPEG goes to Tesseract as it is. The decoding goes on if the caller leaves, so it keeps the turn.
        let turned = tokio::task::spawn_blocking(move || (upright(&image).unwrap_or(image), turn)).await;
        let (image, _turn) = turned.map_err(|error| FailureKind::ToolDown.because(error))?;
        match tesseract(&["stdin", "stdout", "-l", &self.languages, "--psm", PAGE_LAYOUT], &image).await {
            Ok(Some(text)) => Ok(text),
            Ok(None) => Err(FailureKind::Unfit.because("not called, since Tesseract cannot decode the image")),
            Err(error) => Err(FailureKind::ToolDown.because(format!("Tesseract: {error}"))),
        }
    }
}

#[async_trait::async_trait]
impl Tool for Ocr {
    async fn run(&self, run: Run<'_>) -> Result<Reply, Failure> {
        self.prepare(run.context).await?;
        let mut readings = Vec::new();
        for url in images_in(run.prompt)? {
            let turn = run.context.resources.processor.wait(run.context.caller).await;
            readings.push(self.read(&url.to_str(), turn).await?);
            run.meter.count_use().await?;
        }
        answer_from_readings(run, "ocr", readings).await
    }

    async fn prepare(&self, _context: Context<'_>) -> Result<(), Failure> {
        self.is_installed.get_or_try_init(|| self.check_installed()).await.copied()
    }

    async fn try_out(&self, context: Context<'_>) -> Result<String, Failure> {
        self.prepare(context).await.map(|()| format!("Tesseract reads {}", self.languages))
    }

    fn effort(&self, needs: &Needs) -> Effort {
        Effort { turns: 1, uses: needs.images, helper_calls: 0, helper_reads: 0 }
    }

    fn abilities(&self, model: Abilities) -> Abilities {
        reading_images(model)
    }
}
