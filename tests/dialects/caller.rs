//! A caller in any dialect over plain HTTP, which sends each reply back as it came.

use super::streams::{assemble, items, text};
use crate::harness::{
    Value, json,
    provider::{Dialect, KEY, with},
};

#[derive(Clone)]
pub struct Caller {
    pub dialect: Dialect,
    pub url: String,
    pub key: String,
    pub body: Value,
}

/// A reply, whichever dialect brought it.
#[derive(Debug, Default)]
pub struct Heard {
    pub text: String,
    pub thought: String,
    pub refusal: String,
    /// Each with `url` and `title` and, in OpenAI's dialects, `start_index` and `end_index`.
    pub citations: Vec<Value>,
    /// The id, name and arguments of each.
    pub calls: Vec<(String, String, Value)>,
    /// Why it ended, in the dialect's own word.
    pub ending: String,
    pub usage: Value,
}

impl Caller {
    pub fn new(dialect: Dialect, origin: &str, model: &str, is_stream: bool) -> Self {
        let rest =
            dialect.pick([json!({"messages": []}), json!({"input": []}), json!({"messages": [], "max_tokens": 2000})]);
        let mut body = with(&json!({"model": model, "stream": is_stream}), rest);
        if is_stream && dialect == Dialect::Chat {
            body["stream_options"] = json!({"include_usage": true});
        }
        Self { dialect, url: format!("{origin}{}", dialect.path()), key: KEY.into(), body }
    }

    /// Lays its dialect's own of these fields over the request.
    pub fn set(&mut self, each: [Value; 3]) -> &mut Self {
        self.body = with(&self.body, self.dialect.pick(each));
        self
    }

    pub fn turns(&mut self) -> &mut Vec<Value> {
        self.body[self.dialect.pick(["messages", "input", "messages"])].as_array_mut().unwrap()
    }

    pub fn instruct(&mut self, text: &str) -> &mut Self {
        let turn = json!({"role": "system", "content": text});
        self.set([json!({"messages": [turn]}), json!({"instructions": text}), json!({"system": text})])
    }

    pub fn say(&mut self, content: impl Into<Value>) -> &mut Self {
        self.turns().push(json!({"role": "user", "content": content.into()}));
        self
    }

    pub fn offer_weather(&mut self) -> &mut Self {
        let schema = json!({"type": "object", "properties": {"city": {"type": "string"}}});
        let tool = json!({"name": "weather", "description": "Looks outside."});
        let function = with(&tool, json!({"parameters": schema}));
        self.set([
            json!({"tools": [{"type": "function", "function": function}]}),
            json!({"tools": [with(&function, json!({"type": "function", "strict": false}))]}),
            json!({"tools": [with(&tool, json!({"input_schema": schema}))]}),
        ])
    }

    /// Each call's result is the length of its city's name.
    pub fn give_results(&mut self, heard: &Heard) -> &mut Self {
        let mut results = Vec::new();
        for (id, _, arguments) in &heard.calls {
            let result = format!("{}°", text(&arguments["city"]).chars().count());
            results.push(self.dialect.pick([
                json!({"role": "tool", "tool_call_id": id, "content": result}),
                json!({"type": "function_call_output", "call_id": id, "output": result}),
                json!({"type": "tool_result", "tool_use_id": id, "content": result}),
            ]));
        }
        if self.dialect == Dialect::Anthropic {
            return self.say(results);
        }
        self.turns().extend(results);
        self
    }

    pub fn request(&self) -> reqwest::RequestBuilder {
        // A client takes long to make, and its connections belong to one test's runtime.
        thread_local!(static CLIENT: reqwest::Client = crate::harness::http());
        let request = CLIENT.with(|client| client.post(&self.url)).json(&self.body);
        match self.dialect {
            Dialect::Anthropic => request.header("x-api-key", &self.key).header("anthropic-version", "2023-06-01"),
            _ => request.bearer_auth(&self.key),
        }
    }

