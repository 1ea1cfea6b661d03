//! A pool from the list of models that a server gives.

use super::{
    draft::{Draft, Model},
    facts::{Facts, PriceMap, number},
    provider::Provider,
};
use anyhow::{Context, ensure};
use reqwest::Url;
use serde_json::{Value, json};
use std::time::Duration;
use toml::Table;

/// A list is quick to make, so a silent server is not waited for long.
const PATIENCE: Duration = Duration::from_secs(30);
/// The longest lists, of several hundred models, take about 1 MiB.
const MAX_LIST_BYTES: usize = 32 << 20;
/// For the window: vLLM's name, OpenRouter's and Together's, Groq's, Mistral's, and LiteLLM's and Anthropic's.
const WINDOW_KEYS: [&str; 5] =
    ["max_model_len", "context_length", "context_window", "max_context_length", "max_input_tokens"];
/// `learn` runs every model on every query, so more than this are seldom wanted.
const MANY_MODELS: usize = 20;

/// The key, if the server needs one, is in the environment variable `key_variable`.
pub async fn from_server(base_url: &str, key_variable: Option<&str>, prices: &PriceMap) -> anyhow::Result<Draft> {
    let url = Url::parse(base_url).ok().filter(|url| url.scheme().starts_with("http"));
    let url = url.context("--base-url must be an http:// or https:// address")?;
    let has_secret = !url.username().is_empty() || url.password().is_some() || url.query().is_some();
    ensure!(!has_secret, "--base-url must have no user, password or query: name a key's variable with --api-key-env");
    let path = url.path().trim_end_matches('/').trim_end_matches("/models");
    let base_url = format!("{}{}", url.origin().ascii_serialization(), if path.is_empty() { "/v1" } else { path });
    let list = fetch(&base_url, key_variable).await.with_context(|| format!("{base_url}/models"))?;
    let entries = list["data"].as_array().or(list.as_array()).filter(|entries| !entries.is_empty());
    let entries = entries.with_context(|| format!("{base_url}/models lists no models"))?;

    let mut endpoint = Table::from_iter([("base_url".into(), base_url.as_str().into())]);
    endpoint.extend(key_variable.map(|variable| ("api_key_env".into(), variable.into())));
    let provider = Provider::at(&base_url);
    let mut draft = Draft::default();
    for entry in entries {
        let name = entry["id"].as_str().with_context(|| format!("{base_url}/models lists a model without an `id`"))?;
        let listed = provider.and_then(|provider| prices.entry(provider.name, name)).or(prices.named(name));
        let listed = listed.unwrap_or(&Value::Null);
        if listed["mode"].as_str().map_or(name.contains("embed"), |mode| mode != "chat") {
            draft.note(format!("{name}: left out, since only chat is routed"));
        } else if draft.models.iter().all(|model| model.name != name) {
            let facts = Facts::read(&[&in_litellms_words(entry), entry, listed]);
            draft.models.push(Model {
                name: name.into(),
                settings: Table::new(),
                endpoints: vec![endpoint.clone()],
                facts,
            });
        }
    }
    if draft.models.len() > MANY_MODELS {
        draft.note("`learn` pays for every model on every query, so delete those that you do not want".into());
    }
    Ok(draft)
}

async fn fetch(base_url: &str, key_variable: Option<&str>) -> anyhow::Result<Value> {
    let mut request = atlas_router_pool::http_client().timeout(PATIENCE).build()?.get(format!("{base_url}/models"));
    if let Some(variable) = key_variable {
        let key = std::env::var(variable).ok().context("--api-key-env must name a variable that is set")?;
        request = request.bearer_auth(key.trim());
    }
    let mut response = request.send().await?;
    let status = response.status();
    ensure!(!matches!(status.as_u16(), 401 | 403), "it answers {status}: name the key's variable with --api-key-env");
    ensure!(status.is_success(), "it answers {status}");
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_LIST_BYTES, "its answer is over the limit of 32 MiB");
    }
    serde_json::from_slice(&body).context("its answer is not JSON")
}

/// OpenRouter's prices are for one token, as LiteLLM's are.
fn in_litellms_words(entry: &Value) -> Value {
    let pricing = &entry["pricing"];
    let inputs = entry["architecture"]["input_modalities"].as_array();
    json!({
        "input_cost_per_token": pricing["prompt"],
        "output_cost_per_token": pricing["completion"],
        "cache_read_input_token_cost": pricing["input_cache_read"],
        "cache_creation_input_token_cost": pricing["input_cache_write"],
        "max_input_tokens": WINDOW_KEYS.iter().find_map(|key| number(&entry[key])),
        "supports_vision": inputs.map(|inputs| inputs.contains(&json!("image"))),
    })
}
