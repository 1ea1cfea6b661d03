//! The files in which other programs list MCP servers. They keep their own keys there, so unknown ones are skipped.

use super::transport::{Address, Program, ServerSpec, Strings, Transport, lacking};
use crate::read_text;
use jsonc_parser::{ParseOptions, parse_to_serde_value};
use serde_json::Value;
use std::{
    collections::BTreeMap,
    path::{MAIN_SEPARATOR_STR, Path},
};

/// Where the servers are: for most programs, in VS Code's `mcp.json`, and in its `settings.json`.
const LISTS: [&str; 3] = ["/mcpServers", "/servers", "/mcp/servers"];
/// Most programs' key for the address, Windsurf's and Gemini's.
const URL_KEYS: [&str; 3] = ["url", "serverUrl", "httpUrl"];
/// A file in one of these belongs to the workspace above it.
const EDITOR_FOLDERS: [&str; 2] = [".vscode", ".cursor"];

/// The servers that are not disabled, by name. A fault in an entry makes only that server unusable.
pub(crate) fn read_servers_file(file: &Path) -> Result<BTreeMap<String, ServerSpec>, String> {
    let text = read_text(file).map_err(|error| error.to_string())?;
    let file = std::path::absolute(file).map_err(|error| error.to_string())?;
    read_servers(&text, workspace_of(&file))
}

fn workspace_of(file: &Path) -> &Path {
    let folder = file.parent().unwrap_or(file);
    let is_editors = EDITOR_FOLDERS.iter().any(|name| folder.ends_with(name));
    if is_editors { folder.parent().unwrap_or(folder) } else { folder }
}

fn read_servers(text: &str, workspace: &Path) -> Result<BTreeMap<String, ServerSpec>, String> {
    // Editors allow comments and trailing commas. A missing comma is more likely a slip than meant.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let settings: Value = parse_to_serde_value(text, &options).map_err(|error| error.to_string())?;
    let listed = LISTS.iter().find_map(|path| settings.pointer(path)?.as_object());
    let mut servers = BTreeMap::new();
    for (name, fields) in listed.ok_or("it has no object named mcpServers or servers")? {
        if fields["disabled"] == true {
            continue;
        }
        if !fields["envFile"].is_null() {
            tracing::warn!(server = name, "envFile is not read: give the variables in env");
        }
        let entry = FileEntry { fields, workspace };
        let server = match entry.transport() {
            Ok(written) => ServerSpec::new(written, workspace),
            Err(cause) => ServerSpec::unusable(cause),
        };
        servers.insert(name.clone(), server);
    }
    Ok(servers)
}

/// Is read by hand, since serde's errors quote the value, which may be a secret.
struct FileEntry<'a> {
    fields: &'a Value,
    workspace: &'a Path,
}

