//! The settings of MCP servers in a pool's tables.

use super::transport::{Address, NOT_A_WEB_URL, Program, ServerSpec, Strings, Transport};
use crate::values::{Seconds, variable_name, web_url};
use serde::Deserialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    num::{NonZeroU32, NonZeroUsize},
    path::{Path, PathBuf},
    time::Duration,
};

/// What MCP's own SDKs allow a call.
const TIMEOUT: Duration = Duration::from_secs(60);
/// About 25,000 tokens, which every later turn pays for again.
const MAX_RESULT_BYTES: usize = 100_000;
/// Enough for a program that calls a tool for each item of a list.
const MAX_CALLS: u32 = 100;

/// One or more servers that a model sees as one tool.
#[derive(Clone, PartialEq)]
pub(crate) struct McpSpec {
    pub servers: BTreeMap<String, ServerSpec>,
    /// Tools offered although their server does not mark them read-only, as `tool` or `server/tool`.
    pub allow: BTreeSet<String>,
    /// The models that write programs in place of taking turns.
    pub programs: BTreeSet<String>,
    pub timeout: Duration,
    pub max_result_bytes: usize,
    pub max_calls: u32,
}

/// A `[tools]` table that is not a builtin.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ServerTable {
    command: Option<String>,
    args: Vec<String>,
    env: Strings,
    cwd: Option<PathBuf>,
    url: Option<String>,
    api_key_env: Option<String>,
    headers: Strings,
    /// The members of a group.
    pub servers: Vec<String>,
    allow: BTreeSet<String>,
    programs: Option<Programs>,
    timeout_seconds: Option<Seconds>,
    max_result_bytes: Option<NonZeroUsize>,
    max_calls: Option<NonZeroU32>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "programs is true, false or a list of models")]
enum Programs {
    All(bool),
    Models(BTreeSet<String>),
}

impl ServerTable {
    /// Its own server, if it has one. `folder` is the pool file's.
    pub fn server(&self, folder: &Path) -> Result<Option<ServerSpec>, String> {
        if self.cwd.is_some() && self.command.is_none() {
            return Err("cwd needs a command".into());
        }
        let written = match (&self.command, &self.url) {
            (Some(command), _) => Transport::Stdio(Program {
                command: command.clone(),
                args: self.args.clone(),
                env: self.env.clone(),
                cwd: self.cwd.clone(),
            }),
            (None, Some(url)) if web_url(url).is_none() && !url.contains("${") => return Err(NOT_A_WEB_URL.into()),
            (None, Some(url)) => Transport::Http(Address {
                url: url.clone(),
                api_key_env: self.api_key_env.clone().map(variable_name).transpose()?,
                headers: self.headers.clone(),
            }),
            (None, None) => return Ok(None),
        };
        Ok(Some(ServerSpec::new(written, folder)))
    }

    /// Whether it has settings that belong to a tool as a whole.
    pub fn has_group_settings(&self) -> bool {
        let has_limits = self.timeout_seconds.is_some() || self.max_result_bytes.is_some() || self.max_calls.is_some();
        has_limits || !self.allow.is_empty() || self.programs.is_some()
    }

    /// `models` are those of the pool.
    pub fn spec(&self, servers: BTreeMap<String, ServerSpec>, models: &BTreeSet<String>) -> Result<McpSpec, String> {
        let programs = match &self.programs {
            Some(Programs::All(true)) => models.clone(),
            Some(Programs::Models(named)) => named.clone(),
            Some(Programs::All(false)) | None => BTreeSet::new(),
        };
        if let Some(unknown) = programs.difference(models).next() {
            return Err(format!("no model is named {unknown}"));
        }
        Ok(McpSpec {
            servers,
            allow: self.allow.clone(),
            programs,
            timeout: Seconds::or(self.timeout_seconds, TIMEOUT),
            max_result_bytes: self.max_result_bytes.map_or(MAX_RESULT_BYTES, Into::into),
            max_calls: self.max_calls.map_or(MAX_CALLS, Into::into),
        })
    }
}
