//! What the index of `documents` leaves on the disk.

use super::{DOCUMENTS, check_tool, site};
use crate::harness::*;
use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

/// With the folders among them.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| files_in(&path).into_iter().chain([path])).collect()
}

fn is_in_cache(site: &Site, word: &str) -> bool {
    let mut contents = files_in(&site.path("cache")).into_iter().filter_map(|path| fs::read(path).ok());
    contents.any(|bytes| String::from_utf8_lossy(&bytes).to_lowercase().contains(word))
}

#[tokio::test]
async fn text_leaves_the_cache_with_its_document_and_only_the_owner_can_read_it() {
    let (_upstream, site) = site("", DOCUMENTS).await;
    fs::create_dir_all(site.path("cache/atlas-router")).unwrap();
    for file in ["db", "db-wal"] {
        site.write(&format!("cache/atlas-router/documents-1-0123456789abcdef.{file}"), "okapi");
    }
    for (file, word) in [("kept", "quokka"), ("changed", "walrus"), ("deleted", "zebu")] {
        site.write(&format!("notes/{file}.md"), format!("{word} ").repeat(5000));
    }
    let cached = || ["okapi", "quokka", "walrus", "zebu", "yak"].map(|word| is_in_cache(&site, word));
    assert!(check_tool(&site).await.0);
    site.write("notes/added.md", "yak");
    assert!(check_tool(&site).await.0);
    assert_eq!(cached(), [false, true, true, true, true]);
    for path in files_in(&site.path("cache/atlas-router")) {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }

    // A copy may keep both the size and the date of the file that it replaces.
    let changed = site.path("notes/changed.md");
    let date = fs::metadata(&changed).unwrap().modified().unwrap();
    fs::write(&changed, "badger ".repeat(5000)).unwrap();
    fs::File::open(&changed).unwrap().set_modified(date).unwrap();
    fs::remove_file(site.path("notes/deleted.md")).unwrap();
    assert_has(&check_tool(&site).await.1, "of 3 files");
    assert_eq!(cached(), [false, true, false, false, true]);

    fs::remove_dir_all(site.path("notes")).unwrap();
    assert!(!check_tool(&site).await.0);
    assert_eq!(cached(), [false; 5]);
}

#[tokio::test]
async fn a_mounted_config_map_is_read_again_when_it_is_swapped_or_its_index_is_damaged() {
    let (_upstream, site) = site("", DOCUMENTS).await;
    symlink("..data/a.md", site.path("notes/a.md")).unwrap();
    for (version, word) in [("..1", "walrus"), ("..2", "badger")] {
        fs::create_dir(site.path(&format!("notes/{version}"))).unwrap();
        site.write(&format!("notes/{version}/a.md"), word);
        symlink(version, site.path("notes/..new")).unwrap();
        fs::rename(site.path("notes/..new"), site.path("notes/..data")).unwrap();
        assert_eq!(check_tool(&site).await, (true, "1 passages of 1 files".into()));
    }
    assert_eq!(["walrus", "badger"].map(|word| is_in_cache(&site, word)), [false, true]);

    let index = files_in(&site.path("cache")).into_iter().find(|path| path.ends_with("index.db")).unwrap();
    fs::write(index, "no database").unwrap();
    assert_eq!(check_tool(&site).await, (true, "1 passages of 1 files".into()));
}
