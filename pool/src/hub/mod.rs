//! Model files, from a folder or from the Hugging Face hub by way of the cache that its own clients use.

mod cache;
mod client;
mod damage;
mod name;
mod settings;

use atlas_router_core::with_causes;
use cache::Cache;
use client::{Client, Listing};
use name::{MAIN, Name};
use settings::Settings;
use std::{
    error::Error,
    path::{Component, Path, PathBuf},
};

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

/// The path of `file` in `source`: a folder, or `owner/name` or `owner/name@revision` on the hub. Blocks while it
/// downloads.
///
/// A cached file needs no network, unless it is damaged. A download gets its name only once it is whole.
pub fn fetch(source: &str, file: &str) -> Result<PathBuf, String> {
    let missing = || format!("cannot get {file} of {source}: there is no such file");
    locate(source, file, Need::Required)?.ok_or_else(missing)
}

/// As `fetch`, for a file that a model may lack.
pub(crate) fn fetch_optional(source: &str, file: &str) -> Result<Option<PathBuf>, String> {
    locate(source, file, Need::Optional)
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Required,
    Optional,
}

fn locate(source: &str, file: &str, need: Need) -> Result<Option<PathBuf>, String> {
    let fail = |cause: &str| format!("cannot get {file} of {source}: {cause}");
    // An index of weights names further files, and anyone may have written it.
    if !stays_inside(file) {
        return Err(fail("it is outside the model's folder"));
    }
    if Path::new(source).is_dir() {
        return Ok(Some(Path::new(source).join(file)).filter(|path| path.is_file()));
    }
    let found = Repository::open(source).and_then(|repository| repository.locate(file, need));
    found.map_err(|error| fail(&with_causes(error.as_ref())))
}

fn stays_inside(path: &str) -> bool {
    !path.is_empty() && Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
}

/// One revision of a model on the hub.
struct Repository<'a> {
    name: Name<'a>,
    settings: Settings,
    cache: Cache,
    /// What the revision stands for, if that is known yet. Every file comes from this commit.
    commit: Option<String>,
}

impl<'a> Repository<'a> {
    fn open(source: &'a str) -> Result<Self> {
        let name = Name::parse(source).ok_or("it is neither a folder nor a hub name like owner/model")?;
        let settings = Settings::from_environment();
        let cache = Cache::new(settings.cache.as_deref().ok_or("there is no cache folder: set HF_HOME")?, name.model);
        let mut commit = cache.commit_of(name.revision);
        // A pin governs downloads. A machine that makes none runs the copy that it was given.
        if settings.is_offline && name.is_pinned && !cache.has_snapshot(name.revision) {
            commit = cache.commit_of(MAIN);
        }
        Ok(Self { name, settings, cache, commit })
    }

    fn locate(&self, file: &str, need: Need) -> Result<Option<PathBuf>> {
        let Some(commit) = &self.commit else { return self.download(file) };
        let path = self.cache.path(commit, file);
        if path.is_file() {
            return if self.cache.is_damaged(commit, file) { self.replace(file, &path) } else { Ok(Some(path)) };
        }
        if need == Need::Required {
            return self.download(file);
        }
        if self.settings.is_offline || self.cache.is_known_absent(commit, file) {
            return Ok(None);
        }
        // Weights are fetched last, so a model that has them was whole, and must load without the hub.
        let was_whole = self.cache.has_weights(commit);
        match self.download(file) {
            Err(error) if was_whole => {
                tracing::warn!("{} is loaded without {file}, which is not cached: {error}", self.name.model);
                Ok(None)
            }
            downloaded => downloaded,
        }
    }

    fn replace(&self, file: &str, path: &Path) -> Result<Option<PathBuf>> {
        let damage = format!("{} is damaged", path.display());
        tracing::warn!("{damage}, and is fetched again");
        match self.download(file) {
            Ok(Some(path)) => Ok(Some(path)),
            Ok(None) => Err(format!("{damage}, and cannot be replaced: the hub has no such file").into()),
            Err(error) => Err(format!("{damage}, and cannot be replaced: {}", with_causes(error.as_ref())).into()),
        }
    }

    /// `None` if the hub has no such file.
    fn download(&self, file: &str) -> Result<Option<PathBuf>> {
        if self.settings.is_offline {
            return Err("it is not in the cache, and HF_HUB_OFFLINE forbids a download".into());
        }
        let client = Client::new(&self.settings, self.name.model);
        let Some(listing) = self.look_up(&client, file)? else {
            if let Some(commit) = &self.commit {
                // A cache that cannot be written only means that the hub is asked again.
                self.cache.note_absent(commit, file).ok();
            }
            return Ok(None);
        };
        tracing::info!("fetching {file} of {}", self.name.model);
        let commit = self.commit.as_ref().unwrap_or(&listing.commit);
        let path = self.cache.store(commit, file, &listing, client.open(&listing)?)?;
        if self.commit.is_none() {
            self.cache.note_commit(self.name.revision, commit)?;
        }
        Ok(Some(path))
    }

    /// A branch is asked for by name, which every mirror serves, unless it has moved on from the cached files.
    fn look_up(&self, client: &Client, file: &str) -> Result<Option<Listing>> {
        let listing = client.look_up(self.name.revision, file)?;
        let Some(commit) = self.commit.as_ref().filter(|commit| *commit != self.name.revision) else {
            return Ok(listing);
        };
        match listing {
            Some(listing) if listing.commit == *commit => Ok(Some(listing)),
            _ => client.look_up(commit, file),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn an_optional_file_needs_the_hub_only_until_the_model_is_whole_or_it_is_known_to_be_absent() {
        let folder = tempfile::tempdir().unwrap();
        // Every request fails before it is sent.
        let settings = Settings { endpoint: "nowhere".into(), is_offline: false, ..Settings::from_environment() };
        let name = Name::parse("some/model").unwrap();
        let cache = Cache::new(folder.path(), name.model);
        let repository = Repository { name, settings, cache, commit: Some("abc".into()) };
        assert!(repository.locate("a.json", Need::Optional).is_err());
        repository.cache.note_absent("abc", "a.json").unwrap();
        assert_eq!(repository.locate("a.json", Need::Optional).unwrap(), None);

        let weights = repository.cache.path("abc", "model.safetensors");
        fs::create_dir_all(weights.parent().unwrap()).unwrap();
        fs::write(weights, "").unwrap();
        assert_eq!(repository.locate("b.json", Need::Optional).unwrap(), None);
        assert!(repository.locate("b.json", Need::Required).is_err());
    }
}
