//! The pool file.

use crate::mcp::{self, McpSpec};
use atlas_router_core::{Abilities, Offer, Pair, Prices};
use serde::{Deserialize, Deserializer, de::Error as _};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

#[derive(Debug, thiserror::Error)]
#[error("{file}: {cause}")]
pub struct SpecError {
    file: PathBuf,
    cause: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolSpec {
    pub models: BTreeMap<String, ModelSpec>,
    pub tools: BTreeMap<String, ToolSpec>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ModelSpec {
    pub prices: Prices,
    pub abilities: Abilities,
    pub backend: Option<Backend>,
    pub max_concurrency: usize,
    /// When set, every call streams, since only a stream shows its first token.
    pub first_token_timeout: Option<Duration>,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Backend {
    Remote(Remote),
    /// A hub name or a folder.
    Local(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    pub base_url: reqwest::Url,
    pub upstream_name: String,
    pub api_key_env: Option<String>,
    pub legacy_max_tokens: bool,
    pub connect_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ToolSpec {
    /// A name alone, which is enough to profile, evaluate and decide.
    Unbacked,
    Calculator,
    Python,
    Mcp(McpSpec),
}

impl ToolSpec {
    pub fn may_write(&self) -> bool {
        matches!(self, Self::Mcp(spec) if !spec.allow.is_empty())
    }
}

impl PoolSpec {
    pub fn load(file: &Path) -> Result<Self, SpecError> {
        let text = crate::read_text(file).map_err(|error| SpecError { file: file.into(), cause: error.to_string() })?;
        Self::parse(&text, file)
    }

    /// `file` names the text in errors, and paths in the text are relative to it.
    pub fn parse(text: &str, file: &Path) -> Result<Self, SpecError> {
        Self::resolve(text, file.parent().unwrap_or(file)).map_err(|cause| SpecError { file: file.into(), cause })
    }

    fn resolve(text: &str, folder: &Path) -> Result<Self, String> {
        let at = |offset: usize| format!("line {}", 1 + text.bytes().take(offset).filter(|b| *b == b'\n').count());
        // The parser's own rendering quotes the line, which may hold a secret.
        let file: PoolFile = toml::from_str(text)
            .map_err(|error| format!("{}: {}", at(error.span().map_or(0, |span| span.start)), error.message()))?;
        if file.models.is_empty() {
            return Err("the pool has no models: add a [models.NAME] table".into());
        }
        if file.models.keys().chain(file.tools.keys()).any(|name| name.trim().is_empty()) {
            return Err("a model or tool has an empty name".into());
        }
        let mut models = BTreeMap::new();
        for (name, table) in file.models {
            let start = table.span().start;
            let model = table.into_inner().resolve(&name, folder);
            models.insert(name.clone(), model.map_err(|cause| format!("{}: model {name}: {cause}", at(start)))?);
        }
        let mut tools = mcp::Listing::open(file.mcp_servers.map(|path| folder.join(path)))?;
        for (name, table) in &file.tools {
            tools
                .add(name, table.get_ref(), &file.tools, &models)
                .map_err(|cause| format!("{}: tool {name}: {cause}", at(table.span().start)))?;
        }
        Ok(Self { models, tools: tools.finish()? })
    }

    /// Each model alone and with each tool.
    pub fn pairs(&self) -> Vec<Pair> {
        let tools = || std::iter::once(None).chain(self.tools.keys().map(|tool| Some(tool.as_str())));
        self.models.keys().flat_map(|model| tools().map(move |tool| Pair::new(model, tool))).collect()
    }

    /// The terms of each pair.
    pub fn offers(&self) -> Vec<Offer> {
        let offer = |pair: Pair| {
            let ModelSpec { prices, abilities, .. } = self.models[&pair.model];
            let may_write = pair.tool.as_ref().is_some_and(|tool| self.tools[tool].may_write());
            Offer { pair, prices, abilities, may_write, withdrawn: false }
        };
        self.pairs().into_iter().map(offer).collect()
    }

    pub fn contains(&self, pair: &Pair) -> bool {
        self.models.contains_key(&pair.model) && pair.tool.as_ref().is_none_or(|tool| self.tools.contains_key(tool))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PoolFile {
    #[serde(default)]
    models: BTreeMap<String, toml::Spanned<ModelTable>>,
    #[serde(default)]
    tools: BTreeMap<String, toml::Spanned<mcp::ToolTable>>,
    mcp_servers: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ModelTable {
    input_price: Price,
    output_price: Price,
    cached_input_price: Option<Price>,
    context_window: Option<std::num::NonZeroU64>,
    base_url: Option<String>,
    upstream_name: Option<String>,
    api_key_env: Option<String>,
    local: Option<String>,
    #[serde(default)]
    vision: bool,
    native_tools: Option<bool>,
    structured_output: Option<bool>,
    #[serde(default)]
    legacy_max_tokens: bool,
    max_concurrency: Option<std::num::NonZeroU16>,
    connect_timeout_seconds: Option<Seconds>,
    first_token_timeout_seconds: Option<Seconds>,
    timeout_seconds: Option<Seconds>,
}

impl ModelTable {
    fn resolve(self, name: &str, folder: &Path) -> Result<ModelSpec, String> {
        let backend = match (self.base_url, self.local) {
            (Some(_), Some(_)) => return Err("give base_url or local, not both".into()),
            (Some(url), None) => Some(Backend::Remote(Remote {
                base_url: web_url(&url).ok_or("base_url must be an http:// or https:// address")?,
                upstream_name: self.upstream_name.unwrap_or_else(|| name.to_owned()),
                api_key_env: self.api_key_env.map(variable_name).transpose()?,
                legacy_max_tokens: self.legacy_max_tokens,
                connect_timeout: Seconds::or(self.connect_timeout_seconds, 5),
            })),
            (None, Some(local)) if folder.join(&local).is_dir() => {
                Some(Backend::Local(folder.join(local).display().to_string()))
            }
            (None, local) => local.map(Backend::Local),
        };
        let local = matches!(backend, Some(Backend::Local(_)));
        if local && (self.vision || self.native_tools == Some(true) || self.structured_output == Some(true)) {
            return Err("a local model has no vision, native_tools or structured_output".into());
        }
        Ok(ModelSpec {
            prices: Prices {
                input: self.input_price.0,
                output: self.output_price.0,
                cached_input: self.cached_input_price.unwrap_or(self.input_price).0,
            },
            abilities: Abilities {
                context_window: self.context_window.map(Into::into),
                vision: self.vision,
                native_tools: self.native_tools.unwrap_or(!local),
                structured_output: self.structured_output.unwrap_or(!local),
            },
            backend,
            max_concurrency: self.max_concurrency.map_or(if local { 16 } else { 256 }, |limit| limit.get().into()),
            first_token_timeout: self.first_token_timeout_seconds.map(|seconds| seconds.0),
            timeout: Seconds::or(self.timeout_seconds, 300),
        })
    }
}

pub(crate) fn web_url(text: &str) -> Option<reqwest::Url> {
    reqwest::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Errors name the variable, so a key pasted in its place must stop here.
pub(crate) fn variable_name(name: String) -> Result<String, String> {
    let plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    plain.then_some(name).ok_or_else(|| "api_key_env takes the name of an environment variable, not the key".into())
}

#[derive(Clone, Copy)]
struct Price(f64);

impl<'de> Deserialize<'de> for Price {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match f64::deserialize(deserializer)? {
            price if (0.0..=1e9).contains(&price) => Ok(Self(price)),
            price => Err(D::Error::custom(format!("a price is 0 or more dollars per million tokens, not {price}"))),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Seconds(Duration);

impl Seconds {
    pub(crate) fn or(given: Option<Self>, default: u64) -> Duration {
        given.map_or(Duration::from_secs(default), |seconds| seconds.0)
    }
}

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match f64::deserialize(deserializer)? {
            seconds if seconds > 0.0 && seconds <= 86_400.0 => Ok(Self(Duration::from_secs_f64(seconds))),
            seconds => Err(D::Error::custom(format!("a timeout is above 0 and at most 86400 seconds, not {seconds}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODEL: &str = "[models.a]\ninput_price = 1\noutput_price = 2\n";

    #[test]
    fn a_bad_pool_names_the_file_the_line_and_the_cause() {
        for (extra, expected) in [
            ("colour = 1", "pool.toml: line 4: unknown field `colour`"),
            ("cached_input_price = -1", "line 4: a price is 0 or more"),
            ("cached_input_price = nan", "line 4: a price is 0 or more"),
            ("timeout_seconds = 0", "line 4: a timeout is above 0"),
            ("base_url = 'localhost:8000'", "line 1: model a: base_url must be"),
            ("base_url = 'http://h'\nlocal = 'x/y'", "not both"),
            ("base_url = 'http://h'\napi_key_env = 'sk-secret'", "not the key"),
            ("api_key = 'sk-secret'", "unknown field `api_key`"),
            ("[tools.t]\nbuiltin = 'ruby'", "line 5: unknown variant `ruby`"),
            ("[tools.t]\nbuiltin = 'python'\ncommand = 'x'", "line 4: tool t: give only one of"),
            ("[tools.t]\nservers = ['nowhere']", "no server is named nowhere"),
            ("[tools.t]\ncommand = 'x'\nprograms = ['b']", "no model is named b"),
        ] {
            let error = PoolSpec::parse(&format!("{MODEL}{extra}"), Path::new("pool.toml")).unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("sk-secret"), "{extra}: {error}");
        }
    }

    #[test]
    fn every_model_pairs_with_every_tool_and_with_none() {
        let spec = PoolSpec::parse(&format!("{MODEL}[tools.code]"), Path::new("pool.toml")).unwrap();
        assert_eq!(spec.pairs(), [Pair::new("a", None), Pair::new("a", Some("code"))]);
    }
}
