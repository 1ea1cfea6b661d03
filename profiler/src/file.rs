//! Output that is whole or absent.

use crate::{Error, Result};
use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::Path,
};

/// Replaces `path` only once `write` has succeeded and the bytes are on disk.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let attempt = || {
        let existing = fs::metadata(path).ok();
        // A device or a pipe, such as /dev/stdout, is written to and not replaced.
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return write(&mut File::create(path)?);
        }
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let folder = target.parent().unwrap_or(Path::new("."));
        let mut file = BufWriter::new(tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?);
        write(&mut file)?;
        let file = file.into_inner()?;
        if let Some(existing) = existing {
            file.as_file().set_permissions(existing.permissions())?;
        }
        file.as_file().sync_all()?;
        Ok(file.persist(target).map(drop)?)
    };
    attempt().map_err(|error| Error::file(path, error))
}
