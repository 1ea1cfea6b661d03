//! Requests to the hub.

use super::{
    Result,
    name::{is_commit, is_hex},
    settings::Settings,
};
use crate::values::web_url;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::{
    Method, StatusCode, Url,
    blocking::{self, Response},
    redirect::Policy,
};
use std::{io::Read, time::Duration};

/// A network that drops packets must not hold up a model that is cached.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A renamed model is a redirect or two away.
const MAX_REDIRECTS: usize = 5;
/// The tag of a large file is its SHA-256. That of a small one is Git's hash, which is shorter.
const SHA256_DIGITS: usize = 64;

pub(super) struct Client<'a> {
    settings: &'a Settings,
    model: &'a str,
}

/// What the hub says of a file.
pub(super) struct Listing {
    url: Url,
    pub commit: String,
    pub size: Option<u64>,
    pub sha256: Option<String>,
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a Settings, model: &'a str) -> Self {
        Self { settings, model }
    }

    /// `None` if the hub has no such file.
    pub fn look_up(&self, revision: &str, file: &str) -> Result<Option<Listing>> {
        // The store that large files are redirected to does not say the commit.
        let within_the_hub = Policy::custom(|attempt| {
            let stays = attempt.previous().iter().all(|earlier| earlier.origin() == attempt.url().origin());
            if stays && attempt.previous().len() <= MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
        });
        let url = self.url(revision, file).ok_or("HF_ENDPOINT must be an http:// or https:// address")?;
        let response = self.send(Method::HEAD, &url, within_the_hub, self.settings.look_up_timeout)?;
        let header = |name: &str| response.headers().get(name)?.to_str().ok();
        match response.status() {
            StatusCode::NOT_FOUND if header("x-error-code") == Some("RevisionNotFound") => {
                return Err(format!("the hub has no revision {revision}").into());
            }
            StatusCode::NOT_FOUND => return Ok(None),
            status => check(status)?,
        }
        let commit = header("x-repo-commit").filter(|commit| is_hex(commit));
        let commit = commit.ok_or("the hub does not say which commit it serves")?;
        if is_commit(revision) && is_commit(commit) && !commit.eq_ignore_ascii_case(revision) {
            return Err(format!("the hub serves the commit {commit} in place of {revision}").into());
        }
        // The length and the tag of a redirect are not the file's.
        let own = |name: &str| header(name).filter(|_| response.status().is_success());
        let size = header("x-linked-size").or(own("content-length")).and_then(|size| size.parse().ok());
        let tag = header("x-linked-etag").or(own("etag")).map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
        let sha256 = tag.filter(|tag| is_sha256(tag)).map(str::to_lowercase);
        Ok(Some(Listing { url, commit: commit.into(), size, sha256 }))
    }

    /// The file's content, with a bar that shows how much has been read.
    pub fn open(&self, listing: &Listing) -> Result<impl Read> {
        let response = self.send(Method::GET, &listing.url, Policy::default(), self.settings.download_timeout)?;
        check(response.status())?;
        let size = listing.size.unwrap_or(0);
        let bar = if self.settings.shows_progress { ProgressBar::new(size) } else { ProgressBar::hidden() };
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?;
        Ok(bar.with_style(style).with_finish(ProgressFinish::AndClear).wrap_read(response))
    }

    fn url(&self, revision: &str, file: &str) -> Option<Url> {
        let mut url = web_url(&self.settings.endpoint)?;
        let segments = self.model.split('/').chain(["resolve", revision]).chain(file.split('/'));
        url.path_segments_mut().ok()?.pop_if_empty().extend(segments);
        Some(url)
    }

    /// An error leaves out the address, since that of a store is signed.
    fn send(&self, method: Method, url: &Url, redirects: Policy, timeout: Duration) -> Result<Response> {
        let client = blocking::ClientBuilder::from(crate::http_client())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(timeout)
            .redirect(redirects);
        let mut request = client.build()?.request(method, url.clone());
        if let Some(token) = &self.settings.token {
            request = request.bearer_auth(token);
        }
        Ok(request.send().map_err(reqwest::Error::without_url)?)
    }
}

pub(super) fn is_sha256(text: &str) -> bool {
    text.len() == SHA256_DIGITS && is_hex(text)
}

fn check(status: StatusCode) -> Result<()> {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            Err(format!("the hub answers {status}: check the name, and set HF_TOKEN if the model is gated").into())
        }
        _ if status.is_client_error() || status.is_server_error() => Err(format!("the hub answers {status}").into()),
        _ => Ok(()),
    }
}
