//! Measures a program's files from outside. The kernel limits each file's size, but not their sum.

use super::limits::{MAX_SCRATCH_BYTES, MAX_SCRATCH_FILES};
use std::{
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

/// A fast disk takes about the limit's worth in this time.
const MEASURE_EVERY: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(super) struct Gauge {
    pub folder: PathBuf,
    pub process: u32,
}

impl Gauge {
    /// Ends when the files are over a limit.
    pub async fn until_overfull(&self) {
        loop {
            tokio::time::sleep(MEASURE_EVERY).await;
            if self.is_overfull().await {
                return;
            }
        }
    }

    pub async fn is_overfull(&self) -> bool {
        let gauge = self.clone();
        tokio::task::spawn_blocking(move || gauge.measure()).await.unwrap_or(false)
    }

    fn measure(&self) -> bool {
        let process = Path::new("/proc").join(self.process.to_string());
        let mut sizes = HashMap::new();
        let mut count = |file: fs::Metadata| sizes.insert(file.ino(), file.len());
        for file in files_in(&self.folder).take(MAX_SCRATCH_FILES + 1) {
            count(file);
        }
        // A file that has lost its name, or never had one, keeps its space while it is open.
        for file in files_in(&process.join("fd")).filter(|file| file.is_file() && file.nlink() == 0) {
            count(file);
        }
        let is_over = sizes.len() > MAX_SCRATCH_FILES || sizes.values().sum::<u64>() > MAX_SCRATCH_BYTES;
        // So does one that is only mapped, and its size cannot be read.
        is_over || self.deleted_and_mapped(&process).iter().any(|inode| !sizes.contains_key(inode))
    }

    fn deleted_and_mapped(&self, process: &Path) -> Vec<u64> {
        /// A line of `maps` has the addresses, the rights, the offset, the device, the inode and the path.
        const INODE_COLUMN: usize = 4;
        let maps = fs::read(process.join("maps")).unwrap_or_default();
        let maps = String::from_utf8_lossy(&maps);
        let folder = self.folder.file_name().unwrap_or_default().to_string_lossy();
        let deleted = maps.lines().filter(|line| line.ends_with("(deleted)") && line.contains(&*folder));
        deleted.filter_map(|line| line.split_whitespace().nth(INODE_COLUMN)?.parse().ok()).collect()
    }
}

fn files_in(folder: &Path) -> impl Iterator<Item = fs::Metadata> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| fs::metadata(entry.path()).ok())
}
