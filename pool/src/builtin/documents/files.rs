//! The documents in a folder, each listed once.

use super::passages::Format;
use std::{
    collections::{HashSet, VecDeque},
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

pub(super) struct Document {
    /// Within the folder, as a citation gives it.
    pub name: String,
    /// With no link in it.
    pub path: PathBuf,
    pub format: Format,
    /// It differs once the file has changed, even if a copy has kept its size and its date.
    pub stamp: String,
}

/// `folder` has no link in its path. A link within it is followed as long as it leads to something else within it.
pub(super) fn list(folder: &Path) -> Vec<Document> {
    let mut walk = Walk { folder, waiting: [folder.into()].into(), seen: HashSet::new(), documents: Vec::new() };
    while let Some(path) = walk.waiting.pop_front() {
        if let Err(error) = walk.visit(&path) {
            tracing::warn!("{} is left out of the documents: {error}", path.display());
        }
    }
    walk.documents
}

struct Walk<'a> {
    folder: &'a Path,
    /// Links wait at the back, so that a file which has a name of its own is cited by it.
    waiting: VecDeque<PathBuf>,
    /// The device and the inode of each visited path. A folder is entered once, however many links lead to it.
    seen: HashSet<(u64, u64)>,
    documents: Vec<Document>,
}

impl Walk<'_> {
    fn visit(&mut self, path: &Path) -> io::Result<()> {
        let metadata = fs::metadata(path)?;
        let format = Format::of(path).filter(|_| metadata.is_file());
        if format.is_none() && !metadata.is_dir() {
            return Ok(());
        }
        let target = path.canonicalize()?;
        let within = target.strip_prefix(self.folder).map_err(|_| io::Error::other("it leads out of the folder"))?;
        if is_private(within) {
            return Err(io::Error::other("it leads to a hidden file"));
        }
        if !self.seen.insert((metadata.dev(), metadata.ino())) {
            return Ok(());
        }
        let Some(format) = format else { return self.enter(path) };
        let name = path.strip_prefix(self.folder).map_err(io::Error::other)?;
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        let stamp = format!("{name:?} {} {:?} {changed:?}", metadata.len(), metadata.modified()?);
        self.documents.push(Document { name: name.to_string_lossy().into(), path: target, format, stamp });
        Ok(())
    }

    fn enter(&mut self, path: &Path) -> io::Result<()> {
        let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
        entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        entries.sort_by_key(fs::DirEntry::file_name);
        let (links, others): (Vec<_>, Vec<_>) =
            entries.iter().map(fs::DirEntry::path).partition(|path| path.is_symlink());
        self.waiting.extend(links);
        for path in others.into_iter().rev() {
            self.waiting.push_front(path);
        }
        Ok(())
    }
}

/// A hidden name, as in `.git/config`. Kubernetes keeps a volume's files in a folder that starts with two dots.
fn is_private(path: &Path) -> bool {
    path.iter().map(|name| name.as_encoded_bytes()).any(|name| name.starts_with(b".") && !name.starts_with(b".."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn links_are_followed_within_the_folder_and_each_file_is_listed_once() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().canonicalize().unwrap().join("notes");
        for file in ["..2026/a.md", "..2026/deep/b.md", "real/c.md", ".git/config", "../notes-2/secret.md"] {
            fs::create_dir_all(folder.join(file).parent().unwrap()).unwrap();
            fs::write(folder.join(file), "Text").unwrap();
        }
        for (link, target) in [
            ("..data", "..2026"),
            ("a.md", "..data/a.md"),
            ("deep", "..data/deep"),
            ("also.md", "real/c.md"),
            ("again", "real"),
            ("real/up", ".."),
            ("loop.md", "loop.md"),
            ("config.md", ".git/config"),
            ("out.md", "../notes-2/secret.md"),
            ("out", "../notes-2"),
        ] {
            symlink(target, folder.join(link)).unwrap();
        }
        fs::hard_link(folder.join("real/c.md"), folder.join("real/same.md")).unwrap();
        assert!(std::process::Command::new("mkfifo").arg(folder.join("pipe.md")).status().unwrap().success());
        let names: Vec<String> = list(&folder).into_iter().map(|document| document.name).collect();
        assert_eq!(names, ["real/c.md", "a.md", "deep/b.md"]);
        assert!(Format::Text.read(&folder.join("pipe.md")).is_err());
    }
}
