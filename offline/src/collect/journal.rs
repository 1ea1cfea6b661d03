//! Every paid call of an unfinished collection, so that none is paid for twice.

use atlas_router_core::{Json, Pair, Prompt, Usage};
use atlas_router_dialect::chat;
use atlas_router_profiler::{Error, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

/// A finished run of a pair.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Attempt {
    /// `None` where the pair worked and produced nothing.
    pub reply: Option<String>,
    pub trace: Vec<String>,
    pub usage: Usage,
}

pub(super) struct Journal {
    path: PathBuf,
    file: File,
    earlier: HashMap<String, Attempt>,
}

impl Journal {
    /// The journal beside `out`. Its lock keeps a second collection from paying for the same calls.
    pub fn open(out: &Path) -> Result<Self> {
        let path = out.with_added_extension("partial");
        let open = || {
            let mut file = File::options().read(true).append(true).create(true).open(&path)?;
            file.try_lock().map_err(|_| io::Error::other("another `collect` is writing to it"))?;
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            // A kill can leave half a line.
            let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            let earlier = serde_json::Deserializer::from_slice(&bytes[..whole]).into_iter::<(String, Attempt)>();
            let earlier = earlier.collect::<Result<_, _>>()?;
            file.set_len(whole as u64)?;
            Ok::<_, io::Error>(Self { path: path.clone(), file, earlier })
        };
        open().map_err(|error| Error::file(&path, error))
    }

    pub fn get(&self, pair: &Pair, prompt: &Prompt) -> Option<&Attempt> {
        self.earlier.get(&key(pair, prompt))
    }

    pub fn add(&self, pair: &Pair, prompt: &Prompt, attempt: &Attempt) -> Result<()> {
        let line = format!("{}\n", serde_json::json!([key(pair, prompt), attempt]));
        (&self.file).write_all(line.as_bytes()).map_err(|error| Error::file(&self.path, error))
    }

    pub fn remove(self) -> Result<()> {
        fs::remove_file(&self.path).map_err(|error| Error::file(&self.path, error))
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        if self.file.metadata().is_ok_and(|data| data.len() == 0) {
            drop(fs::remove_file(&self.path));
        }
    }
}

/// Journals of earlier releases hold these keys, so they must not change.
fn key(pair: &Pair, prompt: &Prompt) -> String {
    let messages = chat::canonical_messages(&chat::write_messages(&prompt.messages));
    let call = Json::of(&(pair, messages, prompt.parameters.max_output_tokens));
    hex::encode(Sha256::digest(call.as_str()))
}
