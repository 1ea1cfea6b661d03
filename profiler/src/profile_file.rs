//! The file of a profile.
//!
//! It is `MAGIC`, the format version (4 bytes, little endian), the SHA-256 of the body, and the body: MessagePack with
//! named fields. The body of format 1 is a `Profile`, and that of format 2 a `TaskProfile`.

use crate::{Error, Profile, Result, tasks::TaskProfile, write_atomically};
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use std::{fs::File, io::Read, path::Path};

/// Tells a profile from any other file.
const MAGIC: &[u8; 8] = b"ATLASPRF";
pub(crate) const WHOLE_FORMAT: u32 = 1;
/// The newest that this release reads.
const TASKS_FORMAT: u32 = 2;
/// The size of a SHA-256.
const CHECKSUM_BYTES: usize = 32;
/// How much of the checksum names a profile: short enough to read out.
const DIGEST_BYTES: usize = 6;

/// What can be published and served.
#[derive(Clone, Debug, PartialEq)]
pub enum ProfileFile {
    Whole(Box<Profile>),
    /// Made where there were no questions to learn from. Those stay on the default model.
    Tasks(TaskProfile),
}

impl From<Profile> for ProfileFile {
    fn from(profile: Profile) -> Self {
        Self::Whole(profile.into())
    }
}

impl ProfileFile {
    pub fn new(questions: Option<Profile>, tasks: TaskProfile) -> Self {
        match questions {
            Some(profile) => Profile { tasks: Some(tasks), ..profile }.into(),
            None => Self::Tasks(tasks),
        }
    }

    pub fn questions(&self) -> Option<&Profile> {
        match self {
            Self::Whole(profile) => Some(profile),
            Self::Tasks(_) => None,
        }
    }

    pub fn tasks(&self) -> Option<&TaskProfile> {
        match self {
            Self::Whole(profile) => profile.tasks.as_ref(),
            Self::Tasks(tasks) => Some(tasks),
        }
    }

    pub(crate) fn into_questions(self) -> Result<Profile> {
        match self {
            Self::Whole(profile) => Ok(*profile),
            Self::Tasks(_) => Err(Error::Refused("the profile knows only agents' tasks, and no queries".into())),
        }
    }

    /// Also gives a short name for the file's content: the start of its checksum.
    pub fn load(path: &Path) -> Result<(Self, String)> {
        let file = File::open(path).map_err(|error| Error::file(path, error))?;
        // One byte past the limit is enough to show that a file is over it.
        let mut limited = file.take(Profile::MAX_BYTES as u64 + 1);
        let mut bytes = Vec::new();
        limited.read_to_end(&mut bytes).map_err(|error| Error::file(path, error))?;
        let profile = Self::from_bytes(&bytes).map_err(|error| Error::file(path, error))?;
        let checksum_start = MAGIC.len() + size_of_val(&WHOLE_FORMAT);
        Ok((profile, hex::encode(&bytes[checksum_start..checksum_start + DIGEST_BYTES])))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let bytes = self.to_bytes()?;
        write_atomically(path, |file| file.write_all(&bytes))
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        match self {
            Self::Whole(profile) => profile.to_bytes(),
            Self::Tasks(tasks) => encode(TASKS_FORMAT, tasks),
        }
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut file = Self::as_stored(bytes)?;
        if let Self::Whole(profile) = &mut file {
            profile.typical.fill(Vec::new());
        }
        Ok(file)
    }

    pub(crate) fn as_stored(bytes: &[u8]) -> Result<Self> {
        let (format, body) = unseal(bytes)?;
        if format == TASKS_FORMAT {
            return decode(body).map(Self::Tasks);
        }
        let profile: Profile = decode(body)?;
        if !profile.is_sound() {
            return Err(Error::Refused("the profile is malformed: its parts do not fit together".into()));
        }
        Ok(profile.into())
    }
}

pub(crate) fn encode(format: u32, content: &impl Serialize) -> Result<Vec<u8>> {
    let body = rmp_serde::to_vec_named(content).map_err(|error| Error::Refused(error.to_string()))?;
    Ok(seal(format, &body))
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    rmp_serde::from_slice(body).map_err(|error| Error::Refused(format!("the profile is malformed: {error}")))
}

/// A file with this body.
pub(crate) fn seal(format: u32, body: &[u8]) -> Vec<u8> {
    [MAGIC.as_slice(), &format.to_le_bytes(), &Sha256::digest(body), body].concat()
}

/// The format and the body of a file, if its header is in order.
fn unseal(bytes: &[u8]) -> Result<(u32, &[u8])> {
    let damaged = || Error::Refused("the profile is cut short or damaged: its checksum does not match".into());
    let Some(rest) = bytes.strip_prefix(MAGIC) else {
        return Err(Error::Refused("this is not a profile: `profile` makes one".into()));
    };
    let (format, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
    let format = u32::from_le_bytes(*format);
    if format > TASKS_FORMAT {
        let cause = format!("the profile has the newer format {format}, and this release reads up to {TASKS_FORMAT}");
        return Err(Error::Refused(cause));
    }
    if bytes.len() > Profile::MAX_BYTES {
        return Err(Error::Refused("the profile is over the limit of 128 MiB".into()));
    }
    let (checksum, body) = rest.split_first_chunk::<CHECKSUM_BYTES>().ok_or_else(damaged)?;
    if Sha256::digest(body)[..] != checksum[..] {
        return Err(damaged());
    }
    Ok((format, body))
}
