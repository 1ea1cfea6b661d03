//! The providers that LiteLLM names, and that speak one of the router's dialects.

#[derive(Clone, Copy)]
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

/// LiteLLM speaks Chat Completions to these too. They are taken where the config gives their address.
const AT_GIVEN_ADDRESS: &str = "abliteration ai21_chat aiand aihubmix aiml anyscale apertis assemblyai azure_ai \
    charity_engine chutes clarifai clf_ai_gateway cognition cometapi coralbricks cortecs crusoe custom_openai darkbloom \
    docker_model_runner edenai empiriolabs empower galadriel gmi helicone hostinger_router huawei_maas inception \
    inferenceapis kyma libertai llamafile llamagate lyceum meta meta_llama modelscope morph nano-gpt neosantara \
    openai_like opencode_go openinfer parasail pinstripes poe prism publicai qwen_ai_platform qwencloud refuseless \
    reka resetdata sail sarvam scaleway scx-ai streamlake synthetic tencent tensormesh v0 veniceai vispark wally wandb \
    xiaomi_mimo xinference zai zerogpu";

static PROVIDERS: &[Provider] = &[
    provider("ai21", "https://api.ai21.com/studio/v1", "AI21_API_KEY"),
    provider("anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    provider("azure", "", "AZURE_API_KEY"),
    provider("baseten", "https://inference.baseten.co/v1", "BASETEN_API_KEY"),
    provider("cerebras", "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    provider("codestral", "https://codestral.mistral.ai/v1", "CODESTRAL_API_KEY"),
    provider("dashscope", "", "DASHSCOPE_API_KEY"),
    provider("deepinfra", "https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY"),
    provider("deepseek", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    provider("featherless_ai", "https://api.featherless.ai/v1", "FEATHERLESS_AI_API_KEY"),
    provider("fireworks_ai", "https://api.fireworks.ai/inference/v1", "FIREWORKS_AI_API_KEY"),
    provider("friendliai", "https://api.friendli.ai/serverless/v1", "FRIENDLIAI_API_KEY"),
    provider("gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    provider("github", "https://models.inference.ai.azure.com", "GITHUB_API_KEY"),
    provider("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    provider("hosted_vllm", "", ""),
    provider("hyperbolic", "", "HYPERBOLIC_API_KEY"),
    provider("lambda_ai", "https://api.lambda.ai/v1", "LAMBDA_API_KEY"),
    provider("litellm_proxy", "", ""),
    provider("lm_studio", "", ""),
    provider("mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    provider("moonshot", "https://api.moonshot.ai/v1", "MOONSHOT_API_KEY"),
    provider("nebius", "https://api.studio.nebius.ai/v1", "NEBIUS_API_KEY"),
    provider("novita", "https://api.novita.ai/v3/openai", "NOVITA_API_KEY"),
    provider("nscale", "https://inference.api.nscale.com/v1", "NSCALE_API_KEY"),
    provider("nvidia_nim", "https://integrate.api.nvidia.com/v1", "NVIDIA_NIM_API_KEY"),
    provider("ollama", "http://localhost:11434/v1", ""),
    provider("openai", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    provider("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    provider("perplexity", "https://api.perplexity.ai", "PERPLEXITYAI_API_KEY"),
    provider("sambanova", "https://api.sambanova.ai/v1", "SAMBANOVA_API_KEY"),
    provider("together_ai", "https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    provider("vercel_ai_gateway", "https://ai-gateway.vercel.sh/v1", "VERCEL_AI_GATEWAY_API_KEY"),
    provider("volcengine", "https://ark.cn-beijing.volces.com/api/v3", "VOLCENGINE_API_KEY"),
    provider("xai", "https://api.x.ai/v1", "XAI_API_KEY"),
];

impl Provider {
    pub fn named(name: &str) -> Option<Self> {
        let name = if name == "ollama_chat" { "ollama" } else { name };
        let at_given_address =
            || AT_GIVEN_ADDRESS.split(' ').find(|known| *known == name).map(|name| provider(name, "", ""));
        PROVIDERS.iter().find(|provider| provider.name == name).copied().or_else(at_given_address)
    }

    /// What the provider calls a model that LiteLLM calls `model`.
    pub fn upstream_name(&self, model: &str) -> String {
        let model = model.trim_start_matches("responses/");
        match self.name {
            "azure" => model.trim_start_matches("gpt5_series/").trim_start_matches("o_series/").into(),
            "fireworks_ai" if !model.starts_with("accounts/") => format!("accounts/fireworks/models/{model}"),
            _ => model.into(),
        }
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
            // A gateway's own path comes before Azure's.
            "azure" => format!(
                "{origin}{}/openai/v1",
                format!("{path}/").split("/openai/").next().unwrap_or_default().trim_end_matches('/')
            ),
            "anthropic" | "ollama" if !path.ends_with("/v1") => format!("{origin}{path}/v1"),
            _ => format!("{origin}{path}"),
        }
    }
}
