//! A pool file's `[models]` tables.

use crate::values::{Price, Seconds, variable_name, web_url};
use atlas_router_core::{Abilities, Prices};
use atlas_router_dialect::chat;
use serde::Deserialize;
use std::{path::Path, time::Duration};

/// A server that is up answers a connection far sooner.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Room for a long reply from a reasoning model.
const TIMEOUT: Duration = Duration::from_secs(300);
/// A quarter of a replica's requests, so that one stalled model cannot hold them all.
const REMOTE_CONCURRENCY: usize = 256;
/// A local model runs one call at a time, so the others only wait.
const LOCAL_CONCURRENCY: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct ModelSpec {
    pub prices: Prices,
    pub abilities: Abilities,
    pub backend: Option<Backend>,
    pub max_concurrency: usize,
    /// What callers may send although it changes the model or the price.
    pub allow_params: Vec<String>,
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ModelTable {
    input_price: Price,
    output_price: Price,
    cached_input_price: Option<Price>,
    cache_write_price: Option<Price>,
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
    #[serde(default)]
    allow_params: Vec<String>,
    max_concurrency: Option<std::num::NonZeroU16>,
    connect_timeout_seconds: Option<Seconds>,
    first_token_timeout_seconds: Option<Seconds>,
    timeout_seconds: Option<Seconds>,
}

impl ModelTable {
    pub fn resolve(self, name: &str, folder: &Path) -> Result<ModelSpec, String> {
        let backend = match (self.base_url, self.local) {
            (Some(_), Some(_)) => return Err("give base_url or local, not both".into()),
            (Some(url), None) => Some(Backend::Remote(Remote {
                base_url: web_url(&url).ok_or("base_url must be an http:// or https:// address")?,
                upstream_name: self.upstream_name.unwrap_or_else(|| name.to_owned()),
                api_key_env: self.api_key_env.map(variable_name).transpose()?,
                legacy_max_tokens: self.legacy_max_tokens,
                connect_timeout: Seconds::or(self.connect_timeout_seconds, CONNECT_TIMEOUT),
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
        chat::check_allowed_params(&self.allow_params)?;
        let usual_concurrency = if local { LOCAL_CONCURRENCY } else { REMOTE_CONCURRENCY };
        Ok(ModelSpec {
            prices: Prices {
                input: self.input_price.0,
                output: self.output_price.0,
                cached_input: self.cached_input_price.unwrap_or(self.input_price).0,
                cache_write: self.cache_write_price.map(|price| price.0),
            },
            abilities: Abilities {
                context_window: self.context_window.map(Into::into),
                vision: self.vision,
                native_tools: self.native_tools.unwrap_or(!local),
                structured_output: self.structured_output.unwrap_or(!local),
            },
            backend,
            allow_params: self.allow_params,
            max_concurrency: self.max_concurrency.map_or(usual_concurrency, |limit| limit.get().into()),
            first_token_timeout: self.first_token_timeout_seconds.map(|seconds| seconds.0),
            timeout: Seconds::or(self.timeout_seconds, TIMEOUT),
        })
    }
}
