//! The providers that LiteLLM names, and that speak one of the router's dialects.

pub(super) struct Provider {
    /// As before the slash in LiteLLM's name for a model.
    pub name: &'static str,
    /// Empty where each user has an address of their own.
    pub base_url: &'static str,
    /// Where LiteLLM looks for the key. Empty if none is needed.
    pub key_variable: &'static str,
}

const fn provider(name: &'static str, base_url: &'static str, key_variable: &'static str) -> Provider {
    Provider { name, base_url, key_variable }
}

static PROVIDERS: [Provider; 17] = [
    provider("anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    provider("azure", "", "AZURE_API_KEY"),
    provider("cerebras", "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    provider("deepinfra", "https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY"),
    provider("deepseek", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    provider("fireworks_ai", "https://api.fireworks.ai/inference/v1", "FIREWORKS_AI_API_KEY"),
    provider("gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    provider("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    provider("hosted_vllm", "", ""),
    provider("litellm_proxy", "", ""),
    provider("lm_studio", "", ""),
    provider("mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    provider("ollama", "http://localhost:11434/v1", ""),
    provider("openai", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    provider("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    provider("together_ai", "https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    provider("xai", "https://api.x.ai/v1", "XAI_API_KEY"),
];

impl Provider {
    pub fn named(name: &str) -> Option<&'static Self> {
        let name = if name == "ollama_chat" { "ollama" } else { name };
        PROVIDERS.iter().find(|provider| provider.name == name)
    }

    pub fn key_variables() -> impl Iterator<Item = &'static str> {
        PROVIDERS.iter().map(|provider| provider.key_variable)
    }

    pub fn at(base_url: &str) -> Option<&'static Self> {
        PROVIDERS.iter().find(|provider| provider.base_url == base_url)
    }

    /// LiteLLM adds a path of its own to some providers' addresses.
    pub fn base_url_from(&self, api_base: &reqwest::Url) -> String {
        let origin = api_base.origin().ascii_serialization();
        let path = api_base.path().trim_end_matches('/');
        let path = path.trim_end_matches("/chat/completions").trim_end_matches("/messages");
        match self.name {
            "azure" => format!("{origin}/openai/v1"),
            "anthropic" | "ollama" if !path.ends_with("/v1") => format!("{origin}{path}/v1"),
            _ => format!("{origin}{path}"),
        }
    }
}
