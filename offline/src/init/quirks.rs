//! The keys of a pool that a model needs because of who provides it, or of what LiteLLM's price map says of it.

use super::provider::Provider;
use serde_json::Value;
use toml::{Table, toml};

/// These know `max_tokens`, and not `max_completion_tokens`.
const WITH_LEGACY_MAX_TOKENS: [&str; 6] = ["codestral", "deepseek", "mistral", "moonshot", "nvidia_nim", "ollama"];
const SAMPLING_PARAMETERS: [&str; 3] = ["temperature", "top_p", "top_k"];
const REASONING_PARAMETERS: [&str; 3] = ["reasoning_effort", "reasoning", "verbosity"];

/// `listed` is the model's entry in the price map, or null.
pub(super) fn settings_for(provider: Option<&Provider>, listed: &Value) -> Table {
    let provider = provider.map_or("", |provider| provider.name);
    let is_of_openai = ["openai", "azure"].contains(&provider);
    let mut settings = Table::new();
    if provider == "anthropic" {
        settings.insert("dialect".into(), "anthropic".into());
    } else if is_of_openai && needs_responses(listed) {
        settings.insert("dialect".into(), "responses".into());
    }
    if WITH_LEGACY_MAX_TOKENS.contains(&provider) {
        settings.insert("legacy_max_tokens".into(), true.into());
    }
    let mut dropped = Vec::new();
    if listed["supports_sampling_params"] == false {
        dropped.extend(SAMPLING_PARAMETERS);
    }
    // Agents send these whatever the model, and OpenAI refuses them for one that does not reason.
    if is_of_openai && listed["supports_function_calling"] == true && listed["supports_reasoning"] != true {
        dropped.extend(REASONING_PARAMETERS);
    }
    if !dropped.is_empty() {
        settings.insert("drop_params".into(), dropped.into());
    }
    if provider == "gemini" {
        // Google documents this signature for a tool call that another model made.
        let signed = toml! { extra_content = { google = { thought_signature = "skip_thought_signature_validator" } } };
        settings
            .insert("default_reasoning".into(), Table::from_iter([("tool_calls".into(), vec![signed].into())]).into());
    }
    settings
}

/// On Chat Completions, OpenAI's later models take tools only with their reasoning off, and some cannot turn it off.
fn needs_responses(listed: &Value) -> bool {
    let has_responses =
        listed["supported_endpoints"].as_array().is_some_and(|all| all.contains(&"/v1/responses".into()));
    listed["mode"] == "responses" || (has_responses && listed["supports_reasoning"] == true)
}
