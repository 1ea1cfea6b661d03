//! Requests as other programs log them: batch files, bare bodies, and the exports of LiteLLM, Helicone and Langfuse.

use super::Record;
use atlas_router_core::{Dialect, Json, Role};
use atlas_router_dialect::{WholeRequest, chat, codec};

/// Where a row may hold its request: OpenAI's batches, Anthropic's, LiteLLM's spend logs, Helicone's, and common choices.
const BODY_FIELDS: [&str; 6] = ["body", "params", "proxy_server_request", "request", "request_body", "kwargs"];
/// As in `request.body`.
const MOST_NESTING: usize = 2;
/// Where a row may say what was called.
const ROUTE_FIELDS: [&str; 5] = ["url", "call_type", "path", "request_path", "target_url"];
/// Words in the names of calls that are not conversations.
const OTHER_ROUTES: [&str; 9] =
    ["embedding", "image", "audio", "speech", "transcription", "moderation", "rerank", "mcp", "count_tokens"];
const TIME_FIELDS: [&str; 6] = ["startTime", "start_time", "timestamp", "request_created_at", "created_at", "created"];
/// Langfuse's exports have these beside the `input` of an observation or a trace.
const LANGFUSE_FIELDS: [&str; 5] = ["traceId", "trace_id", "observations", "projectId", "output"];
/// Where a row may have the parameters of a conversation that stands apart from them.
const PARAMETER_FIELDS: [&str; 2] = ["model_parameters", "modelParameters"];
/// With those of reasoning, which LiteLLM passes on.
const CHAT_PARTS: [&str; 8] =
    ["text", "image_url", "input_audio", "video_url", "file", "refusal", "thinking", "redacted_thinking"];
/// What programs put in the place of text that they did not store, and what to do about it.
const MARKS: [(&str, &str); 6] = [
    ("base64_data truncated", "LiteLLM has cut its picture or file"),
    ("@@@langfuseMedia:", "Langfuse keeps its picture or file elsewhere"),
    ("litellm_truncated", "LiteLLM has cut its prompt: raise MAX_STRING_LENGTH_PROMPT_IN_DB"),
    ("redacted-by-litellm", "LiteLLM has redacted its prompt"),
    ("<truncated due to size exceeding limit>", "Langfuse has cut its prompt"),
    ("__REDACTED__", "OpenInference has redacted its prompt"),
];

/// Whether a column of this name makes a table a log of requests.
pub(super) fn holds_requests(column: &str) -> bool {
    BODY_FIELDS.contains(&column) || ["messages", "input"].contains(&column)
}

/// Whether another program logged the row. Such a row is skipped if it is of no use, where one of our own is an error.
pub(super) fn is_logged_call(row: &Json) -> bool {
    let has_body = row.pick(BODY_FIELDS).into_iter().flatten().any(|body| unquoted(body).is_object());
    let is_bare_body = row.field("model").is_some() && is_body(row);
    has_body || is_bare_body || is_of_langfuse(row) || first_of(row, ["call_type", "request_path"]).is_some()
}

/// Adds to `record`, which was read from `row`, the request that the row holds. `None` if that is no conversation.
pub(super) fn complete(mut record: Record, row: &Json) -> Result<Option<Record>, String> {
    let route = text_in(row, ROUTE_FIELDS);
    if is_other_route(&route) {
        return Ok(None);
    }
    let body = match nested_body(row, MOST_NESTING) {
        Some(body) => body,
        None if is_of_langfuse(row) && !["", "GENERATION"].contains(&&*text_in(row, ["type"])) => return Ok(None),
        None if is_of_langfuse(row) => with_parameters(langfuse_conversation(row)?, row),
        None if is_body(row) => with_parameters(row.clone(), row),
        None => return Err(why_no_conversation(row)),
    };
    if is_embedding(&body) {
        return Ok(None);
    }
    record.time = record.time.or_else(|| first_of(row, TIME_FIELDS)?.to_tree().ok());
    read_body(&mut record, &body, &route)?;
    check_whole(&record)?;
    Ok(Some(record))
}