impl FileEntry<'_> {
    fn transport(&self) -> Result<Transport, String> {
        let kind = self.fields["type"].as_str().or(self.fields["transport"].as_str()).unwrap_or_default();
        match kind.to_lowercase().replace(['-', '_'], "").as_str() {
            "" | "stdio" | "local" | "http" | "streamablehttp" | "remote" => {}
            _ => return Err(lacking(kind)),
        }
        if let Some(command) = self.optional("command")? {
            let cwd = self.optional("cwd")?.map(Into::into);
            return Ok(Transport::Stdio(Program { command, args: self.args()?, env: self.map("env")?, cwd }));
        }
        for key in URL_KEYS {
            if let Some(url) = self.optional(key)? {
                return Ok(Transport::Http(Address { url, api_key_env: None, headers: self.map("headers")? }));
            }
        }
        Err("it has no command or url".into())
    }

    fn optional(&self, key: &str) -> Result<Option<String>, String> {
        match &self.fields[key] {
            Value::Null => Ok(None),
            // A program that writes the file from a form leaves the unused fields empty.
            value if value == "" => Ok(None),
            value => self.text(key, value).map(Some),
        }
    }

    fn args(&self) -> Result<Vec<String>, String> {
        match &self.fields["args"] {
            Value::Null => Ok(Vec::new()),
            Value::Array(args) => args.iter().map(|arg| self.text("args", arg)).collect(),
            _ => Err("args must be a list".into()),
        }
    }

    fn map(&self, key: &str) -> Result<Strings, String> {
        let mut texts = Strings::new();
        if self.fields[key].is_null() {
            return Ok(texts);
        }
        for (name, value) in self.fields[key].as_object().ok_or_else(|| format!("{key} must be an object"))? {
            if !value.is_null() {
                texts.insert(name.clone(), self.text(&format!("{key} {name}"), value)?);
            }
        }
        Ok(texts)
    }

    fn text(&self, setting: &str, value: &Value) -> Result<String, String> {
        match value {
            Value::String(text) => self.with_editor_variables(text).map_err(|cause| format!("{setting}: {cause}")),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => Err(format!("{setting}: a string is expected")),
        }
    }

    /// Fills in VS Code's own variables, and leaves those of the environment.
    fn with_editor_variables(&self, text: &str) -> Result<String, String> {
        if let Some((_, opened)) = text.split_once("${input:")
            && let Some((name, _)) = opened.split_once('}')
        {
            return Err(format!("only an editor can ask for ${{input:{name}}}: put a ${{VARIABLE}} in its place"));
        }
        let workspace = self.workspace.to_string_lossy();
        let basename = self.workspace.file_name().unwrap_or_default().to_string_lossy();
        let home = std::env::home_dir().unwrap_or_default();
        let mut text = text.to_owned();
        for (variable, value) in [
            ("${workspaceFolder}", workspace.as_ref()),
            ("${workspaceFolderBasename}", basename.as_ref()),
            ("${userHome}", home.to_string_lossy().as_ref()),
            ("${pathSeparator}", MAIN_SEPARATOR_STR),
            ("${/}", MAIN_SEPARATOR_STR),
        ] {
            text = text.replace(variable, value);
        }
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn read(entry: &Value) -> Result<Transport, String> {
        let text = json!({"servers": {"it": entry, "other": {"command": "x"}}}).to_string();
        let servers = read_servers(&text, workspace_of(Path::new("/project/.vscode/mcp.json"))).unwrap();
        assert!(servers["other"].transport.is_ok());
        servers["it"].transport.clone()
    }

    fn program(entry: Value) -> Program {
        let Ok(Transport::Stdio(program)) = read(&entry) else { unreachable!("{entry} is no program") };
        program
    }

    #[test]
    fn an_unusable_entry_names_its_cause_and_no_secret() {
        for (entry, expected) in [
            (json!({"type": "sse", "url": "http://h/sk-secret"}), "the transport sse is not supported"),
            (json!({"transport": "ws", "url": "http://h"}), "the transport ws is not supported"),
            (json!({"url": "wss://h/sk-secret"}), "the transport WebSocket is not supported"),
            (json!({"url": "sk-secret"}), "url must be"),
            (json!({"serverUrl": "http://h/sk-secret/${ATLAS_UNSET}"}), "url: the variable ATLAS_UNSET is not set"),
            (json!({"url": "http://h", "headers": {"k": "sk-secret ${ATLAS_UNSET}"}}), "header k: the variable"),
            (json!({"url": "http://h", "headers": "sk-secret"}), "headers must be an object"),
            (json!({"command": "${ATLAS_UNSET}"}), "command: the variable"),
            (json!({"command": "x", "args": ["-c", "${env:ATLAS_UNSET}"]}), "args: the variable ATLAS_UNSET"),
            (json!({"command": "x", "args": "sk-secret"}), "args must be a list"),
            (json!({"command": "x", "cwd": "${ATLAS_UNSET}"}), "cwd: the variable"),
            (json!({"command": "x", "env": {"K": ["sk-secret"]}}), "env K: a string is expected"),
            (json!({"command": "x", "env": {"K": "${input:key}"}}), "env K: only an editor can ask for ${input:key}"),
            (json!({"command": "", "url": ""}), "it has no command or url"),
            (json!("sk-secret"), "it has no command or url"),
        ] {
            let cause = read(&entry).err().unwrap();
            assert!(cause.contains(expected) && !cause.contains("sk-secret"), "{entry}: {cause}");
        }
    }

    #[test]
    fn paths_start_from_the_workspace_and_numbers_are_text() {
        let args = json!(["${workspaceFolderBasename}", 80]);
        let program = program(
            json!({"command": "${workspaceFolder}${/}x", "args": args, "cwd": "a", "env": {"A": 1, "B": null}}),
        );
        assert_eq!(program.command, "/project/x");
        assert_eq!(program.args, ["project", "80"]);
        assert_eq!(program.cwd, Some("/project/a".into()));
        assert_eq!(program.env, [("A".into(), "1".into())].into());
    }

    #[test]
    fn a_shell_keeps_the_variables_that_are_its_own() {
        for (script, expected) in [
            ("atlas_x=1; run ${atlas_x}", "atlas_x=1; run ${atlas_x}"),
            ("run ${OWN:-2}", "run ${OWN:-2}"),
            ("run ${CARGO_PKG_NAME}", "run atlas-router-pool"),
        ] {
            let program = program(json!({"command": "/bin/bash", "args": ["-lc", script], "env": {"OWN": "1"}}));
            assert_eq!(program.args[1], expected);
        }
    }
}
