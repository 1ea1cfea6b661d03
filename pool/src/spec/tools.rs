//! A pool file's `[tools]` tables. A server is a tool of its own unless a group names it.

use crate::{
    builtin,
    mcp::{ServerSpec, ServerTable, Toolbox, read_servers_file},
    tool::Tool,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

#[derive(Clone)]
pub struct ToolSpec(pub(crate) Kind);

#[derive(Clone)]
pub(crate) enum Kind {
    /// A name alone, which is enough to profile, evaluate and decide.
    Unbacked,
    Builtin(Arc<dyn Tool>),
    Mcp(Arc<Toolbox>),
}

impl ToolSpec {
    pub(crate) fn implementation(&self) -> Option<&dyn Tool> {
        match &self.0 {
            Kind::Unbacked => None,
            Kind::Builtin(tool) => Some(tool.as_ref()),
            Kind::Mcp(toolbox) => Some(toolbox.as_ref()),
        }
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
    /// The pool file's, where a relative `cwd` starts.
    folder: PathBuf,
    builtins: BTreeMap<String, ToolSpec>,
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
        let kinds = ["builtin", "command", "url", "servers"];
        let is_given = |key: &str| table.get(key).is_some_and(|value| !value.as_array().is_some_and(Vec::is_empty));
        if kinds.into_iter().filter(|key| is_given(key)).count() > 1 {
            return Err(fail("give only one of builtin, command, url and servers"));
        }
        if let Some(kind) = table.remove("builtin") {
            let tool = builtin::build(kind.as_str().unwrap_or_default(), table).map_err(|cause| fail(&cause))?;
            self.builtins.insert(name, ToolSpec(Kind::Builtin(tool)));
        } else {
            let table = table.try_into().map_err(|error: toml::de::Error| fail(error.message()))?;
            self.others.insert(name, (table, place));
        }
        Ok(())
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
        Ok(tools)
    }

    fn resolve_table(&self, name: &str, table: &ServerTable) -> Result<ToolSpec, String> {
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
        Ok(ToolSpec(Kind::Unbacked))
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

    fn toolbox(&self, table: &ServerTable, servers: BTreeMap<String, ServerSpec>) -> Result<ToolSpec, String> {
        let spec = table.spec(servers, &self.models)?;
        Ok(ToolSpec(Kind::Mcp(Arc::new(Toolbox::new(spec)))))
    }
}
