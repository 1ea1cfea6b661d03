//! Every paid call that is not in a log yet, so that none is paid for twice.
//!
//! A line is a list of a call's digest and its entry. A reply may quote its query, so it is sealed by the call.

use super::{earlier::write_lines, query::PendingQuery};
use crate::seal::Seal;
use atlas_router_core::{Checks, Json, Pair, Prompt, Usage};
use atlas_router_dialect::chat;
use atlas_router_profiler::{Error, OWNER_ONLY, Result, log::LoggedCall, make_private};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    cell::RefCell,
    collections::{BTreeMap, HashSet},
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

/// The name of an entry that holds only what a run has spent on calls which are now in its log.
const SPENT: &str = "spent";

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

#[derive(Clone, Serialize, Deserialize)]
struct SealedAttempt {
    sealed: String,
    cost_usd: f64,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
enum Entry {
    Sealed(SealedAttempt),
    /// As earlier releases wrote it.
    Plain(Box<Attempt>),
}

#[derive(Default)]
pub(crate) struct Journal {
    path: PathBuf,
    file: Option<File>,
    /// What earlier runs wrote, by the name of each call's seal.
    earlier: BTreeMap<String, Entry>,
    /// The names of those that this run has used.
    used: RefCell<HashSet<String>>,
    /// Whether plain entries may stay in the file.
    keeps_text: bool,
}

impl Journal {
    /// The journal beside `out`. Its lock keeps a second collection from paying for the same calls.
    pub fn open(out: &Path) -> Result<Self> {
        let path = out.with_added_extension("partial");
        let mut file = open_locked(&path).map_err(|error| Error::file(&path, error))?;
        make_private(&path)?;
        let earlier = recover(&mut file).map_err(|error| Error::file(&path, error))?;
        Ok(Self { path, file: Some(file), earlier, used: RefCell::default(), keeps_text: true })
    }

    /// For calls that no later run could use.
    pub fn none() -> Self {
        Self::default()
    }

    pub fn has(&self, pair: &Pair, prompt: &Prompt) -> bool {
        self.earlier.contains_key(&seal_of(pair, prompt).name)
    }

    /// What an earlier run paid for.
    pub fn reuse(&self, pair: &Pair, prompt: &Prompt) -> Option<Attempt> {
        let seal = seal_of(pair, prompt);
        let entry = self.earlier.get(&seal.name)?;
        self.used.borrow_mut().insert(seal.name.clone());
        match entry {
            Entry::Sealed(entry) => serde_json::from_str(&seal.open(&entry.sealed)?).ok(),
            Entry::Plain(attempt) => Some(Attempt::clone(attempt)),
        }
    }

    /// On the calls of earlier runs that were killed.
    pub fn spent_usd(&self) -> f64 {
        let cost = |entry: &Entry| match entry {
            Entry::Sealed(entry) => entry.cost_usd,
            Entry::Plain(attempt) => attempt.cost_usd,
        };
        self.earlier.values().map(cost).sum()
    }

    pub fn add(&self, pair: &Pair, prompt: &Prompt, attempt: &Attempt) -> Result<()> {
        let Some(mut file) = self.file.as_ref() else { return Ok(()) };
        let seal = seal_of(pair, prompt);
        let line = format!("{}\n", Json::of(&(&seal.name, Entry::sealed(attempt, &seal)?)));
        file.write_all(line.as_bytes()).map_err(|error| Error::file(&self.path, error))
    }

    /// Seals an earlier release's entries of these pairs on these queries. In a run on a server's queries, the other
    /// entries may quote those too, and so last only for this run.
    pub fn remove_text(&mut self, pairs: &[Pair], queries: &[PendingQuery]) -> Result<()> {
        self.keeps_text = !queries.iter().any(|query| query.record.is_kept_traffic());
        if self.earlier.values().all(Entry::is_sealed) {
            return Ok(());
        }
        for seal in queries.iter().flat_map(|query| pairs.iter().map(|pair| seal_of(pair, &query.prompt))) {
            if let Some(Entry::Plain(attempt)) = self.earlier.get(&seal.name) {
                let entry = Entry::sealed(attempt, &seal)?;
                self.earlier.insert(seal.name, entry);
            }
        }
        self.rewrite()
    }

    /// Once the log has these queries' rows, only the calls that it lacks are left in the journal.
    pub fn finish(self, queries: &[PendingQuery]) -> Result<()> {
        self.finish_calls(queries, 0.0)?.close()
    }

