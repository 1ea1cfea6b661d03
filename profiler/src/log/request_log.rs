//! Requests as other programs log them: batch files, LiteLLM's logs, and bare request bodies.

use super::Record;
use atlas_router_core::{Dialect, Json};
use atlas_router_dialect::{WholeRequest, chat, codec};

/// Where a line may hold its request: OpenAI's batches, Anthropic's, LiteLLM's spend logs, and common choices.
const BODY_FIELDS: [&str; 6] = ["body", "params", "proxy_server_request", "request", "request_body", "kwargs"];
/// As in `request.body`.
const MOST_NESTING: usize = 2;
/// Where a line may say what was called.
const ROUTE_FIELDS: [&str; 3] = ["url", "call_type", "path"];
/// Words in the names of calls that are not conversations.
const OTHER_ROUTES: [&str; 7] = ["embedding", "image", "audio", "speech", "transcription", "moderation", "rerank"];
const TIME_FIELDS: [&str; 5] = ["startTime", "start_time", "timestamp", "created_at", "created"];

/// Adds to `record`, which was read from `line`, the request that the line holds. `None` if that is no conversation.
pub(super) fn complete(mut record: Record, line: &Json) -> Result<Option<Record>, String> {
    let route = first_of(line, ROUTE_FIELDS).and_then(|route| route.text()).unwrap_or_default().to_string();
    let body = nested_body(line, MOST_NESTING);
    let has_messages = record.messages.as_ref().is_some_and(Json::is_list);
    // A query of the project's own may have a `url` or a `path` of another meaning.
    let is_logged_call = body.is_some() || !has_messages || line.field("call_type").is_some();
    if is_logged_call && OTHER_ROUTES.iter().any(|word| route.contains(word)) {
        return Ok(None);
    }
    record.time = record.time.or_else(|| first_of(line, TIME_FIELDS)?.to_tree().ok());
    match body {
        Some(body) => read_body(&mut record, &body, &route)?,
        None if has_messages => {
            if let Some(parameters) = line.field("model_parameters").filter(Json::is_object) {
                record.set_task(task_in(&parameters));
            }
        }
        None if line.field("model").is_some() && is_body(line) => read_body(&mut record, line, &route)?,
        None => {}
    }
    Ok(Some(record))
}

fn first_of<const N: usize>(object: &Json, names: [&str; N]) -> Option<Json> {
    object.pick(names).into_iter().flatten().next()
}

fn is_body(object: &Json) -> bool {
    object.field("messages").is_some_and(|messages| messages.is_list()) || object.field("input").is_some()
}

fn nested_body(object: &Json, depth: usize) -> Option<Json> {
    if depth == 0 {
        return None;
    }
    let inner = object.pick(BODY_FIELDS).into_iter().flatten().map(unquoted).filter(Json::is_object);
    inner.into_iter().find_map(|inner| if is_body(&inner) { Some(inner) } else { nested_body(&inner, depth - 1) })
}

/// A database's column holds an object as text.
fn unquoted(value: Json) -> Json {
    value.text().and_then(|text| Json::parse(text.to_string()).ok()).unwrap_or(value)
}

fn read_body(record: &mut Record, body: &Json, route: &str) -> Result<(), String> {
    let dialect = dialect_of(body, route);
    if dialect == Dialect::Chat {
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

fn dialect_of(body: &Json, route: &str) -> Dialect {
    let [messages, system, tools] = body.pick(["messages", "system", "tools"]);
    let has_anthropic_tools = tools.iter().flat_map(Json::items).any(|tool| tool.field("input_schema").is_some());
    if messages.is_none() {
        Dialect::Responses
    } else if system.is_some() || has_anthropic_tools || route.ends_with("messages") {
        Dialect::Anthropic
    } else {
        Dialect::Chat
    }
}

fn task_in(parameters: &Json) -> chat::TaskParameters {
    let fields = parameters.pick(["tools", "tool_choice", "parallel_tool_calls", "response_format"]);
    let [tools, tool_choice, parallel_tool_calls, response_format] = fields.map(|field| Some(field?.compact()));
    chat::TaskParameters { tools, tool_choice, parallel_tool_calls, response_format }
}