    /// The message of an error that must have this status, and the dialect's own shape.
    pub async fn refused(&self, status: u16) -> String {
        let response = self.request().send().await.unwrap();
        let (seen, body) = (response.status(), response.text().await.unwrap());
        assert_eq!(seen, status, "{body}");
        let body: Value = serde_json::from_str(&body).unwrap();
        let error = &body["error"];
        if self.dialect == Dialect::Anthropic {
            let kind = match status {
                401 => "authentication_error",
                404 => "not_found_error",
                429 => "rate_limit_error",
                _ => "invalid_request_error",
            };
            assert!(body["type"] == "error" && error["type"] == kind, "{body}");
        } else {
            assert!(body["type"].is_null() && error["type"].is_string() && error.get("code").is_some(), "{body}");
        }
        text(&error["message"]).into()
    }

    /// Sends the conversation, and adds the reply to it.
    pub async fn hear(&mut self) -> Heard {
        let response = self.request().send().await.unwrap();
        let (status, headers, body) = (response.status(), response.headers().clone(), response.text().await.unwrap());
        // This is shown only if the test fails.
        println!("> {}\n< {body}", self.body);
        assert_eq!(status, 200, "{body}");
        let is_stream = self.body["stream"] == true;
        assert_eq!(headers["content-type"].to_str().unwrap().starts_with("text/event-stream"), is_stream);
        let reply = if is_stream { assemble(self.dialect, &body) } else { serde_json::from_str(&body).unwrap() };
        let (heard, turns) = self.dialect.pick([read_chat, read_responses, read_anthropic])(&reply);
        self.turns().extend(turns);
        Heard { usage: reply["usage"].clone(), ..heard }
    }
}

fn call(id: &Value, function: &Value) -> (String, String, Value) {
    (text(id).into(), text(&function["name"]).into(), serde_json::from_str(text(&function["arguments"])).unwrap())
}

fn read_chat(reply: &Value) -> (Heard, Vec<Value>) {
    let message = &reply["choices"][0]["message"];
    let heard = Heard {
        text: text(&message["content"]).into(),
        thought: text(&message["reasoning_content"]).into(),
        refusal: text(&message["refusal"]).into(),
        citations: items(&message["annotations"]).iter().map(|note| note["url_citation"].clone()).collect(),
        calls: items(&message["tool_calls"]).iter().map(|made| call(&made["id"], &made["function"])).collect(),
        ending: text(&reply["choices"][0]["finish_reason"]).into(),
        ..Heard::default()
    };
    (heard, vec![message.clone()])
}

fn read_responses(reply: &Value) -> (Heard, Vec<Value>) {
    let ending = reply["incomplete_details"]["reason"].as_str().unwrap_or(text(&reply["status"]));
    let mut heard = Heard { ending: ending.into(), ..Heard::default() };
    for item in items(&reply["output"]) {
        if item["type"] == "function_call" {
            heard.calls.push(call(&item["call_id"], item));
        }
        for part in items(&item["summary"]).iter().chain(items(&item["content"])) {
            match text(&part["type"]) {
                "summary_text" | "reasoning_text" => heard.thought += text(&part["text"]),
                "output_text" => heard.text += text(&part["text"]),
                "refusal" => heard.refusal += text(&part["refusal"]),
                _ => panic!("an unknown part: {part}"),
            }
            heard.citations.extend_from_slice(items(&part["annotations"]));
        }
    }
    (heard, items(&reply["output"]).to_vec())
}

fn read_anthropic(reply: &Value) -> (Heard, Vec<Value>) {
    let mut heard = Heard { ending: text(&reply["stop_reason"]).into(), ..Heard::default() };
    for block in items(&reply["content"]) {
        match text(&block["type"]) {
            "thinking" | "redacted_thinking" => heard.thought += text(&block["thinking"]),
            "text" => heard.text += text(&block["text"]),
            "tool_use" => {
                heard.calls.push((text(&block["id"]).into(), text(&block["name"]).into(), block["input"].clone()))
            }
            _ => panic!("an unknown block: {block}"),
        }
        heard.citations.extend_from_slice(items(&block["citations"]));
    }
    heard.refusal = text(&reply["stop_details"]["explanation"]).into();
    (heard, vec![json!({"role": reply["role"], "content": reply["content"]})])
}
