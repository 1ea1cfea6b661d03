//! Model files, from a folder or from the Hugging Face hub by way of the cache that its own clients use.

mod damage;

use atlas_router_core::with_causes;
use damage::is_damaged;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::{
    blocking::{Client, RequestBuilder},
    header::{CONTENT_LENGTH, HeaderMap},
    redirect::Policy,
};
use std::{
    env,
    error::Error,
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

const HUB: &str = "https://huggingface.co";
/// For each read, and not for a whole download. A mirror may be silent while it fetches a large file itself.
const PATIENCE: Duration = Duration::from_secs(300);
/// A renamed model is a redirect or two away.
const MAX_REDIRECTS: usize = 5;

/// The path of `file` in `source`, a folder or an `owner/name` on the hub. Blocks while it downloads.
///
/// A cached file needs no network, unless it is damaged. A download gets its name only once it is whole.
pub fn fetch(source: &str, file: &str) -> Result<PathBuf, String> {
    let fail = |cause: &str| format!("cannot get {file} of {source}: {cause}");
    if Path::new(source).is_dir() {
        let path = Path::new(source).join(file);
        return if path.is_file() { Ok(path) } else { Err(fail("the folder has no such file")) };
    }
    let is_hub_name = |(owner, name): &(&str, &str)| !matches!(*owner, "" | "." | "..") && !name.contains('/');
    let (owner, name) = source
        .split_once('/')
        .filter(is_hub_name)
        .ok_or_else(|| fail("it is neither a folder nor a hub name like owner/model"))?;
    let cache = path_in("HF_HUB_CACHE", "hub").ok_or_else(|| fail("there is no cache folder: set HF_HOME"))?;
    let model = cache.join(format!("models--{owner}--{name}"));
    match cached(&model, file) {
        Some(path) if is_damaged(&path) => {
            let damage = format!("{} is damaged", path.display());
            tracing::warn!("{damage}, and is fetched again");
            let fetched = download(source, file, &model);
            fetched.map_err(|error| fail(&format!("{damage}, and cannot be replaced: {}", with_causes(error.as_ref()))))
        }
        Some(path) => Ok(path),
        None => download(source, file, &model).map_err(|error| fail(&with_causes(error.as_ref()))),
    }
}

/// What `variable` names, or else `name` in the hub clients' home.
fn path_in(variable: &str, name: &str) -> Option<PathBuf> {
    let named = |variable| env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    let home = named("HF_HOME").or_else(|| Some(env::home_dir()?.join(".cache/huggingface")));
    named(variable).or(home.map(|home| home.join(name)))
}

fn cached(model: &Path, file: &str) -> Option<PathBuf> {
    let commit = fs::read_to_string(model.join("refs/main")).ok()?;
    Some(model.join("snapshots").join(commit.trim()).join(file)).filter(|path| path.is_file())
}

fn download(source: &str, file: &str, model: &Path) -> Result<PathBuf, Box<dyn Error>> {
    tracing::info!("fetching {file} of {source}");
    let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| HUB.into());
    let url = format!("{}/{source}/resolve/main/{file}", hub.trim_end_matches('/'));
    let about = describe(&url)?;
    let header = |name: &str| about.get(name)?.to_str().ok();
    let commit = header("x-repo-commit").filter(|commit| commit.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let commit = commit.ok_or("the hub does not say which commit it serves")?;
    let size: Option<u64> =
        header("x-linked-size").or(header(CONTENT_LENGTH.as_str())).and_then(|size| size.parse().ok());

    let path = model.join("snapshots").join(commit).join(file);
    let folder = path.parent().unwrap_or(model);
    fs::create_dir_all(folder)?;
    let mut partial = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
    let response = with_token(Client::builder().timeout(PATIENCE).build()?.get(&url)).send()?.error_for_status()?;
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?;
    let bar = ProgressBar::new(size.unwrap_or(0)).with_style(style).with_finish(ProgressFinish::AndClear);
    let received = io::copy(&mut bar.wrap_read(response), &mut partial)?;
    if size.is_some_and(|size| size != received) {
        return Err("the download was cut short".into());
    }
    partial.as_file().sync_all()?;
    partial.persist(&path)?;
    fs::create_dir_all(model.join("refs"))?;
    fs::write(model.join("refs/main"), commit)?;
    Ok(path)
}

/// The hub's own headers for a file. Those of the store that it redirects large files to lack the commit.
fn describe(url: &str) -> reqwest::Result<HeaderMap> {
    let within_the_hub = Policy::custom(|attempt| {
        let stays = attempt.previous().iter().all(|earlier| earlier.origin() == attempt.url().origin());
        if stays && attempt.previous().len() <= MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
    });
    let client = Client::builder().timeout(PATIENCE).redirect(within_the_hub).build()?;
    let response = with_token(client.head(url)).send()?.error_for_status()?;
    let mut headers = response.headers().clone();
    if response.status().is_redirection() {
        headers.remove(CONTENT_LENGTH);
    }
    Ok(headers)
}

/// A gated model needs the token that the user has logged in with.
fn with_token(request: RequestBuilder) -> RequestBuilder {
    let stored = || fs::read_to_string(path_in("HF_TOKEN_PATH", "token")?).ok();
    let is_wanted = env::var_os("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_none_or(|value| value.is_empty());
    match env::var("HF_TOKEN").ok().or_else(stored) {
        Some(token) if is_wanted && !token.trim().is_empty() => request.bearer_auth(token.trim()),
        _ => request,
    }
}
