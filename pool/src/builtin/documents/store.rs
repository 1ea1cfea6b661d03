//! Where indexes are kept: for each folder of documents, a folder in the user's cache that only its owner can read.
//!
//! An index is never changed. A draft takes its place whole, so no text outlasts its document in a free page or a log.

use sha2::{Digest, Sha256};
use std::{
    ffi::OsStr,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

/// It is part of a store's name, so a release that changes the tables or the passages makes its own.
const VERSION: u32 = 2;
const PREFIX: &str = "documents-";
/// Holds the path of the documents, and is locked while they are indexed.
const SOURCE: &str = "source";
const INDEX: &str = "index.db";
const DRAFT: &str = "draft.db";
const PRIVATE_FOLDER: u32 = 0o700;
const PRIVATE_FILE: u32 = 0o600;

pub(super) struct Store {
    path: PathBuf,
    _lock: File,
}

impl Store {
    /// Waits for any other process that is indexing the same folder.
    pub fn lock(documents: &Path) -> io::Result<Self> {
        let cache = cache().ok_or_else(|| io::Error::other("there is no cache folder for its index: set HOME"))?;
        let source = documents.as_os_str().as_bytes();
        let path = cache.join(format!("{PREFIX}{VERSION}-{:.16}", hex::encode(Sha256::digest(source))));
        let open = || {
            DirBuilder::new().recursive(true).mode(PRIVATE_FOLDER).create(&path)?;
            let mut lock = open_private(&path.join(SOURCE))?;
            lock.lock()?;
            lock.write_all(source)?;
            // A run that was killed may have left one.
            remove(&path.join(DRAFT))?;
            io::Result::Ok(lock)
        };
        let lock = open().map_err(|error| io::Error::other(format!("its index, in {}: {error}", path.display())))?;
        Ok(Self { path, _lock: lock })
    }

    pub fn index(&self) -> PathBuf {
        self.path.join(INDEX)
    }

    /// There is none when the store has just been locked.
    pub fn draft(&self) -> PathBuf {
        self.path.join(DRAFT)
    }

    pub fn publish_draft(&self) -> io::Result<()> {
        File::open(self.draft())?.sync_all()?;
        fs::rename(self.draft(), self.index())
    }
}

/// Removes the indexes that nothing will bring up to date: those of earlier versions, and of folders that are gone.
pub(super) fn remove_abandoned() {
    let Some(Ok(entries)) = cache().map(fs::read_dir) else { return };
    for path in entries.flatten().map(|entry| entry.path()).filter(|path| is_abandoned(path)) {
        if let Err(error) = remove(&path) {
            tracing::warn!("{} has the text of old documents, and cannot be removed: {error}", path.display());
        }
    }
}

fn is_abandoned(path: &Path) -> bool {
    let version = || path.file_name()?.to_str()?.strip_prefix(PREFIX)?.split_once('-')?.0.parse::<u32>().ok();
    match version() {
        Some(VERSION) => fs::read(path.join(SOURCE)).is_ok_and(|source| is_gone(Path::new(OsStr::from_bytes(&source)))),
        Some(version) => version < VERSION,
        None => false,
    }
}

/// The path is empty for a moment while a store is made.
fn is_gone(documents: &Path) -> bool {
    documents.is_absolute() && matches!(documents.try_exists(), Ok(false))
}

fn cache() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("atlas-router"))
}

fn open_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(PRIVATE_FILE).open(path)
}

fn remove(path: &Path) -> io::Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