/// By the end of the path, since a host or a deployment may have any name.
fn is_other_route(route: &str) -> bool {
    let path = route.split('?').next().unwrap_or_default();
    let is_conversation = ["completions", "responses", "messages"].iter().any(|end| path.ends_with(end));
    !is_conversation && path.rsplit('/').take(2).any(|segment| OTHER_ROUTES.iter().any(|word| segment.contains(word)))
}

fn first_of<const N: usize>(object: &Json, names: [&str; N]) -> Option<Json> {
    object.pick(names).into_iter().flatten().find(|value| !value.is_null())
}

fn text_in<const N: usize>(object: &Json, names: [&str; N]) -> String {
    first_of(object, names).and_then(|value| value.text()).unwrap_or_default().to_string()
}

fn is_body(object: &Json) -> bool {
    object.field("messages").is_some_and(|messages| unquoted(messages).is_list()) || object.field("input").is_some()
}

fn is_of_langfuse(row: &Json) -> bool {
    row.field("input").is_some() && row.pick(LANGFUSE_FIELDS).iter().any(Option::is_some)
}

/// A log need not name the route, and then only the model and the shape tell an embedding from a request of Responses.
fn is_embedding(body: &Json) -> bool {
    let Some(input) = body.field("input").filter(|_| body.field("messages").is_none()) else { return false };
    text_in(body, ["model"]).contains("embed") || input.items().any(|item| !item.is_object())
}

fn nested_body(object: &Json, depth: usize) -> Option<Json> {
    if depth == 0 {
        return None;
    }
    let inner = object.pick(BODY_FIELDS).into_iter().flatten().map(unquoted).filter(Json::is_object);
    inner.into_iter().find_map(|inner| if is_body(&inner) { Some(inner) } else { nested_body(&inner, depth - 1) })
}

/// A database's column holds a list or an object as text, and an export may quote that again.
fn unquoted(value: Json) -> Json {
    match value.text().and_then(|text| Json::parse(text.to_string()).ok()) {
        Some(inner) if inner.is_list() || inner.is_object() || inner.text().is_some() => unquoted(inner),
        _ => value,
    }
}

fn why_no_conversation(row: &Json) -> String {
    let mut bodies = row.pick(BODY_FIELDS).into_iter().flatten().map(unquoted);
    match bodies.find_map(|body| ["contents", "prompt"].into_iter().find(|name| body.field(name).is_some())) {
        Some("contents") => "it is a request of Gemini's own API, which is not read".into(),
        Some(_) => "it is a request of the old Completions API, which is not read".into(),
        None => mark_in(row.as_str()).unwrap_or("no prompt is stored with it, or none that is JSON").into(),
    }
}

/// Langfuse's `input` is whatever an app gave it: a body, a list of turns, or a text.
fn langfuse_conversation(row: &Json) -> Result<Json, String> {
    let input = first_of(row, ["input"]).map(unquoted).ok_or("no prompt is stored with it")?;
    let is_of_responses = |turn: Json| {
        let is_own_part = |part: Json| text_in(&part, ["type"]).starts_with("input_");
        turn.field("type").is_some() || turn.field("content").is_some_and(|content| content.items().any(is_own_part))
    };
    let is_generation = text_in(row, ["type"]) == "GENERATION";
    let is_cut_json = input.text().is_some_and(|text| text.to_str().starts_with(['[', '{']));
    match input {
        body if body.is_object() && is_body(&body) => Ok(body),
        turns if turns.is_list() && turns.items().any(is_of_responses) => Ok(Json::object([("input", turns)])),
        turns if turns.is_list() => Ok(Json::object([("messages", turns)])),
        text if is_generation && text.text().is_some() && !is_cut_json => Ok(Json::object([("input", text)])),
        _ => Err("its `input` is not a conversation: export Langfuse's generations, and not its traces".into()),
    }
}

