//! The `[tools]` tables of a pool, and the `mcpServers` file that it may point to.

use crate::{
    ModelSpec, ToolSpec,
    spec::{Seconds, variable_name, web_url},
};
use serde::Deserialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
    time::Duration,
};

/// One or more servers that a model sees as one tool.
#[derive(Clone, Debug, PartialEq)]
pub struct McpSpec {
    pub(super) servers: BTreeMap<String, Transport>,
    /// Tools offered although their server does not mark them read-only, as `tool` or `server/tool`.
    pub allow: BTreeSet<String>,
    /// The models that write programs in place of taking turns.
    pub(crate) programs: BTreeSet<String>,
    pub(super) timeout: Duration,
    pub(super) max_result_bytes: usize,
    pub(super) max_calls: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Transport {
    Stdio { command: String, args: Vec<String>, env: Secrets },
    Http { url: String, api_key_env: Option<String>, headers: Secrets },
}

#[derive(Clone, Default, PartialEq, Deserialize)]
pub(super) struct Secrets(pub BTreeMap<String, String>);

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ToolTable {
    builtin: Option<Builtin>,
    command: Option<String>,
    args: Vec<String>,
    env: Secrets,
    url: Option<String>,
    api_key_env: Option<String>,
    headers: Secrets,
    servers: Vec<String>,
    allow: BTreeSet<String>,
    programs: Option<Programs>,
    timeout_seconds: Option<Seconds>,
    max_result_bytes: Option<NonZeroUsize>,
    max_calls: Option<NonZeroU32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Builtin {
    Calculator,
    Python,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "programs is true, false or a list of models")]
enum Programs {
    All(bool),
    Models(BTreeSet<String>),
}

impl ToolTable {
    fn transport(&self) -> Result<Option<Transport>, String> {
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

    fn over(&self, servers: BTreeMap<String, Transport>, programs: BTreeSet<String>) -> ToolSpec {
        ToolSpec::Mcp(McpSpec {
            servers,
            allow: self.allow.clone(),
            programs,
            timeout: Seconds::or(self.timeout_seconds, 60),
            max_result_bytes: self.max_result_bytes.map_or(100_000, Into::into),
            max_calls: self.max_calls.map_or(100, Into::into),
        })
    }
}

/// Other programs keep their own keys in this file, so unknown ones are passed over.
#[derive(Deserialize)]
struct ServersFile {
    #[serde(rename = "mcpServers")]
    servers: BTreeMap<String, FileEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FileEntry {
    command: Option<String>,
    args: Vec<String>,
    env: Secrets,
    url: Option<String>,
    headers: Secrets,
    disabled: bool,
}

/// Gathers a pool's tools. A server is a tool of its own unless a group names it.
#[derive(Default)]
pub(crate) struct Listing {
    from_file: BTreeMap<String, Transport>,
    grouped: BTreeSet<String>,
    groups: BTreeSet<String>,
    tools: BTreeMap<String, ToolSpec>,
}

impl Listing {
    pub fn open(file: Option<PathBuf>) -> Result<Self, String> {
        let Some(file) = file else { return Ok(Self::default()) };
        let fail = |cause: String| format!("{}: {cause}", file.display());
        let text = crate::read_text(&file).map_err(|error| fail(error.to_string()))?;
        let listed: ServersFile = serde_json::from_str(&text).map_err(|error| fail(error.to_string()))?;
        let mut listing = Self::default();
        for (name, FileEntry { command, args, env, url, headers, disabled }) in listed.servers {
            if !disabled {
                let transport = ToolTable { command, args, env, url, headers, ..ToolTable::default() }.transport();
                let transport = transport.and_then(|given| given.ok_or("it has no command or url".into()));
                listing
                    .from_file
                    .insert(name.clone(), transport.map_err(|cause| fail(format!("server {name}: {cause}")))?);
            }
        }
        Ok(listing)
    }

    pub fn add(
        &mut self,
        name: &str,
        table: &ToolTable,
        tables: &BTreeMap<String, toml::Spanned<ToolTable>>,
        models: &BTreeMap<String, ModelSpec>,
    ) -> Result<(), String> {
        let kinds = [table.builtin.is_some(), table.command.is_some(), table.url.is_some(), !table.servers.is_empty()];
        if kinds.iter().filter(|given| **given).count() > 1 {
            return Err("give only one of builtin, command, url and servers".into());
        }
        let programs = match &table.programs {
            Some(Programs::All(true)) => models.keys().cloned().collect(),
            Some(Programs::Models(named)) => named.clone(),
            _ => BTreeSet::new(),
        };
        if let Some(unknown) = programs.iter().find(|model| !models.contains_key(*model)) {
            return Err(format!("no model is named {unknown}"));
        }
        let mut servers: BTreeMap<_, _> = table.transport()?.map(|own| (name.to_owned(), own)).into_iter().collect();
        for member in &table.servers {
            let own = tables.get(member).map(toml::Spanned::get_ref).filter(|own| own.servers.is_empty());
            if own.is_some_and(ToolTable::has_mcp_settings) {
                return Err(format!("{member} is in this group, so its allow, programs and limits belong here"));
            }
            let transport =
                own.map(ToolTable::transport).transpose()?.flatten().or(self.from_file.get(member).cloned());
            servers.insert(member.clone(), transport.ok_or_else(|| format!("no server is named {member}"))?);
            self.grouped.insert(member.clone());
            self.groups.insert(name.to_owned());
        }
        let tool = match table.builtin {
            _ if !servers.is_empty() => table.over(servers, programs),
            _ if table.has_mcp_settings() => {
                return Err("allow, programs and limits need a command, url or servers".into());
            }
            Some(Builtin::Calculator) => ToolSpec::Calculator,
            Some(Builtin::Python) => ToolSpec::Python,
            None => ToolSpec::Unbacked,
        };
        self.tools.insert(name.to_owned(), tool);
        Ok(())
    }

    pub fn finish(mut self) -> Result<BTreeMap<String, ToolSpec>, String> {
        self.tools.retain(|name, _| !self.grouped.contains(name) || self.groups.contains(name));
        for (name, transport) in self.from_file.into_iter().filter(|(name, _)| !self.grouped.contains(name)) {
            let tool = ToolTable::default().over([(name.clone(), transport)].into(), BTreeSet::new());
            if self.tools.insert(name.clone(), tool).is_some() {
                return Err(format!(
                    "{name} is both a tool and in mcp_servers: to configure it, give it servers = [{name:?}]"
                ));
            }
        }
        Ok(self.tools)
    }
}

impl ToolTable {
    fn has_mcp_settings(&self) -> bool {
        let limits = self.timeout_seconds.is_some() || self.max_result_bytes.is_some() || self.max_calls.is_some();
        limits || !self.allow.is_empty() || self.programs.is_some()
    }
}
