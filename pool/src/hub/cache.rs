//! One model's folder in the cache, laid out as the hub's own clients have it.

use super::{
    Result,
    client::{Listing, is_sha256},
    damage,
    name::{is_commit, is_hex},
};
use sha2::{Digest, Sha256};
use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
};
use tempfile::NamedTempFile;

/// Has a folder of files for each commit.
const SNAPSHOTS: &str = "snapshots";
/// Has an empty file for each that the hub lacks.
const ABSENT: &str = ".no_exist";
/// Has the SHA-256 of each file that the router has downloaded. The hub's clients do not know this folder.
const HASHES: &str = ".sha256";
const WEIGHT_EXTENSIONS: [&str; 2] = ["safetensors", "bin"];
/// Large enough that hashing, and not the system calls, takes the time.
const READ_BUFFER_BYTES: usize = 1 << 18;

pub(super) struct Cache {
    folder: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, model: &str) -> Self {
        Self { folder: root.join(format!("models--{}", model.replace('/', "--"))) }
    }

    /// What a revision stood for when it was first downloaded.
    pub fn commit_of(&self, revision: &str) -> Option<String> {
        if is_commit(revision) {
            return Some(revision.into());
        }
        let noted = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        Some(noted.trim().to_owned()).filter(|commit| is_hex(commit))
    }

    pub fn note_commit(&self, revision: &str, commit: &str) -> io::Result<()> {
        write(&self.folder.join("refs").join(revision), commit)
    }

    pub fn path(&self, commit: &str, file: &str) -> PathBuf {
        self.within(SNAPSHOTS, commit, file)
    }

    pub fn has_snapshot(&self, commit: &str) -> bool {
        self.folder.join(SNAPSHOTS).join(commit).is_dir()
    }

    pub fn has_weights(&self, commit: &str) -> bool {
        let files = fs::read_dir(self.folder.join(SNAPSHOTS).join(commit)).into_iter().flatten().flatten();
        let is_weights = |path: PathBuf| WEIGHT_EXTENSIONS.iter().any(|kind| path.extension() == Some(kind.as_ref()));
        files.map(|file| file.path()).any(is_weights)
    }

    pub fn is_known_absent(&self, commit: &str, file: &str) -> bool {
        self.within(ABSENT, commit, file).is_file()
    }

    pub fn note_absent(&self, commit: &str, file: &str) -> io::Result<()> {
        write(&self.within(ABSENT, commit, file), "")
    }

    /// Whether a file is not in its format, or is no longer what was downloaded.
    pub fn is_damaged(&self, commit: &str, file: &str) -> bool {
        let path = self.path(commit, file);
        let has_changed = |hash: String| sha256(&path).ok() != Some(hash);
        damage::is_damaged(&path) || self.known_hash(commit, file).is_some_and(has_changed)
    }

    /// The hub's clients keep a large file under its hash, and link to it.
    fn known_hash(&self, commit: &str, file: &str) -> Option<String> {
        let linked = || Some(fs::read_link(self.path(commit, file)).ok()?.file_name()?.to_str()?.to_owned());
        fs::read_to_string(self.within(HASHES, commit, file)).ok().or_else(linked).filter(|hash| is_sha256(hash))
    }

    /// The file gets its name only once it is whole, and is what the hub said it would be.
    pub fn store(&self, commit: &str, file: &str, listing: &Listing, mut content: impl Read) -> Result<PathBuf> {
        let path = self.path(commit, file);
        let mut partial = partial_beside(&path)?;
        let received = io::copy(&mut content, &mut partial)?;
        if listing.size.is_some_and(|size| size != received) {
            return Err("the download was cut short".into());
        }
        let hash = sha256(partial.path())?;
        if listing.sha256.as_ref().is_some_and(|listed| *listed != hash) {
            return Err("the download does not have the hash that the hub lists".into());
        }
        partial.as_file().sync_all()?;
        write(&self.within(HASHES, commit, file), &hash)?;
        partial.persist(&path)?;
        Ok(path)
    }

    fn within(&self, part: &str, commit: &str, file: &str) -> PathBuf {
        self.folder.join(part).join(commit).join(file)
    }
}

/// It has the usual permissions, since a cache may be shared.
fn partial_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    tempfile::Builder::new().make_in(folder, |path| File::create_new(path))
}

/// Another process that shares the cache sees all of the text or none.
fn write(path: &Path, text: &str) -> io::Result<()> {
    let mut partial = partial_beside(path)?;
    partial.write_all(text.as_bytes())?;
    partial.persist(path)?;
    Ok(())
}

fn sha256(path: &Path) -> io::Result<String> {
    let mut file = BufReader::with_capacity(READ_BUFFER_BYTES, File::open(path)?);
    let mut hash = Sha256::new();
    while !file.fill_buf()?.is_empty() {
        hash.update(file.buffer());
        file.consume(file.buffer().len());
    }
    Ok(hex::encode(hash.finalize()))
}
