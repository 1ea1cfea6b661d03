//! One entry of a LiteLLM config's `model_list`, as an endpoint of a pool.

use super::{
    facts::{Facts, PriceMap, number},
    prices::is_price_key,
    provider::Provider,
    quirks::settings_for,
    variables::{FROM_ENVIRONMENT, Variables},
};
use serde_json::Value;
use toml::{Table, toml};

/// What people give as the key of a server that takes none.
const NO_KEY: [&str; 7] = ["", "none", "empty", "dummy", "fake", "not-needed", "no-key"];
/// The `litellm_params` that are carried over, besides prices.
const CARRIED: [&str; 11] = [
    "model",
    "custom_llm_provider",
    "api_base",
    "base_url",
    "api_key",
    "extra_headers",
    "litellm_credential_name",
    "base_model",
    "timeout",
    "weight",
    "reasoning_effort",
];

pub(super) struct Deployment {
    pub endpoint: Table,
    /// What a pool has for a whole model, and not for each endpoint.
    pub settings: Table,
    pub facts: Facts,
    pub notes: Vec<String>,
}

impl Deployment {
    /// `variable_stem` starts the names of variables for secrets that are written out. An error says why it is left out.
    pub fn read(
        params: &Value,
        info: &Value,
        variable_stem: &str,
        prices: &PriceMap,
        variables: &mut Variables,
    ) -> Result<Self, String> {
        let params = &filled_in(params, variables)?;
        let (provider, model) = provider_and_model(params, prices)?;
        let provider = &provider;
        let upstream_name = provider.upstream_name(model);
        let priced_as = info["base_model"].as_str().or(params["base_model"].as_str());
        let listed = priced_as.and_then(|name| prices.entry(provider.name, name).or(prices.named(name)));
        let listed = listed
            .or(prices.entry(provider.name, model))
            .or(prices.entry(provider.name, &upstream_name))
            .unwrap_or(&Value::Null);
        let mode = info["mode"].as_str().or(listed["mode"].as_str());
        let mode = mode.unwrap_or(if model.contains("embed") { "embedding" } else { "chat" });
        if mode != "chat" && mode != "responses" {
            return Err(format!("its mode is {mode}, and only chat is routed"));
        }

        let facts = Facts::read(params, info, listed);
        let mut deployment =
            Self { endpoint: Table::new(), settings: settings_for(Some(provider), listed), facts, notes: Vec::new() };
        let given = params["api_base"].as_str().or(params["base_url"].as_str());
        let base_url = deployment.base_url(given, provider, variables)?;
        // A provider's own key must not go to another address unless the config says so.
        let is_at_provider = given.is_none() || base_url == provider.base_url || provider.name == "azure";
        let usual_key = Some(provider.key_variable).filter(|variable| is_at_provider && !variable.is_empty());
        deployment.endpoint.insert("base_url".into(), base_url.into());
        deployment.endpoint.insert("upstream_name".into(), upstream_name.into());
        deployment.add_credentials(params, provider, usual_key, variable_stem, variables);
        deployment.add_settings(params, mode == "responses" || model.starts_with("responses/"));

        let keys = params.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
        let left: Vec<&str> = keys.filter(|key| !CARRIED.contains(key) && !is_price_key(key)).collect();
        if !left.is_empty() {
            deployment.notes.push(format!("not carried over: {}", left.join(", ")));
        }
        Ok(deployment)
    }

