//! The settings of MCP servers in a pool's tables.

use super::transport::{Secrets, Transport};
use crate::values::{Seconds, variable_name, web_url};
use serde::Deserialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    num::{NonZeroU32, NonZeroUsize},
    time::Duration,
};

/// What MCP's own SDKs allow a call.
const TIMEOUT: Duration = Duration::from_secs(60);
/// About 25,000 tokens, which every later turn pays for again.
const MAX_RESULT_BYTES: usize = 100_000;
/// Enough for a program that calls a tool for each item of a list.
const MAX_CALLS: u32 = 100;

/// One or more servers that a model sees as one tool.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct McpSpec {
    pub servers: BTreeMap<String, Transport>,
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
    env: Secrets,
    url: Option<String>,
    api_key_env: Option<String>,
    headers: Secrets,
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
    pub(super) fn of_entry(
        command: Option<String>,
        args: Vec<String>,
        env: Secrets,
        url: Option<String>,
        headers: Secrets,
    ) -> Self {
        Self { command, args, env, url, headers, ..Self::default() }
    }

    pub fn transport(&self) -> Result<Option<Transport>, String> {
        Ok(match (&self.command, &self.url) {
            (Some(command), _) => {
                Some(Transport::Stdio { command: command.clone(), args: self.args.clone(), env: self.env.clone() })
            }
            (None, Some(url)) => Some(Transport::Http {
                url: web_url(url).ok_or("url must be an http:// or https:// address")?.into(),
                api_key_env: self.api_key_env.clone().map(variable_name).transpose()?,
                headers: self.headers.clone(),
            }),
            (None, None) => None,
        })
    }

    /// Whether it has settings that belong to a tool as a whole.
    pub fn has_group_settings(&self) -> bool {
        let has_limits = self.timeout_seconds.is_some() || self.max_result_bytes.is_some() || self.max_calls.is_some();
        has_limits || !self.allow.is_empty() || self.programs.is_some()
    }

    /// `models` are those of the pool.
    pub fn spec(&self, servers: BTreeMap<String, Transport>, models: &BTreeSet<String>) -> Result<McpSpec, String> {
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
