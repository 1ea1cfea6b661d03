//! Every paid call of an unfinished collection, so that none is paid for twice.

use atlas_router_core::{Checks, Json, Pair, Prompt, Usage};
use atlas_router_dialect::chat;
use atlas_router_profiler::{Error, Result, log::LoggedCall};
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
pub(crate) struct Attempt {
    /// `None` where the pair worked and produced nothing.
    pub reply: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<Vec<LoggedCall>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checks: Option<Checks>,
    pub trace: Vec<String>,
    pub usage: Usage,
    pub latency_ms: Option<f64>,
    /// 0 in the journals of the first release.
    #[serde(default)]
    pub cost_usd: f64,
}

pub(crate) struct Journal {
    path: PathBuf,
    file: Option<File>,
    /// What earlier runs wrote, by `key`.
    earlier: HashMap<String, Attempt>,
}

impl Journal {
    /// The journal beside `out`. Its lock keeps a second collection from paying for the same calls.
    pub fn open(out: &Path) -> Result<Self> {
        let path = out.with_added_extension("partial");
        let mut file = open_locked(&path).map_err(|error| Error::file(&path, error))?;
        let earlier = recover(&mut file).map_err(|error| Error::file(&path, error))?;
        Ok(Self { path, file: Some(file), earlier })
    }

    /// For calls that no later run could use.
    pub fn none() -> Self {
        Self { path: PathBuf::new(), file: None, earlier: HashMap::new() }
    }

    pub fn get(&self, pair: &Pair, prompt: &Prompt) -> Option<&Attempt> {
        self.earlier.get(&key(pair, prompt))
    }

    /// On the calls of earlier runs.
    pub fn spent_usd(&self) -> f64 {
        self.earlier.values().map(|attempt| attempt.cost_usd).sum()
    }

    pub fn add(&self, pair: &Pair, prompt: &Prompt, attempt: &Attempt) -> Result<()> {
        let Some(mut file) = self.file.as_ref() else { return Ok(()) };
        let entry = serde_json::json!([key(pair, prompt), attempt]);
        let line = format!("{entry}\n");
        file.write_all(line.as_bytes()).map_err(|error| Error::file(&self.path, error))
    }

    pub fn remove(self) -> Result<()> {
        fs::remove_file(&self.path).map_err(|error| Error::file(&self.path, error))
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        let is_empty = self.file.iter().flat_map(File::metadata).any(|metadata| metadata.len() == 0);
        if is_empty {
            drop(fs::remove_file(&self.path));
        }
    }
}

fn open_locked(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).append(true).create(true).open(path)?;
    file.try_lock().map_err(|_| io::Error::other("another run is writing to it"))?;
    Ok(file)
}

/// Reads the whole lines, and cuts off the half line that a kill can leave.
fn recover(file: &mut File) -> io::Result<HashMap<String, Attempt>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let last_newline = bytes.iter().rposition(|byte| *byte == b'\n');
    let whole_lines = &bytes[..last_newline.map_or(0, |at| at + 1)];

    let mut attempts = HashMap::new();
    for entry in serde_json::Deserializer::from_slice(whole_lines).into_iter() {
        let (key, attempt): (String, Attempt) = entry?;
        attempts.insert(key, attempt);
    }
    file.set_len(whole_lines.len() as u64)?;
    Ok(attempts)
}

/// Journals of earlier releases hold these keys, so they must not change.
fn key(pair: &Pair, prompt: &Prompt) -> String {
    let messages = chat::canonical_messages(&chat::write_messages(&prompt.messages));
    let call = Json::of(&(pair, messages, prompt.parameters.max_output_tokens));
    hex::encode(Sha256::digest(format!("{call}{}", chat::Task::of(&prompt.parameters).identity())))
}