/// The conversation's own fields, and then the parameters that the row has apart from them.
fn with_parameters(conversation: Json, row: &Json) -> Json {
    let mut fields: Vec<(String, Json)> = Vec::new();
    let parameters = first_of(row, PARAMETER_FIELDS).map(unquoted);
    let model = Json::object([("model", first_of(row, ["model"]).unwrap_or_else(|| Json::of("")))]);
    for (name, value) in [Some(conversation), parameters, Some(model)].iter().flatten().flat_map(Json::fields) {
        let name = name.to_string();
        // Langfuse writes a limit that was not set as "inf".
        if value.as_str() != r#""inf""# && fields.iter().all(|(known, _)| *known != name) {
            let number = value
                .text()
                .and_then(|text| Json::parse(text.to_string()).ok())
                .filter(|it| it.scalar::<f64>().is_some());
            let value = match name.as_str() {
                "messages" | "tools" | "response_format" => unquoted(value),
                "max_tokens" | "max_completion_tokens" | "max_output_tokens" | "temperature" | "top_p" => {
                    number.unwrap_or(value)
                }
                _ => value,
            };
            fields.push((name, value));
        }
    }
    Json::object(fields.iter().map(|(name, value)| (name.as_str(), value.clone())))
}

fn read_body(record: &mut Record, body: &Json, route: &str) -> Result<(), String> {
    let dialect = dialect_of(body, route);
    if dialect == Dialect::Chat {
        check_chat(body)?;
        record.messages = body.field("messages").map(|messages| messages.compact());
        record.set_task(task_in(body));
    } else {
        let prompt = codec(dialect).read_request(body.to_bytes())?.prompt;
        record.messages = Some(chat::write_messages(&prompt.messages));
        record.set_task(chat::TaskParameters::of(&prompt.parameters));
    }
    // A log may hold more than a request may, and its outline is then all that can be replayed.
    record.whole_request = Some(WholeRequest::of_logged(dialect, body)).filter(|whole| whole.prompt().is_ok());
    Ok(())
}

/// Other programs have turns that look like those of Chat Completions, and that no provider of it would take.
fn check_chat(body: &Json) -> Result<(), String> {
    if first_of(body, ["functions"]).is_some() {
        return Err("it has the old `functions` in place of `tools`, which are not read".into());
    }
    let is_foreign_part = |part: Json| !CHAT_PARTS.contains(&&*text_in(&part, ["type"]));
    let is_foreign = |turn: Json| {
        turn.field("parts").is_some()
            || turn.field("content").is_some_and(|content| content.items().any(is_foreign_part))
    };
    if body.field("messages").is_some_and(|turns| turns.items().any(is_foreign)) {
        return Err("its turns have parts of another API, such as Gemini's or Vercel's, which are not read".into());
    }
    Ok(())
}

fn dialect_of(body: &Json, route: &str) -> Dialect {
    let [messages, system, tools] = body.pick(["messages", "system", "tools"]);
    let Some(messages) = messages else { return Dialect::Responses };
    let has_anthropic_tools = tools.iter().flat_map(Json::items).any(|tool| tool.field("input_schema").is_some());
    let is_anthropic_block = |block: Json| {
        block.field("source").is_some() || ["tool_use", "tool_result"].contains(&&*text_in(&block, ["type"]))
    };
    let has_anthropic_blocks = messages
        .items()
        .filter_map(|turn| turn.field("content"))
        .any(|content| content.items().any(is_anthropic_block));
    if system.is_some_and(|system| !system.is_null())
        || has_anthropic_tools
        || has_anthropic_blocks
        || route.ends_with("messages")
    {
        Dialect::Anthropic
    } else {
        Dialect::Chat
    }
}

fn task_in(parameters: &Json) -> chat::TaskParameters {
    let fields = parameters.pick(["tools", "tool_choice", "parallel_tool_calls", "response_format"]);
    let [tools, tool_choice, parallel_tool_calls, response_format] =
        fields.map(|field| Some(field.filter(|field| !field.is_null())?.compact()));
    chat::TaskParameters { tools, tool_choice, parallel_tool_calls, response_format }
}

