//! Which of a caller's parameters stay away from the upstream, because they could pick another model or price.

use atlas_router_core::ToolDefinition;

/// No parameter with a meaning has a longer name.
const MAX_NAME_BYTES: usize = 128;

/// From the request formats of OpenAI, Azure, OpenRouter, LiteLLM, xAI, Anthropic, vLLM and llama.cpp.
#[rustfmt::skip]
const PRICED_PARAMETERS: &[&str] = &[
    // Another model, or another provider of it.
    "models", "model_id", "model_name", "model_list", "model_group", "engine", "deployment_id", "route", "provider",
    "preset", "fallbacks", "context_window_fallbacks", "content_policy_fallbacks", "lora", "lora_path",
    // Another account or server, behind a gateway.
    "api_base", "base_url", "api_key", "api_version", "custom_llm_provider", "user_config", "litellm_params",
    "router_settings_override", "extra_body", "extra_headers", "extra_query", "headers", "azure_ad_token",
    "vertex_project", "vertex_location", "vertex_credentials", "aws_region_name", "aws_role_name", "num_retries",
    "workspace_id", "user_profile_id", "billing_policy", "fallback_credit_token", "thread",
    // Another price for a token.
    "service_tier", "priority", "speed", "inference_geo", "modalities", "anthropic_beta", "performance_config",
    "input_cost_per_token", "output_cost_per_token", "input_cost_per_second", "provider_options",
    "additional_model_request_fields", "cache_control_injection_points",
    // More output than the limit that the router has read, and has set money aside for.
    "prediction", "n_predict", "num_predict", "max_new_tokens", "max_output_tokens", "max_completion_tokens",
    "max_gen_len", "max_tokens_to_sample", "generation_config", "inference_config", "sampling_params",
    // Several replies for one.
    "best_of", "n_cmpl", "candidate_count", "num_return_sequences", "use_beam_search",
    // Work that is charged beside the tokens.
    "plugins", "web_search_options", "search_parameters", "enable_search", "data_sources", "mcp_servers",
    "compound_custom", "search_settings", "container", "cached_content", "vector_store_ids", "guardrail_config",
    "web_search", "venice_parameters",
];

/// Anthropic's betas that change no price and reach nothing that an account has stored. A date follows each.
#[rustfmt::skip]
const FREE_BETAS: [&str; 21] = [
    "claude-code", "interleaved-thinking", "thinking", "redact-thinking", "effort", "task-budgets", "structured-outputs",
    "fine-grained-tool-streaming", "token-efficient-tools", "advanced-tool-use", "computer-use", "context-management",
    "prompt-caching", "extended-cache-ttl", "cache-diagnosis", "model-context-window-exceeded",
    "mid-conversation", "per-turn-control", "inline-tools", "tool-search", "compact",
];

pub(crate) fn is_free_beta(beta: &str) -> bool {
    FREE_BETAS.iter().any(|name| beta.starts_with(name))
}

/// Some servers match names in any letter case, Unicode's included, and some ignore `_` and `-` too.
fn folded(name: &str) -> String {
    name.to_uppercase().to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect()
}

/// Which of `names`, all in lower case, a server might take `name` for.
pub(crate) fn find_alike(names: &[&'static str], name: &str) -> Option<&'static str> {
    if name.len() > MAX_NAME_BYTES {
        return None;
    }
    let name = folded(name);
    names.iter().copied().find(|listed| listed.chars().filter(|c| *c != '_').eq(name.chars()))
}

pub(crate) fn is_allowed(name: &str, allow_params: &[String]) -> bool {
    name.len() <= MAX_NAME_BYTES && allow_params.iter().any(|allowed| folded(allowed) == folded(name))
}

/// The usual spelling of an unknown parameter that must not be sent. That includes another spelling of one of `own`.
pub(crate) fn withheld_as(name: &str, own: &[&'static str], allow_params: &[String]) -> Option<&'static str> {
    let priced = || find_alike(PRICED_PARAMETERS, name).filter(|_| !is_allowed(name, allow_params));
    find_alike(own, name).or_else(priced)
}

pub(crate) fn is_withheld_tool(tool: &ToolDefinition, allow_params: &[String]) -> bool {
    matches!(tool, ToolDefinition::Hosted { kind, .. } if !is_allowed(&kind.to_str(), allow_params))
}
