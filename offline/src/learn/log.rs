//! The log that spares a later run its calls.
//!
//! The user's own queries have ordinary rows. The row of a query that a server kept is sealed by that query, so it can
//! be read only while the server still has it.

use crate::{collect::write_lines, seal::Seal};
use atlas_router_core::Json;
use atlas_router_profiler::{
    Error, Result,
    log::{self, Record, SEALED, union},
    make_private,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

const SECONDS_A_DAY: i64 = 86_400;
/// For a row whose tenant no server has told of. It spans a monthly run.
const USUAL_DAYS_KEPT: u32 = 35;

#[derive(Serialize, Deserialize)]
struct SealedRow {
    digest: String,
    tenant: Option<String>,
    /// In seconds since 1970. By then the server has let the query go, and the row is removed.
    kept_until: Option<i64>,
    sealed_row: String,
}

pub(super) struct Log {
    path: PathBuf,
    /// The sealed rows as they are stored. Those that this run has opened are `None`.
    sealed: Vec<Option<Json>>,
    /// By digest.
    positions: HashMap<String, usize>,
    /// By digest, the lines that were opened, which may have keys of the user's.
    opened: HashMap<String, Json>,
}

impl Log {
    /// The log, and its rows that are not sealed. What may no longer be in the file is taken out of it at once.
    pub fn open(path: &Path, is_removed: impl Fn(&str) -> bool) -> Result<(Self, Vec<Record>)> {
        let mut log = Self { path: path.into(), sealed: Vec::new(), positions: HashMap::new(), opened: HashMap::new() };
        if !path.is_file() {
            return Ok((log, Vec::new()));
        }
        let mut own = Vec::new();
        let mut has_changed = false;
        for (line, json) in log::json_lines(path)? {
            if json.field(SEALED).is_some() {
                let row: SealedRow =
                    serde_json::from_str(json.as_str()).map_err(|cause| Error::line(path, line, cause))?;
                let has_expired = row.kept_until.is_some_and(|end| end < Timestamp::now().as_second());
                if has_expired || row.tenant.as_deref().is_some_and(&is_removed) {
                    has_changed = true;
                } else {
                    log.add_sealed(row.digest, json);
                }
                continue;
            }
            let record = Record::from_line(json).map_err(|cause| Error::line(path, line, cause))?;
            // Earlier releases stored a server's queries as text.
            if record.is_kept_traffic() {
                if !record.tenant.as_deref().is_some_and(&is_removed) {
                    let row = SealedRow::of(&record, USUAL_DAYS_KEPT)?;
                    log.add_sealed(row.digest.clone(), Json::of(&row));
                }
                has_changed = true;
            } else {
                own.push(record);
            }
        }
        make_private(path)?;
        if has_changed {
            log.write(&own, |_| None)?;
        }
        Ok((log, own))
    }

    fn add_sealed(&mut self, digest: String, line: Json) {
        self.positions.insert(digest, self.sealed.len());
        self.sealed.push(Some(line));
    }

    /// Opens the sealed row of this query, if there is one. It is then for the caller to write back.
    pub fn take(&mut self, query: &Record) -> Result<Option<Record>> {
        let seal = Seal::of(&query.identity());
        let Some(line) = self.positions.get(&seal.name).and_then(|at| self.sealed[*at].take()) else { return Ok(None) };
        let open = || {
            let text = seal.open(&line.field(SEALED)?.text()?.to_str())?;
            Record::from_line(Json::parse(text).ok()?).ok()
        };
        let damaged = || Error::file(&self.path, format!("the row {} is damaged: delete its line", seal.name));
        let record = open().ok_or_else(damaged)?;
        self.opened.insert(seal.name, line);
        // What the tenant may use now is for the query to say.
        Ok(Some(Record { may_use: None, ..record }))
    }

    /// Writes the sealed rows that were not opened, and then `rows`. `days_kept` is for how long a server keeps a query.
    pub fn write<'a>(
        &self,
        rows: impl IntoIterator<Item = &'a Record>,
        days_kept: impl Fn(&Record) -> Option<u32>,
    ) -> Result<()> {
        let mut lines: Vec<Json> = self.sealed.iter().flatten().cloned().collect();
        for record in rows {
            if record.is_kept_traffic() {
                let mut row = SealedRow::of(record, days_kept(record).unwrap_or(USUAL_DAYS_KEPT))?;
                let old = self.opened.get(&row.digest);
                // Only a server can say that it still keeps the query.
                if let Some(old) = old.filter(|_| days_kept(record).is_none()) {
                    row.kept_until = old.field("kept_until").and_then(|end| end.scalar()).or(row.kept_until);
                }
                let line = Json::of(&row);
                lines.push(old.map_or_else(|| line.clone(), |old| union(&line, old)));
            } else {
                lines.push(record.to_line());
            }
        }
        write_lines(&self.path, lines)
    }
}

impl SealedRow {
    fn of(record: &Record, days_kept: u32) -> Result<Self> {
        let seal = Seal::of(&record.identity());
        Ok(Self {
            sealed_row: seal.close(record.to_line().as_str())?,
            digest: seal.name,
            tenant: record.tenant.clone(),
            kept_until: Some(Timestamp::now().as_second() + SECONDS_A_DAY * i64::from(days_kept)),
        })
    }
}
