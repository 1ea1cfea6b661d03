//! A pool file's `[models]` tables.

use super::spec::{Backend, ModelSpec, Place, Remote};
use crate::values::{Price, Seconds, variable_name, web_url};
use atlas_router_core::{Abilities, Dialect, Json, LongContext, ModelMark, Prices};
use atlas_router_dialect::Rules;
use reqwest::header::HeaderName;
use serde::Deserialize;
use std::{collections::BTreeMap, path::Path, time::Duration};

/// A server that is up answers a connection far sooner.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Room for a long reply from a reasoning model, or for its silence in a stream.
const TIMEOUT: Duration = Duration::from_secs(300);
/// A quarter of a replica's requests, so that one stalled model cannot hold them all.
const REMOTE_CONCURRENCY: usize = 256;
/// A local model runs one call at a time, so the others only wait.
const LOCAL_CONCURRENCY: usize = 16;
/// These frame the request, so only the router can get them right.
const OWN_HEADERS: [&str; 2] = ["content-length", "transfer-encoding"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ModelTable {
    input_price: Price,
    output_price: Price,
    cached_input_price: Option<Price>,
    cache_write_price: Option<Price>,
    long_context: Option<LongContextTable>,
    context_window: Option<std::num::NonZeroU64>,
    max_output_tokens: Option<std::num::NonZeroU32>,
    base_url: Option<String>,
    upstream_name: Option<String>,
    api_key_env: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    endpoints: Option<Vec<EndpointTable>>,
    #[serde(default)]
    dialect: Dialect,
    local: Option<String>,
    #[serde(default)]
    vision: bool,
    native_tools: Option<bool>,
    structured_output: Option<bool>,
    #[serde(default)]
    legacy_max_tokens: bool,
    #[serde(default)]
    allow_params: Vec<String>,
    #[serde(default)]
    drop_params: Vec<String>,
    #[serde(default)]
    params: toml::Table,
    default_reasoning: Option<toml::Table>,
    max_concurrency: Option<std::num::NonZeroU16>,
    connect_timeout_seconds: Option<Seconds>,
    first_token_timeout_seconds: Option<Seconds>,
    timeout_seconds: Option<Seconds>,
}

/// What it leaves out is the model's.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct EndpointTable {
    base_url: Option<String>,
    upstream_name: Option<String>,
    api_key_env: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    weight: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LongContextTable {
    above: u64,
    input_price: Price,
    output_price: Price,
    cached_input_price: Option<Price>,
    cache_write_price: Option<Price>,
}

impl ModelTable {
    pub fn resolve(self, name: &str, folder: &Path) -> Result<ModelSpec, String> {
        let rules = Rules {
            dialect: self.dialect,
            mark: ModelMark::of(name),
            max_output_tokens: self.max_output_tokens.map(Into::into),
            legacy_max_tokens: self.legacy_max_tokens,
            allow_params: self.allow_params.clone(),
            drop_params: self.drop_params.clone(),
            params: self.params.iter().map(|(name, value)| (name.clone(), Json::of(value))).collect(),
            default_reasoning: self.default_reasoning.as_ref().map(Json::of),
        };
        rules.check()?;
        let backends = self.backends(name, folder, &rules)?;
        let local = self.local.is_some();
        if local && (self.vision || self.native_tools == Some(true) || self.structured_output == Some(true)) {
            return Err("a local model has no vision, native_tools or structured_output".into());
        }
        let has_request_keys = !self.headers.is_empty() || !self.params.is_empty() || !self.drop_params.is_empty();
        if local && (has_request_keys || self.dialect != Dialect::Chat || self.max_output_tokens.is_some()) {
            return Err("a local model has no dialect, headers, params, drop_params or max_output_tokens".into());
        }
        let usual_concurrency = if local { LOCAL_CONCURRENCY } else { REMOTE_CONCURRENCY };
        Ok(ModelSpec {
            prices: self.prices(),
            abilities: Abilities {
                context_window: self.context_window.map(Into::into),
                vision: self.vision,
                native_tools: self.native_tools.unwrap_or(!local),
                structured_output: self.structured_output.unwrap_or(!local),
                ..Abilities::default()
            },
            backends,
            rules,
            max_concurrency: self.max_concurrency.map_or(usual_concurrency, |limit| limit.get().into()),
            first_token_timeout: self.first_token_timeout_seconds.map(|seconds| seconds.0),
            timeout: Seconds::or(self.timeout_seconds, TIMEOUT),
        })
    }

    fn prices(&self) -> Prices {
        let input = self.input_price.0;
        let cached_input = self.cached_input_price.map_or(input, |price| price.0);
        let cache_write = self.cache_write_price.map(|price| price.0);
        let long_context = self.long_context.as_ref().map(|tier| {
            // Providers raise the prices of their caches in step with that of input.
            let raised = |price: f64| if input > 0.0 { price * tier.input_price.0 / input } else { tier.input_price.0 };
            LongContext {
                above: tier.above,
                input: tier.input_price.0,
                output: tier.output_price.0,
                cached_input: tier.cached_input_price.map_or(raised(cached_input), |price| price.0),
                cache_write: tier.cache_write_price.map(|price| price.0).or(cache_write.map(raised)),
            }
        });
        Prices { input, output: self.output_price.0, cached_input, cache_write, long_context, tool_use: 0.0 }
    }

    fn backends(&self, name: &str, folder: &Path, rules: &Rules) -> Result<Vec<Backend>, String> {
        let sole = [EndpointTable::default()];
        let endpoints = match (&self.local, &self.endpoints, &self.base_url) {
            (None, None, None) => return Ok(Vec::new()),
            (None, None, Some(_)) => sole.as_slice(),
            (None, Some(endpoints), _) if endpoints.is_empty() => return Err("endpoints is empty".into()),
            (None, Some(endpoints), _) => endpoints,
            (Some(local), None, None) => {
                let beside = folder.join(local);
                let source = if beside.is_dir() { beside.display().to_string() } else { local.clone() };
                return Ok(vec![Backend::Local(source)]);
            }
            (Some(_), ..) => return Err("give base_url or endpoints, or else local, not both".into()),
        };
        let mut backends: Vec<Backend> = Vec::new();
        for endpoint in endpoints {
            let weight = endpoint.weight.unwrap_or(1.0);
            if !(weight > 0.0 && weight.is_finite()) {
                return Err(format!("a weight is above 0, not {weight}"));
            }
            let connect_timeout = Seconds::or(self.connect_timeout_seconds, CONNECT_TIMEOUT);
            let remote = Remote { place: self.place(name, endpoint)?, weight, rules: rules.clone(), connect_timeout };
            let backend = Backend::Remote(Box::new(remote));
            if backends.iter().any(|earlier| earlier.is_same_place(&backend)) {
                return Err(format!("endpoints has {backend} twice: give it once, with a weight"));
            }
            backends.push(backend);
        }
        Ok(backends)
    }

    fn place(&self, name: &str, endpoint: &EndpointTable) -> Result<Place, String> {
        let base_url = endpoint.base_url.as_ref().or(self.base_url.as_ref()).ok_or("an endpoint has no base_url")?;
        let upstream_name = endpoint.upstream_name.as_deref().or(self.upstream_name.as_deref()).unwrap_or(name);
        let api_key_env = endpoint.api_key_env.clone().or_else(|| self.api_key_env.clone());
        let mut headers = BTreeMap::new();
        for (name, value) in self.headers.iter().chain(&endpoint.headers) {
            let name = HeaderName::try_from(name).map_err(|_| "headers has a name that no header can have")?;
            if OWN_HEADERS.contains(&name.as_str()) {
                return Err(format!("headers cannot have `{name}`, which the router itself sets"));
            }
            headers.insert(name.to_string(), value.clone());
        }
        Ok(Place {
            base_url: web_url(base_url).ok_or("base_url must be an http:// or https:// address")?,
            upstream_name: upstream_name.into(),
            api_key_env: api_key_env.map(variable_name).transpose()?,
            headers,
        })
    }
}