    fn base_url(&mut self, given: Option<&str>, provider: &Provider, variables: &Variables) -> Result<String, String> {
        let usual_variables =
            ["BASE_URL", "API_BASE"].map(|suffix| format!("{}_{suffix}", provider.name.to_uppercase()));
        let address = match given.map(|given| given.strip_prefix(FROM_ENVIRONMENT).ok_or(given)) {
            Some(Ok(variable)) => {
                variables.value(variable).ok_or(format!("its api_base is in {variable}, which is not set"))?
            }
            Some(Err(address)) => address.into(),
            None => match usual_variables.iter().find_map(|variable| variables.value(variable)) {
                Some(address) => address,
                None if provider.base_url.is_empty() => return Err("it has no api_base".into()),
                None => return Ok(provider.base_url.into()),
            },
        };
        let url = reqwest::Url::parse(address.trim()).ok().filter(|url| url.scheme().starts_with("http"));
        let url = url.ok_or("its api_base is not an http:// or https:// address")?;
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
            self.notes
                .push("the user, password and query of its api_base were left out, since they may be secret".into());
        }
        Ok(provider.base_url_from(&url))
    }

    fn add_credentials(
        &mut self,
        params: &Value,
        provider: &Provider,
        usual_key: Option<&str>,
        stem: &str,
        variables: &mut Variables,
    ) {
        let key_variable = match &params["api_key"] {
            Value::Null => usual_key.map(String::from),
            Value::String(key) if NO_KEY.contains(&key.to_lowercase().as_str()) => None,
            key => Some(self.variable_for("api_key", key, stem, variables)),
        };
        let mut headers = Table::new();
        for (name, value) in params["extra_headers"].as_object().into_iter().flatten() {
            let variable = self.variable_for(name, value, stem, variables);
            headers.insert(name.clone(), format!("${{{variable}}}").into());
        }
        match key_variable {
            Some(variable) if provider.name == "azure" => {
                headers.insert("api-key".into(), format!("${{{variable}}}").into())
            }
            Some(variable) => self.endpoint.insert("api_key_env".into(), variable.into()),
            None => None,
        };
        if !headers.is_empty() {
            self.endpoint.insert("headers".into(), headers.into());
        }
    }

    /// The variable that the config names for a value, or a new one for a value that it spells out.
    fn variable_for(&mut self, name: &str, value: &Value, stem: &str, variables: &mut Variables) -> String {
        if let Some(variable) = value.as_str().and_then(|text| text.strip_prefix(FROM_ENVIRONMENT)) {
            return variable.into();
        }
        let variable = variables.name_for(&format!("{stem}_{name}"), value);
        self.notes.push(format!("its {name} was not copied: put it in the variable {variable}"));
        variable
    }

    fn add_settings(&mut self, params: &Value, speaks_responses: bool) {
        if speaks_responses {
            self.settings.entry("dialect").or_insert("responses".into());
        }
        if let Some(seconds) = number(&params["timeout"]).filter(|seconds| *seconds > 0.0) {
            self.settings.insert("timeout_seconds".into(), seconds.into());
        }
        match (params["reasoning_effort"].as_str(), self.settings.get("dialect").and_then(toml::Value::as_str)) {
            (Some(effort), None) => self.settings.extend(toml! { params = { reasoning_effort = effort } }),
            (Some(effort), Some("responses")) => {
                self.settings.extend(toml! { params = { reasoning = { effort = effort } } })
            }
            _ if params["reasoning_effort"].is_null() => {}
            _ => self.notes.push("not carried over: reasoning_effort".into()),
        }
    }
}

/// With the values of the variables that hold its model, its prices or its timeout. Those of secrets are never read.
fn filled_in(params: &Value, variables: &Variables) -> Result<Value, String> {
    let mut filled = params.clone();
    let is_plain =
        |key: &str| is_price_key(key) || ["model", "base_model", "custom_llm_provider", "timeout"].contains(&key);
    for (key, value) in filled.as_object_mut().into_iter().flatten().filter(|(key, _)| is_plain(key)) {
        if let Some(variable) = value.as_str().and_then(|text| text.strip_prefix(FROM_ENVIRONMENT)) {
            *value = variables.value(variable).ok_or(format!("its {key} is in {variable}, which is not set"))?.into();
        }
    }
    Ok(filled)
}

/// With the model's name at the provider.
fn provider_and_model<'a>(params: &'a Value, prices: &PriceMap) -> Result<(Provider, &'a str), String> {
    let model = params["model"].as_str().ok_or("it has no litellm_params.model")?;
    if model.contains('*') {
        return Err("a wildcard stands for models that have no names or prices here".into());
    }
    let (name, model) = match (params["custom_llm_provider"].as_str(), model.split_once('/')) {
        (Some(name), Some((prefix, rest))) if name == prefix => (name, rest),
        (Some(name), _) => (name, model),
        (None, Some(parts)) => parts,
        (None, None) => {
            let listed = prices.named(model).and_then(|entry| entry["litellm_provider"].as_str());
            (listed.or_else(|| maker_of(model)).ok_or("its model names no provider")?, model)
        }
    };
    let provider = Provider::named(name)
        .ok_or_else(|| format!("the provider {name} has an API that the router does not speak"))?;
    Ok((provider, model))
}

/// LiteLLM knows these families without a provider.
fn maker_of(model: &str) -> Option<&'static str> {
    let families = [
        ("claude", "anthropic"),
        ("gpt-", "openai"),
        ("chatgpt", "openai"),
        ("o1", "openai"),
        ("o3", "openai"),
        ("o4", "openai"),
    ];
    families.into_iter().find(|(start, _)| model.starts_with(start)).map(|(_, maker)| maker)
}