    /// As `finish`, for a run that has more to do. If it is killed at that, the next one knows of its `spent_usd`.
    pub fn finish_calls(mut self, queries: &[PendingQuery], spent_usd: f64) -> Result<OpenRun> {
        // A grading that was cut short has replies and verdicts that only the journal holds.
        if queries.iter().any(|query| query.superseded.is_some()) {
            return Ok(OpenRun(None));
        }
        let mut logged = self.used.take();
        logged.insert(SPENT.into());
        for query in queries.iter().filter(|_| !self.earlier.is_empty()) {
            logged.extend(query.record.outcomes.iter().map(|outcome| seal_of(&outcome.pair(), &query.prompt).name));
        }
        self.earlier.retain(|name, entry| !logged.contains(name) && (self.keeps_text || entry.is_sealed()));
        // This run's budget has counted their costs, and the next one's must not.
        for entry in self.earlier.values_mut() {
            if let Entry::Sealed(entry) = entry {
                entry.cost_usd = 0.0;
            }
        }
        self.earlier.insert(SPENT.into(), Entry::Sealed(SealedAttempt { sealed: String::new(), cost_usd: spent_usd }));
        self.rewrite()?;
        Ok(OpenRun(Some(self)))
    }

    fn rewrite(&mut self) -> Result<()> {
        let kept = self.earlier.iter().filter(|(_, entry)| self.keeps_text || entry.is_sealed());
        write_lines(&self.path, kept.map(|line| Json::of(&line)))?;
        self.file = Some(open_locked(&self.path).map_err(|error| Error::file(&self.path, error))?);
        Ok(())
    }
}

/// A run whose calls are all in its log. It ends when this is dropped, and the next run then has a budget of its own.
#[derive(Default)]
pub struct OpenRun(Option<Journal>);

impl OpenRun {
    fn close(&mut self) -> Result<()> {
        let Some(mut journal) = self.0.take() else { return Ok(()) };
        journal.earlier.remove(SPENT);
        journal.rewrite()
    }
}

impl Drop for OpenRun {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!("the next run will count the cost of this one against its budget: {error}");
        }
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

impl Entry {
    fn sealed(attempt: &Attempt, seal: &Seal) -> Result<Self> {
        Ok(Self::Sealed(SealedAttempt { sealed: seal.close(Json::of(attempt).as_str())?, cost_usd: attempt.cost_usd }))
    }

    fn read(json: &Json) -> serde_json::Result<Self> {
        match json.field("sealed") {
            Some(_) => serde_json::from_str(json.as_str()).map(Self::Sealed),
            None => serde_json::from_str(json.as_str()).map(Self::Plain),
        }
    }

    fn is_sealed(&self) -> bool {
        matches!(self, Self::Sealed(_))
    }
}

pub(crate) fn open_locked(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).append(true).create(true).mode(OWNER_ONLY).open(path)?;
    file.try_lock().map_err(|_| io::Error::other("another run is writing to it"))?;
    Ok(file)
}

/// Reads a value from each whole line, and then cuts off the half line that a kill can leave.
pub(crate) fn recover_lines<T: DeserializeOwned>(
    file: &mut File,
    mut take: impl FnMut(T) -> io::Result<()>,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let last_newline = bytes.iter().rposition(|byte| *byte == b'\n');
    let whole_lines = &bytes[..last_newline.map_or(0, |at| at + 1)];
    for line in serde_json::Deserializer::from_slice(whole_lines).into_iter() {
        take(line?)?;
    }
    file.set_len(whole_lines.len() as u64)
}

fn recover(file: &mut File) -> io::Result<BTreeMap<String, Entry>> {
    let mut entries = BTreeMap::new();
    recover_lines(file, |(name, entry): (String, Json)| {
        entries.insert(name, Entry::read(&entry)?);
        Ok(())
    })?;
    Ok(entries)
}

/// Journals of earlier releases hold the names of these seals, so the secret must not change.
fn seal_of(pair: &Pair, prompt: &Prompt) -> Seal {
    let messages = chat::canonical_messages(&chat::write_messages(&prompt.messages));
    let call = Json::of(&(pair, messages, prompt.parameters.max_output_tokens));
    Seal::of(&format!("{call}{}", chat::TaskParameters::of(&prompt.parameters).identity()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_is_killed_after_its_calls_leaves_what_it_spent_and_one_that_ends_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let [ended, killed] = ["ended", "killed"].map(|name| folder.path().join(name));
        let run = Journal::open(&ended).unwrap().finish_calls(&[], 2.0).unwrap();
        fs::copy(ended.with_extension("partial"), killed.with_extension("partial")).unwrap();
        drop(run);
        assert!(!ended.with_extension("partial").exists());
        assert_eq!(Journal::open(&killed).unwrap().spent_usd(), 2.0);
    }
}
