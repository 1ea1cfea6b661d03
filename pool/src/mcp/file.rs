//! The files in which other programs list MCP servers.

use super::{
    spec::ServerTable,
    transport::{Secrets, Transport},
};
use crate::read_text;
use serde::Deserialize;
use std::{collections::BTreeMap, path::Path};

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

/// The servers that are not disabled, by name.
pub(crate) fn read_servers_file(file: &Path) -> Result<BTreeMap<String, Transport>, String> {
    let text = read_text(file).map_err(|error| error.to_string())?;
    let listed: ServersFile = serde_json::from_str(&text).map_err(|error| error.to_string())?;
    let mut servers = BTreeMap::new();
    for (name, FileEntry { command, args, env, url, headers, disabled }) in listed.servers {
        if disabled {
            continue;
        }
        let fail = |cause: String| format!("server {name}: {cause}");
        let table = ServerTable::of_entry(command, args, env, url, headers);
        let transport = table.transport().map_err(fail)?.ok_or_else(|| fail("it has no command or url".into()))?;
        servers.insert(name, transport);
    }
    Ok(servers)
}
