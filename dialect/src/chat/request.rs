//! A caller's request.

use super::{messages::read_messages, raw};
use crate::{
    CallerRequest,
    caller::{Body, read_model, read_stop, read_stream, read_tools, scalar},
    fields::type_of,
};
use atlas_router_core::{Dialect, Json, Parameters, Prompt, Raw};
use bytes::Bytes;

/// The router reads these, and writes its own.
pub(super) const OWN_PARAMETERS: [&str; 11] = [
    "model",
    "messages",
    "max_tokens",
    "max_completion_tokens",
    "temperature",
    "stop",
    "stream",
    "stream_options",
    "n",
    "tools",
    "response_format",
];
/// Their results would be lost on the way back.
const UNSUPPORTED: [(&str, &str); 3] = [("logprobs", ""), ("functions", ": send `tools`"), ("audio", "")];

pub(super) fn read(body: Bytes) -> Result<CallerRequest, String> {
    let Body { known, unknown, mut allowance } = Body::read(body, Dialect::Chat, OWN_PARAMETERS, &UNSUPPORTED)?;
    let [
        model,
        messages,
        max_tokens,
        max_completion_tokens,
        temperature,
        stop,
        stream,
        stream_options,
        n,
        tools,
        format,
    ] = known;
    if scalar::<u32>(n, "n", "1")?.is_some_and(|n| n != 1) {
        return Err("`n` must be 1".into());
    }
    let max_tokens = scalar(max_tokens, "max_tokens", "a whole number")?;
    let max_completion_tokens = scalar(max_completion_tokens, "max_completion_tokens", "a whole number")?;
    let parameters = Parameters {
        max_output_tokens: max_completion_tokens.or(max_tokens),
        temperature: scalar(temperature, "temperature", "a number")?,
        stop: read_stop(stop, "stop")?,
        tools: read_tools(tools, Dialect::Chat, &mut allowance)?,
        response_format: format.and_then(read_format),
        unknown,
        ..Parameters::default()
    };
    let messages = read_messages(&messages.ok_or("`messages` is required")?, &mut allowance)?;
    let include_usage = stream_options.and_then(|options| options.field("include_usage")?.scalar());
    Ok(CallerRequest {
        model: read_model(model)?,
        prompt: Prompt { messages, parameters },
        stream: read_stream(stream)?,
        include_usage: include_usage.unwrap_or(false),
    })
}

/// `None` for plain text.
pub(super) fn read_format(format: Json) -> Option<Raw> {
    (type_of(&format) != "text").then(|| raw(format))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Rules, Target};
    use serde_json::Value;

    fn read(fields: &str) -> Result<Prompt, String> {
        let body = format!(r#"{{"model": "auto", "messages": [{{"role": "user", "content": "Hi"}}], {fields}}}"#);
        super::read(body.into()).map(|request| request.prompt)
    }

    fn write(prompt: &Prompt, allow_params: &[String]) -> Vec<Bytes> {
        let rules = Rules { allow_params: allow_params.into(), ..Rules::default() };
        Target { model: "m", rules: &rules }.write_request(prompt, false).unwrap()
    }

    #[test]
    fn what_picks_a_model_or_a_price_is_withheld_in_any_spelling_unless_it_is_allowed() {
        let prompt = read(
            r#""seed": 7, "Model": "x", "mode\u006cs": ["x"], "ſervice_tier": "a", "serviceTier": "b", "N": 8,
               "tools": [{"type": "function"}, {"type": "function", "Type": "web_search"}, {"googleSearch": {}}]"#,
        );
        let prompt = prompt.unwrap();
        let sent = |allowed: &[String]| {
            let body: Value = serde_json::from_slice(&write(&prompt, allowed).concat()).unwrap();
            assert_eq!(body["model"], "m");
            let names: Vec<_> = body.as_object().unwrap().keys().cloned().collect();
            (names.join(" "), body["tools"].as_array().unwrap().len())
        };
        assert_eq!(sent(&[]), ("model messages tools seed".into(), 1));
        assert_eq!(Rules::default().withheld(&prompt), ["model", "models", "n", "service_tier", "tools"]);
        let allowed = ["service_tier".into(), "web_search".into()];
        assert_eq!(sent(&allowed), ("model messages tools seed ſervice_tier serviceTier".into(), 2));
    }

    #[test]
    fn a_large_value_is_forwarded_without_a_copy() {
        let prompt = read(&format!(r#""metadata": [{}0]"#, "0,".repeat(100_000))).unwrap();
        let received = prompt.parameters.unknown[0].1.json.as_str().as_ptr();
        assert!(write(&prompt, &[]).iter().any(|slice| slice.as_ptr() == received));
    }

    #[test]
    fn a_bad_request_names_its_field() {
        let many = |item: &str| item.repeat(5000);
        for (fields, cause) in [
            (r#""model": "again""#.to_owned(), "`model` is given twice"),
            (r#""max_tokens": -1"#.to_owned(), "`max_tokens` must be a whole number"),
            (r#""stop": [1]"#.to_owned(), "`stop` must be"),
            (r#""Logprobs": true"#.to_owned(), "`Logprobs` is not supported"),
            (format!(r#""tools": [{}0]"#, many("0,")), "too many parts"),
            (format!(r#"{}"a": 0"#, many(r#""a":0,"#)), "too many parts"),
        ] {
            let error = read(&fields).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