/// It is an error unless a model can be sent what its caller once sent.
fn check_whole(record: &Record) -> Result<(), String> {
    let mut texts = [&record.messages, &record.tools].into_iter().flatten();
    if let Some(cause) = texts.find_map(|text| mark_in(text.as_str())) {
        return Err(cause.into());
    }
    let prompt = record.prompt()?;
    let is_odd = |role: Role, has_call: bool| role == Role::Other || (role == Role::Tool && !has_call);
    if prompt.messages.iter().any(|turn| is_odd(turn.role, turn.tool_call_id.is_some())) {
        return Err("its turns are in a framework's own form, such as LangChain's, which is not read".into());
    }
    Ok(())
}

fn mark_in(text: &str) -> Option<&'static str> {
    MARKS.into_iter().find(|(mark, _)| text.contains(mark)).map(|(_, cause)| cause)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    /// The texts of the turns, or why there are none.
    fn read(row: Value) -> String {
        let row = Json::of(&row);
        assert!(is_logged_call(&row), "{row}");
        match complete(Record::default(), &row) {
            Ok(Some(record)) => record.prompt().unwrap().messages.iter().map(|turn| turn.text().into_owned()).collect(),
            Ok(None) => "no conversation".into(),
            Err(cause) => cause,
        }
    }

    #[test]
    fn a_row_is_read_as_its_program_meant_it_or_is_refused_by_name() {
        let turns = json!([{"role": "system", "content": "Be brief. "}, {"role": "user", "content": "Hi"}]);
        let asking = |text: &str| json!({"model": "m", "messages": [{"role": "user", "content": text}]});
        let spend =
            |request: Value| json!({"call_type": "acompletion", "messages": {}, "proxy_server_request": request});
        let langfuse = |kind: &str, input: Value| json!({"traceId": "t", "type": kind, "model": "m", "input": input});
        let result =
            json!([{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "42"}]}]);
        for (row, expected) in [
            (spend(asking("Hi").to_string().into()), "Hi"),
            (spend(json!({"model": "m", "max_tokens": 9, "messages": result})), "42"),
            (spend(asking("A ... (litellm_truncated skipped 9 chars) ... Z")), "MAX_STRING_LENGTH_PROMPT_IN_DB"),
            (spend(asking("redacted-by-litellm")), "has redacted"),
            (spend(json!({})), "no prompt is stored"),
            (spend(json!({"contents": []})), "Gemini"),
            (spend(json!({"model": "m", "input": "And?", "previous_response_id": "r"})), "previous_response_id"),
            (json!({"call_type": "call_mcp_tool", "proxy_server_request": {"name": "f"}}), "no conversation"),
            (
                json!({"request_path": "/v1/embeddings", "request_body": {"model": "e", "input": "A"}}),
                "no conversation",
            ),
            (json!({"request_body": {"model": "e", "input": ["A", "B"]}}), "no conversation"),
            (langfuse("GENERATION", turns.to_string().into()), "Be brief. Hi"),
            (langfuse("GENERATION", json!({"messages": turns})), "Be brief. Hi"),
            (langfuse("GENERATION", json!("Hi")), "Hi"),
            (langfuse("GENERATION", json!("[{\"role\": \"us")), "not a conversation"),
            (langfuse("GENERATION", json!([{"role": "human", "content": "Hi"}])), "LangChain"),
            (langfuse("GENERATION", json!([{"role": "user", "content": [{"type": "tool-result"}]}])), "Vercel"),
            (json!({"url": "https://imagery.example/mcp/chat/completions?v=1", "body": asking("Hi")}), "Hi"),
            (langfuse("SPAN", turns.clone()), "no conversation"),
            (json!({"observations": [], "input": {"args": ["Hi"]}}), "not its traces"),
        ] {
            let read = read(row);
            assert!(read.contains(expected) && !read.contains("role"), "{read}, and not {expected}");
        }
    }

    #[test]
    fn parameters_that_stand_apart_from_the_conversation_are_kept() {
        let limits = json!({"max_tokens": "7", "max_completion_tokens": "inf"});
        let row = json!({"traceId": "t", "input": [{"role": "user", "content": "Hi"}], "modelParameters": limits});
        let record = complete(Record::default(), &Json::of(&row)).unwrap().unwrap();
        assert_eq!(record.prompt().unwrap().parameters.max_output_tokens, Some(7));
    }
}
