//! How a server is reached: its settings as written, and what they come to once the variables are filled in.

use crate::{
    values::web_url,
    variables::{Secrets, expand},
};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

/// The programs whose `-c` takes a script, which may have a `${x}` of its own.
const SHELLS: [&str; 6] = ["sh", "ash", "bash", "dash", "ksh", "zsh"];

pub(super) type Strings = BTreeMap<String, String>;

/// Holds secrets, and so has no `Debug`.
#[derive(Clone, PartialEq)]
pub(crate) struct ServerSpec {
    /// Or why the server cannot be used, which is no reason to refuse the rest of the pool.
    pub(super) transport: Result<Transport, String>,
    pub(super) secrets: Secrets,
}

#[derive(Clone, PartialEq)]
pub(super) enum Transport {
    Stdio(Program),
    Http(Address),
}

#[derive(Clone, PartialEq)]
pub(super) struct Program {
    pub command: String,
    pub args: Vec<String>,
    pub env: Strings,
    pub cwd: Option<PathBuf>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Address {
    pub url: String,
    pub api_key_env: Option<String>,
    pub headers: Strings,
}

impl ServerSpec {
    pub(super) fn unusable(cause: String) -> Self {
        Self { transport: Err(cause), secrets: Secrets::default() }
    }

    /// A relative `cwd` starts from `folder`.
    pub(super) fn new(written: Transport, folder: &Path) -> Self {
        let mut secrets = Secrets::default();
        let transport = match written {
            Transport::Stdio(program) => program.filled(folder, &mut secrets).map(Transport::Stdio),
            Transport::Http(address) => address.filled(&mut secrets).map(Transport::Http),
        };
        Self { transport, secrets }
    }
}

impl Transport {
    /// Many files give no `type`, and then only the path tells of the older HTTP transport. Some newer servers keep it.
    pub fn seems_to_be_sse(&self) -> bool {
        let Self::Http(address) = self else { return false };
        web_url(&address.url).is_some_and(|url| url.path().trim_end_matches('/').ends_with("/sse"))
    }
}

impl Program {
    fn filled(mut self, folder: &Path, secrets: &mut Secrets) -> Result<Self, String> {
        self.command = fill("command", &self.command, secrets)?;
        for at in 0..self.args.len() {
            if !self.is_left_to_shell(at) {
                self.args[at] = fill("args", &self.args[at], secrets)?;
            }
        }
        for (name, value) in &mut self.env {
            *value = fill(&format!("env {name}"), value, secrets)?;
        }
        if let Some(cwd) = &self.cwd {
            let cwd = fill("cwd", &cwd.to_string_lossy(), secrets)?;
            self.cwd = (!cwd.is_empty()).then(|| folder.join(cwd));
        }
        Ok(self)
    }

    /// Whether an argument is a shell's script with variables that the shell has, or that the router lacks.
    fn is_left_to_shell(&self, at: usize) -> bool {
        let is_shell = SHELLS.iter().any(|shell| Path::new(&self.command).ends_with(shell));
        let follows_c = self.args[..at].last().is_some_and(|flags| flags.starts_with('-') && flags.ends_with('c'));
        let script = &self.args[at];
        let uses_own_env = self.env.keys().any(|name| script.contains(&format!("${{{name}")));
        is_shell && follows_c && (uses_own_env || expand(script).is_err())
    }
}

impl Address {
    fn filled(mut self, secrets: &mut Secrets) -> Result<Self, String> {
        let url = fill("url", &self.url, secrets)?;
        if url.starts_with("ws://") || url.starts_with("wss://") {
            return Err(lacking("WebSocket"));
        }
        self.url = web_url(&url).ok_or(NOT_A_WEB_URL)?.into();
        // Some servers take their key in the address.
        secrets.add(&self.url);
        for (name, value) in &mut self.headers {
            *value = fill(&format!("header {name}"), value, secrets)?;
            secrets.add(value);
        }
        Ok(self)
    }
}

pub(super) const NOT_A_WEB_URL: &str = "url must be an http:// or https:// address";

pub(super) fn lacking(transport: &str) -> String {
    format!("the transport {transport} is not supported, only stdio and streamable HTTP")
}

/// An error names the `setting`.
fn fill(setting: &str, text: &str, secrets: &mut Secrets) -> Result<String, String> {
    secrets.expand(text).map_err(|cause| format!("{setting}: {cause}"))
}
