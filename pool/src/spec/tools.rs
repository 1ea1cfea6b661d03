//! A pool file's `[tools]` tables. A server is a tool of its own unless a group names it.

use crate::{
    builtin,
    mcp::{ServerSpec, ServerTable, Toolbox, read_servers_file},
    tool::{Tool, read_settings},
};
use serde::Deserialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

#[derive(Clone)]
pub struct ToolSpec {
    pub(crate) kind: Kind,
    pub(super) terms: Terms,
}

/// The keys that any tool may have.
#[derive(Clone, Default, Deserialize)]
pub(super) struct Terms {
    /// Those that it pairs with, if not all.
    pub models: Option<BTreeSet<String>>,
    /// Dollars for each use.
    #[serde(default)]
    pub call_price: f64,
}

#[derive(Clone)]
pub(crate) enum Kind {
    /// A name alone, which is enough to profile, evaluate and decide.
    Unbacked,
    Builtin(Arc<dyn Tool>),
    Mcp(Arc<Toolbox>),
}

impl ToolSpec {
    pub(crate) fn implementation(&self) -> Option<&dyn Tool> {
        match &self.kind {
            Kind::Unbacked => None,
            Kind::Builtin(tool) => Some(tool.as_ref()),
            Kind::Mcp(toolbox) => Some(toolbox.as_ref()),
        }
    }

    /// Dollars for each use.
    pub fn call_price(&self) -> f64 {
        self.terms.call_price
    }

    pub fn can_run(&self) -> bool {
        self.implementation().is_some()
    }

    pub fn may_write(&self) -> bool {
        self.implementation().is_some_and(Tool::may_write)
    }
}

pub(super) struct ToolTables {
    models: BTreeSet<String>,
    /// The pool file's, where a relative `cwd` or `path` starts.
    folder: PathBuf,
    builtins: BTreeMap<String, Kind>,
    terms: BTreeMap<String, Terms>,
    /// Each with its place in the file, for errors.
    others: BTreeMap<String, (ServerTable, String)>,
    from_file: BTreeMap<String, ServerSpec>,
}

impl ToolTables {
    pub fn new(models: BTreeSet<String>, folder: &Path) -> Self {
        Self {
            models,
            folder: folder.into(),
            builtins: BTreeMap::new(),
            terms: BTreeMap::new(),
            others: BTreeMap::new(),
            from_file: BTreeMap::new(),
        }
    }

    pub fn read_servers_file(&mut self, file: &Path) -> Result<(), String> {
        self.from_file = read_servers_file(file).map_err(|cause| format!("{}: {cause}", file.display()))?;
        Ok(())
    }

    pub fn add(&mut self, name: String, mut table: toml::Table, place: String) -> Result<(), String> {
        let fail = |cause: &str| format!("{place}: {cause}");
        // A builtin may have a `url` of its own.
        let kinds = ["command", "servers", if table.contains_key("builtin") { "builtin" } else { "url" }];
        let is_given = |key: &str| table.get(key).is_some_and(|value| !value.as_array().is_some_and(Vec::is_empty));
        if kinds.into_iter().filter(|key| is_given(key)).count() > 1 {
            return Err(fail("give only one of builtin, command, url and servers"));
        }
        if let Some(terms) = self.take_terms(&mut table).map_err(|cause| fail(&cause))? {
            self.terms.insert(name.clone(), terms);
        }
        if let Some(kind) = table.remove("builtin") {
            let kind = kind.as_str().unwrap_or_default();
            let tool = builtin::build(kind, table, &self.folder).map_err(|cause| fail(&cause))?;
            self.builtins.insert(name, Kind::Builtin(tool));
        } else {
            let table = table.try_into().map_err(|error: toml::de::Error| fail(error.message()))?;
            self.others.insert(name, (table, place));
        }
        Ok(())
    }

    /// `None` if the table has none of them.
    fn take_terms(&self, table: &mut toml::Table) -> Result<Option<Terms>, String> {
        let given: toml::Table =
            ["models", "call_price"].into_iter().filter_map(|key| table.remove_entry(key)).collect();
        if given.is_empty() {
            return Ok(None);
        }
        let terms: Terms = read_settings(given)?;
        if !(terms.call_price.is_finite() && terms.call_price >= 0.0) {
            return Err("call_price is 0 or more dollars".into());
        }
        match terms.models.iter().flatten().find(|model| !self.models.contains(*model)) {
            Some(unknown) => Err(format!("models: no model is named {unknown}")),
            None => Ok(Some(terms)),
        }
    }

    pub fn resolve(mut self) -> Result<BTreeMap<String, ToolSpec>, String> {
        let mut tools = std::mem::take(&mut self.builtins);
        let grouped: BTreeSet<_> = self.others.values().flat_map(|(table, _)| &table.servers).collect();
        for (name, (table, place)) in &self.others {
            let tool = self.resolve_table(name, table).map_err(|cause| format!("{place}: {cause}"))?;
            if !table.servers.is_empty() || !grouped.contains(name) {
                tools.insert(name.clone(), tool);
            }
        }
        for (name, server) in self.from_file.iter().filter(|(name, _)| !grouped.contains(name)) {
            let tool = self.toolbox(&ServerTable::default(), [(name.clone(), server.clone())].into())?;
            if tools.insert(name.clone(), tool).is_some() {
                return Err(format!(
                    "{name} is both a tool and in mcp_servers: to configure it, give it servers = [{name:?}]"
                ));
            }
        }
        if let Some(member) = self.terms.keys().find(|name| !tools.contains_key(*name)) {
            return Err(format!("{member} is in a group, so its models and call_price belong there"));
        }
        let with_terms = |(name, kind): (String, Kind)| {
            let terms = self.terms.remove(&name).unwrap_or_default();
            (name, ToolSpec { kind, terms })
        };
        Ok(tools.into_iter().map(with_terms).collect())
    }

    fn resolve_table(&self, name: &str, table: &ServerTable) -> Result<Kind, String> {
        let mut servers = BTreeMap::new();
        if let Some(own) = table.server(&self.folder)? {
            servers.insert(name.to_owned(), own);
        }
        for member in &table.servers {
            servers.insert(member.clone(), self.member(member)?);
        }
        if !servers.is_empty() {
            return self.toolbox(table, servers);
        }
        if table.has_group_settings() {
            return Err("allow, programs and limits need a command, url or servers".into());
        }
        Ok(Kind::Unbacked)
    }

    /// A server that a group names: a table of the pool, or else an entry of the file.
    fn member(&self, name: &str) -> Result<ServerSpec, String> {
        let table = self.others.get(name).map(|(table, _)| table).filter(|table| table.servers.is_empty());
        if table.is_some_and(ServerTable::has_group_settings) {
            return Err(format!("{name} is in this group, so its allow, programs and limits belong here"));
        }
        let own = table.map(|table| table.server(&self.folder)).transpose()?.flatten();
        own.or_else(|| self.from_file.get(name).cloned()).ok_or_else(|| format!("no server is named {name}"))
    }

    fn toolbox(&self, table: &ServerTable, servers: BTreeMap<String, ServerSpec>) -> Result<Kind, String> {
        let spec = table.spec(servers, &self.models)?;
        Ok(Kind::Mcp(Arc::new(Toolbox::new(spec))))
    }
}
