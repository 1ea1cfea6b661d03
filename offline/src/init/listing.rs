//! A pool from the list of models that a server gives.

use super::{
    draft::{Draft, Model},
    facts::{Facts, PriceMap, number},
    provider::Provider,
    quirks::settings_for,
};
use anyhow::{Context, bail, ensure};
use reqwest::{RequestBuilder, Url, redirect::Policy};
use serde_json::{Value, json};
use std::time::Duration;
use toml::Table;

/// A list is quick to make, so a silent server is not waited for long.
const PATIENCE: Duration = Duration::from_secs(30);
/// The longest lists, of several hundred models, take about 1 MiB.
const MAX_LIST_BYTES: usize = 32 << 20;
/// Bounds a list whose pages never end.
const MAX_PAGES: usize = 100;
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
    let entries = all_pages(&base_url, key_variable).await.with_context(|| format!("{base_url}/models"))?;
    ensure!(!entries.is_empty(), "{base_url}/models lists no models");

    let mut endpoint = Table::from_iter([("base_url".into(), base_url.as_str().into())]);
    endpoint.extend(key_variable.map(|variable| ("api_key_env".into(), variable.into())));
    let is_in_anthropics_form = entries[0]["type"] == "model" && entries[0]["object"].is_null();
    let provider = Provider::at(&base_url).copied().or(Provider::named("anthropic").filter(|_| is_in_anthropics_form));
    let mut draft = Draft::default();
    for entry in &entries {
        let name = entry["id"].as_str().with_context(|| format!("{base_url}/models lists a model without an `id`"))?;
        let listed = provider.and_then(|provider| prices.entry(provider.name, name)).or(prices.named(name));
        let listed = listed.unwrap_or(&Value::Null);
        if listed["mode"].as_str().map_or(name.contains("embed"), |mode| mode != "chat") {
            draft.note(format!("{name}: left out, since only chat is routed"));
        } else if draft.models.iter().all(|model| model.name != name) {
            let facts = Facts::read(&in_litellms_words(entry), entry, listed);
            draft.models.push(Model {
                name: name.into(),
                settings: settings_for(provider.as_ref(), listed),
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

async fn all_pages(base_url: &str, key_variable: Option<&str>) -> anyhow::Result<Vec<Value>> {
    let key =
        key_variable.map(std::env::var).transpose().ok().context("--api-key-env must name a variable that is set")?;
    // A redirect to another host would be given `x-api-key`.
    let within_host = Policy::custom(|attempt| {
        let stays = attempt.previous().iter().all(|earlier| earlier.host() == attempt.url().host());
        if stays { Policy::default().redirect(attempt) } else { attempt.stop() }
    });
    let client = atlas_router_pool::http_client().timeout(PATIENCE).redirect(within_host).build()?;
    let mut url = Url::parse(&format!("{base_url}/models"))?;
    let mut entries = Vec::new();
    for _ in 0..MAX_PAGES {
        // Anthropic refuses a request that names no version. Other servers ignore it.
        let mut request = client.get(url.clone()).header("anthropic-version", atlas_router_pool::ANTHROPIC_VERSION);
        if let Some(key) = &key {
            request = request.bearer_auth(key.trim()).header("x-api-key", key.trim());
        }
        let page = fetch(request).await?;
        entries.extend(page["data"].as_array().or(page.as_array()).into_iter().flatten().cloned());
        if page["has_more"] != true {
            return Ok(entries);
        }
        let last = page["last_id"].as_str().or(entries.last().and_then(|entry| entry["id"].as_str()));
        // Only OpenAI's lists say that they are lists.
        let cursor = if page["object"] == "list" { "after" } else { "after_id" };
        url.query_pairs_mut().clear().append_pair(cursor, last.context("it has more pages, and names no last model")?);
    }
    bail!("its list does not end within {MAX_PAGES} pages")
}

async fn fetch(request: RequestBuilder) -> anyhow::Result<Value> {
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
    // OpenRouter's, Groq's and Anthropic's.
    let output_limits =
        [&entry["top_provider"]["max_completion_tokens"], &entry["max_completion_tokens"], &entry["max_tokens"]];
    json!({
        "input_cost_per_token": pricing["prompt"],
        "output_cost_per_token": pricing["completion"],
        "cache_read_input_token_cost": pricing["input_cache_read"],
        "cache_creation_input_token_cost": pricing["input_cache_write"],
        "max_input_tokens": WINDOW_KEYS.iter().find_map(|key| number(&entry[key])),
        "max_output_tokens": output_limits.into_iter().find_map(number),
        "supports_function_calling": entry["supported_parameters"].as_array().map(|all| all.contains(&json!("tools"))),
        "supports_vision": inputs.map(|inputs| inputs.contains(&json!("image"))),
    })
}
