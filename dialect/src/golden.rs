//! What each kind of upstream is sent of the requests in `golden/`, and what it may say back.
//!
//! Each `NAME.json` has a request, and `NAME.sent.json` what comes of it. `UPDATE_GOLDEN=1 cargo test` rewrites the latter.

use crate::{Ending, Envelope, Rules, Target, codec};
use atlas_router_core::{Dialect, Prompt, Reply, Role, ToolCall, Usage};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::{fs, path::PathBuf};

/// Long enough to be cached.
const LONG_TEXT: (&str, usize) = ("$LONG", 1000);
const UPSTREAMS: [(&str, Dialect); 4] = [
    ("chat", Dialect::Chat),
    ("mistral", Dialect::Chat),
    ("responses", Dialect::Responses),
    ("anthropic", Dialect::Anthropic),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    dialect: Dialect,
    betas: Option<String>,
    request: Value,
    /// The id, name and arguments of each call that a model of Chat Completions makes in reply.
    #[serde(default)]
    calls: Vec<(String, String, Value)>,
}

fn long_text() -> String {
    "word ".repeat(LONG_TEXT.1)
}

fn cases() -> Vec<(PathBuf, Case, Prompt)> {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/golden")).unwrap().map(|file| file.unwrap().path());
    let read = |file: PathBuf| {
        let case: Case = serde_json::from_str(&fs::read_to_string(&file).unwrap()).unwrap();
        let body = case.request.to_string().replace(LONG_TEXT.0, &long_text());
        let mut prompt = codec(case.dialect).read_request(body.into()).unwrap().prompt;
        prompt.parameters.betas = case.betas.clone();
        (file, case, prompt)
    };
    let cases: Vec<_> = files.filter(|file| !file.to_string_lossy().ends_with(".sent.json")).map(read).collect();
    assert!(!cases.is_empty());
    cases
}

fn rules(dialect: Dialect) -> Rules {
    Rules { dialect, max_output_tokens: Some(8000), ..Rules::default() }
}

fn sent(prompt: &Prompt, model: &str, dialect: Dialect) -> Value {
    match (Target { model, rules: &rules(dialect) }).write_request(prompt, false) {
        Ok(body) => {
            serde_json::from_str(&String::from_utf8(body.concat()).unwrap().replace(&long_text(), LONG_TEXT.0)).unwrap()
        }
        Err(failure) => json!({"refused": failure.reason}),
    }
}

fn returned(case: &Case, prompt: &Prompt) -> Value {
    let call = |(id, name, arguments): &(String, String, Value)| ToolCall {
        id: id.as_str().into(),
        ..ToolCall::new(name, &arguments.to_string())
    };
    let reply = Reply { tool_calls: case.calls.iter().map(call).collect(), ..Reply::default() };
    let upstream = if case.dialect == Dialect::Chat { Dialect::Responses } else { Dialect::Chat };
    let reply = rules(upstream).restore(reply, prompt).unwrap();
    assert!(!crate::check_reply(&reply, &prompt.parameters).any_failed());
    let ending = Ending { reply: &reply, usage: Usage::default(), cost_usd: 0.0 };
    let mut response: Value =
        serde_json::from_slice(&codec(case.dialect).response_writer(Envelope::default()).whole(&ending)).unwrap();
    ["/choices/0/message/tool_calls", "/output", "/content"]
        .iter()
        .find_map(|at| Some(response.pointer_mut(at)?.take()))
        .unwrap()
}

/// With a line for each turn and tool, so that a change is easy to read.
fn laid_out(value: &Value, depth: usize) -> String {
    let indent = "  ".repeat(depth);
    let block = |open, lines: Vec<String>, close| {
        format!("{open}\n{indent}  {}\n{indent}{close}", lines.join(&format!(",\n{indent}  ")))
    };
    match value {
        Value::Object(fields) if depth < 2 => block(
            '{',
            fields.iter().map(|(name, value)| format!("{name:?}: {}", laid_out(value, depth + 1))).collect(),
            '}',
        ),
        Value::Array(items) if items.iter().any(Value::is_object) => {
            block('[', items.iter().map(Value::to_string).collect(), ']')
        }
        other => other.to_string(),
    }
}

#[test]
fn each_upstream_is_sent_what_the_golden_files_say() {
    for (file, case, prompt) in cases() {
        let mut outcomes = Map::new();
        for (model, dialect) in UPSTREAMS {
            let mut outcome = sent(&prompt, model, dialect);
            outcome["(withheld)"] = rules(dialect).withheld(&prompt).into();
            if let Some(betas) = rules(dialect).betas(&prompt) {
                outcome["(betas)"] = betas.into();
            }
            outcomes.insert(model.into(), outcome);
        }
        if !case.calls.is_empty() {
            outcomes.insert("(calls returned)".into(), returned(&case, &prompt));
        }
        let (golden, actual) = (file.with_extension("sent.json"), laid_out(&outcomes.into(), 0) + "\n");
        if std::env::var_os("UPDATE_GOLDEN").is_some() {
            fs::write(&golden, &actual).unwrap();
        }
        assert_eq!(actual, fs::read_to_string(&golden).unwrap(), "{}", golden.display());
    }
}

/// All that a provider's cache goes by, as a text that only grows if nothing earlier changes.
fn cached_text(body: &Value) -> String {
    let text = ["tools", "system", "instructions", "messages", "input"].map(|name| body[name].to_string()).concat();
    text.replace(r#","cache_control":{"type":"ephemeral"}"#, "")
        .trim_end_matches("null")
        .trim_end_matches([']', '}'])
        .into()
}

#[test]
fn a_later_step_never_changes_the_start_of_a_prompt() {
    // A summary, and an instruction that lasts one turn, are meant to.
    let is_meant_to =
        |case: &Case| ["compaction", "clear_at"].iter().any(|word| case.request.to_string().contains(word));
    for (file, _, prompt) in cases().into_iter().filter(|(_, case, _)| !is_meant_to(case)) {
        let steps = (1..prompt.messages.len()).filter(|end| prompt.messages[*end].role == Role::Assistant);
        for (end, (model, dialect)) in steps.flat_map(|end| UPSTREAMS.map(|upstream| (end, upstream))) {
            let earlier = Prompt { messages: prompt.messages[..end].into(), ..prompt.clone() };
            let [earlier, later] = [&earlier, &prompt].map(|prompt| cached_text(&sent(prompt, model, dialect)));
            assert!(later.starts_with(&earlier), "{} to {model}:\n{earlier}\n{later}", file.display());
        }
    }
}
