//! A request as it is kept or logged. Reading it back gives the prompt that serving it gave.

use crate::{Rules, Target, codec, fields::patched, pricing::find_alike, translator};
use atlas_router_core::{Dialect, Json, JsonWriter, Prompt};
use serde::{Deserialize, Serialize};

/// A request needs a model's name, which replaying ignores.
const ANY_MODEL: &str = "auto";
/// A caller may send these for a gateway, or for a provider's tool. They may hold its keys, which are never kept.
#[rustfmt::skip]
const CREDENTIALS: [&str; 13] = [
    "api_key", "authorization", "aws_secret_access_key", "aws_session_token", "azure_ad_token", "client_secret",
    "extra_body", "extra_headers", "headers", "litellm_params", "mcp_servers", "user_config", "vertex_credentials",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WholeRequest {
    pub dialect: Dialect,
    pub body: Json,
    /// The caller's `anthropic-beta` header.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub betas: Option<String>,
}

impl WholeRequest {
    pub fn of_served(dialect: Dialect, body: &Json, betas: Option<String>) -> Self {
        Self { dialect, body: without_credentials(body), betas }
    }

    /// For a prompt that came in no dialect, as those of gRPC do. Chat Completions can say all that they hold.
    pub fn of_prompt(prompt: &Prompt, model: &str) -> Option<Self> {
        let written = Target { model: ANY_MODEL, rules: &Rules::default() }.write_request(prompt, false).ok()?;
        let body = patched(&Json::parse(written.concat()).ok()?, &[("model", Some(Json::of(model)))]);
        Some(Self { dialect: Dialect::Chat, body, betas: None })
    }

    /// For a body that another program logged. Gateways add fields of their own, keys among them, so only those are
    /// taken that are known to bear on the answer.
    pub fn of_logged(dialect: Dialect, body: &Json) -> Self {
        let translator = translator(dialect);
        let bears_on_answer = |name: &str, value: &Json| {
            let is_own = translator.own_parameters().contains(&name) && name != "n";
            is_own || translator.read_setting(name, value).is_some()
        };
        let body = patched(&keeping(body, bears_on_answer), &[("model", Some(Json::of(ANY_MODEL)))]);
        Self::of_served(dialect, &body, None)
    }

    pub fn prompt(&self) -> Result<Prompt, String> {
        let mut prompt = codec(self.dialect).read_request(self.body.to_bytes())?.prompt;
        prompt.parameters.betas = self.betas.clone();
        Ok(prompt)
    }
}

fn without_credentials(body: &Json) -> Json {
    let strip = |object: &Json| keeping(object, |name, _| find_alike(&CREDENTIALS, name).is_none());
    let body = strip(body);
    let Some(tools) = body.field("tools").filter(Json::is_list) else { return body };
    let tools = Json::list(tools.items().map(|tool| if tool.is_object() { strip(&tool) } else { tool }));
    patched(&body, &[("tools", Some(tools))])
}

/// The fields of `body` that `keeps` holds for, on one line.
fn keeping(body: &Json, keeps: impl Fn(&str, &Json) -> bool) -> Json {
    let mut writer = JsonWriter::default();
    writer.object(|writer| {
        for (name, value) in body.fields().filter(|(name, value)| keeps(&name.to_str(), value)) {
            writer.field(&name.to_str()).json(&value);
        }
    });
    writer.into_json().compact()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_logged_body_keeps_its_settings_and_loses_the_fields_of_its_gateway() {
        let body = json!({
            "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5, "reasoning_effort": "low", "n": 2,
            "litellm_call_id": "c", "api_key": "secret",
        });
        let parameters = WholeRequest::of_logged(Dialect::Chat, &Json::of(&body)).prompt().unwrap().parameters;
        assert_eq!(parameters.max_output_tokens, Some(5));
        assert_eq!(Vec::from_iter(parameters.unknown.iter().map(|(name, _)| name)), ["reasoning_effort"]);
    }

    #[test]
    fn a_served_body_loses_only_its_credentials() {
        let body =
            Json::of(&json!({"seed": 1, "API_KEY": "secret", "tools": [{"type": "mcp", "authorization": "secret"}]}));
        assert_eq!(
            WholeRequest::of_served(Dialect::Chat, &body, None).body.as_str(),
            r#"{"seed":1,"tools":[{"type":"mcp"}]}"#
        );
    }

    #[test]
    fn a_prompt_of_no_dialect_keeps_its_limits() {
        let mut prompt = Prompt::from_query("Hi");
        prompt.parameters.max_output_tokens = Some(5);
        prompt.parameters.temperature = Some(0.5);
        prompt.parameters.stop = vec!["END".into()];
        assert_eq!(WholeRequest::of_prompt(&prompt, "m").unwrap().prompt().unwrap().parameters, prompt.parameters);
    }
}
