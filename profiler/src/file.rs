//! Output that is whole or absent, and that is private if it holds queries.

use crate::{Error, Result};
use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

/// The mode of a file that holds queries or replies.
pub const OWNER_ONLY: u32 = 0o600;
/// The mode of any other new file, which the umask narrows.
const ANYONE: u32 = 0o666;
/// The bits of a mode that let others use a file.
const GROUP_AND_OTHERS: u32 = 0o077;

/// Replaces `path` only once `write` has succeeded and the bytes are on disk.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    replace(path, ANYONE, write).map_err(|error| Error::file(path, error))
}

/// As `write_atomically`, for a file that only its owner may read.
pub fn write_privately(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    replace(path, OWNER_ONLY, write).map_err(|error| Error::file(path, error))
}

/// Takes away what others may do with an existing file.
pub fn make_private(path: &Path) -> Result<()> {
    let mode = fs::metadata(path).map_err(|error| Error::file(path, error))?.permissions().mode();
    if mode & GROUP_AND_OTHERS == 0 {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(mode & !GROUP_AND_OTHERS))
        .map_err(|error| Error::file(path, format!("it cannot be made readable by its owner alone: {error}")))
}

fn replace(path: &Path, mode: u32, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    // A device or a pipe, such as /dev/stdout, is written to and not replaced.
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return write(&mut File::create(path)?);
    }

    // Of a symbolic link, it is the file behind it that is replaced.
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    // A rename is atomic only within one file system.
    let folder = target.parent().unwrap_or(Path::new("."));
    let create = |path: &Path| File::options().write(true).create_new(true).mode(mode).open(path);
    let temporary = tempfile::Builder::new().make_in(folder, create)?;

    let mut writer = BufWriter::new(temporary);
    write(&mut writer)?;
    let temporary = writer.into_inner()?;
    if let Some(existing) = existing.filter(|_| mode != OWNER_ONLY) {
        temporary.as_file().set_permissions(existing.permissions())?;
    }
    temporary.as_file().sync_all()?;
    temporary.persist(target)?;
    Ok(())
}
