//! A conversation and a reply mean the same after a trip through any two codecs.

use crate::{Ending, Envelope, Rules, Target, codec};
use atlas_router_core::{
    Chunk, Delta, Dialect, FinishReason, Function, Json, Message, ModelMark, Parameters, Part, Prompt, Raw, Reply,
    Role, ToolCall, ToolDefinition, Usage,
};
use atlas_router_fakes::seeded;
use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::{Value, json};

fn dialect() -> impl Strategy<Value = Dialect> {
    select(Dialect::ALL.to_vec())
}

/// With quotes, escapes, line breaks and all of Unicode.
fn words() -> impl Strategy<Value = String> {
    "[a-z\"\\\\é日😀]([\n\"\\\\ ]|\\PC){0,12}"
}

fn call() -> impl Strategy<Value = ToolCall> {
    ("[a-z]{9}", "[a-z_]{1,9}", words()).prop_map(|(id, name, value)| ToolCall {
        id: id.into(),
        name: name.into(),
        arguments: json!({"value": value}).to_string().into(),
        original: None,
    })
}

fn image() -> impl Strategy<Value = Part> {
    "https://example\\.com/[a-z]{1,5}|data:image/png;base64,[A-Za-z0-9+/]{8}".prop_map(|url| Part::Image(url.into()))
}

/// A user's turn, a round of tool calls or none, and an answer.
fn exchange() -> impl Strategy<Value = Vec<Message>> {
    let parts = (words(), vec(image(), 0..3), option::of(words()), vec((call(), words()), 0..3), words());
    parts.prop_map(|(question, images, remark, calls, answer)| {
        let mut turns = vec![Message::new(Role::User, question)];
        turns[0].edit().parts.extend(images);
        if !calls.is_empty() {
            let tool_calls = calls.iter().map(|(call, _)| call.clone()).collect();
            turns.push(Reply { tool_calls, ..Reply::from_text(remark.unwrap_or_default()) }.into_message());
        }
        for (call, result) in calls {
            turns.push(Message::tool_result(call.id, result));
        }
        turns.push(Message::new(Role::Assistant, answer));
        turns
    })
}

fn prompt() -> impl Strategy<Value = Prompt> {
    let tool = ("[a-z]{1,9}", words()).prop_map(|(name, description)| {
        let parameters = Json::of(&json!({"type": "object", "properties": {"value": {"type": "string"}}}));
        ToolDefinition::Function(Function { name, description, parameters })
    });
    let parts = (option::of(words()), vec(exchange(), 1..4), vec(tool, 0..3), 16..9999_u32, option::of(0.0..1.0));
    parts.prop_map(|(system, exchanges, tools, limit, temperature)| {
        let system = system.map(|text| Message::new(Role::System, text));
        let parameters = Parameters { tools, max_output_tokens: Some(limit), temperature, ..Parameters::default() };
        Prompt { messages: system.into_iter().chain(exchanges.concat()).collect(), parameters }
    })
}

fn written(prompt: &Prompt, dialect: Dialect) -> Vec<u8> {
    let rules = Rules { dialect, ..Rules::default() };
    Target { model: "m", rules: &rules }.write_request(prompt, false).unwrap().concat()
}

fn through(prompt: &Prompt, dialect: Dialect) -> Prompt {
    codec(dialect).read_request(written(prompt, dialect).into()).unwrap().prompt
}

fn calls_of(calls: &[ToolCall]) -> Vec<[String; 3]> {
    let id = |call: &ToolCall| ModelMark::taken_off(&call.id.to_str()).to_owned();
    calls.iter().map(|call| [id(call), call.name.to_string(), call.arguments.to_string()]).collect()
}

fn meaning(prompt: &Prompt) -> impl PartialEq + std::fmt::Debug + use<> {
    let turn = |turn: &Message| (turn.role, turn.parts.clone(), calls_of(&turn.tool_calls), turn.tool_call_id.clone());
    let Parameters { max_output_tokens, temperature, .. } = prompt.parameters;
    let turns: Vec<_> = prompt.messages.iter().map(turn).collect();
    (turns, max_output_tokens, temperature, crate::chat::TaskParameters::of(&prompt.parameters).identity())
}

/// As a model of `dialect` would give it.
fn reasoning(dialect: Dialect, thought: &str) -> Raw {
    let json = match dialect {
        Dialect::Chat => json!({"reasoning_content": thought}),
        Dialect::Responses => {
            let summary = json!([{"type": "summary_text", "text": thought}]);
            json!({"id": "rs_1", "type": "reasoning", "summary": summary, "encrypted_content": "secret"})
        }
        Dialect::Anthropic => json!({"type": "thinking", "thinking": thought, "signature": "secret"}),
    };
    Raw { dialect, json: Json::of(&json) }
}

/// What a caller of `dialect` is sent, as one body or as the data of each event.
fn respond(reply: &Reply, usage: Usage, dialect: Dialect, stream: bool) -> Vec<String> {
    let envelope = Envelope { id: "id".into(), model: "m".into(), created: 0, include_usage: true, usage };
    let mut writer = codec(dialect).response_writer(envelope);
    let ending = Ending { reply, usage, cost_usd: 0.0 };
    if !stream {
        return vec![String::from_utf8(writer.whole(&ending)).unwrap()];
    }
    let mut events = writer.opening();
    events.extend(reply.deltas().into_iter().flat_map(|delta| writer.delta(delta)));
    events.extend(writer.closing(&ending));
    let events = String::from_utf8(events).unwrap();
    events.lines().filter_map(|line| line.strip_prefix("data: ").map(String::from)).collect()
}

fn read_back(pieces: Vec<String>, dialect: Dialect, stream: bool) -> Vec<Chunk> {
    let mut reader = codec(dialect).reply_reader();
    let read = |piece: String| if stream { reader.read_event(piece) } else { reader.read_whole(piece.into()) };
    pieces.into_iter().map(read).map(Result::unwrap).collect()
}

/// The request with which a client of `dialect` goes on from a whole response.
fn next_request(response: &str, dialect: Dialect) -> Prompt {
    let response: Value = serde_json::from_str(response).unwrap();
    let request = match dialect {
        Dialect::Chat => json!({"model": "m", "messages": [response["choices"][0]["message"]]}),
        Dialect::Responses => json!({"model": "m", "input": response["output"]}),
        Dialect::Anthropic => {
            json!({"model": "m", "messages": [{"role": "assistant", "content": response["content"]}]})
        }
    };
    codec(dialect).read_request(request.to_string().into()).unwrap().prompt
}

fn thoughtful(author: Dialect, thought: &str, text: String, tool_calls: Vec<ToolCall>) -> Reply {
    let finish_reason = if tool_calls.is_empty() { FinishReason::Stop } else { FinishReason::ToolCalls };
    let mut reply = Reply { tool_calls, finish_reason, ..Reply::default() };
    reply.add(Delta::Reasoning(thought.into()));
    reply.add(Delta::Reasoned(reasoning(author, thought)));
    reply.add(Delta::Text(text));
    reply
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_conversation_survives_any_two_codecs(prompt in prompt(), first in dialect(), second in dialect()) {
        prop_assert_eq!(meaning(&through(&through(&prompt, first), second)), meaning(&prompt));
    }

    #[test]
    fn a_reply_survives_each_codec_whole_and_streamed(
        (author, dialect, stream) in (dialect(), dialect(), any::<bool>()),
        (thought, text, calls) in (words(), words(), vec(call(), 0..3)),
    ) {
        let reply = thoughtful(author, &thought, text, calls);
        let usage = Usage { input_tokens: 90, cached_tokens: 30, output_tokens: 20, reasoning_tokens: 5, ..Usage::default() };
        let chunks = read_back(respond(&reply, usage, dialect, stream), dialect, stream);
        let counts = chunks.iter().rev().find_map(|chunk| chunk.usage).unwrap();
        prop_assert_eq!(
            (counts.input_tokens, counts.cached_tokens, counts.output_tokens, counts.reasoning_tokens),
            (Some(90), 30, Some(20), 5)
        );
        prop_assert_eq!(chunks.iter().find_map(|chunk| chunk.finish_reason.as_ref()), Some(&reply.finish_reason));
        let mut read = Reply::default();
        for chunk in chunks {
            chunk.deltas.into_iter().for_each(|delta| read.add(delta));
            read.tool_calls.extend(chunk.tool_calls);
        }
        prop_assert_eq!((&read.text, read.reasoning()), (&reply.text, thought));
        prop_assert_eq!(calls_of(&read.tool_calls), calls_of(&reply.tool_calls));
    }

    #[test]
    fn reasoning_comes_back_through_any_client_to_its_own_dialect_alone(
        (author, client, upstream) in (dialect(), dialect(), dialect()),
        (thought, call) in ("thought[a-z]{5}", call()),
    ) {
        let reply = thoughtful(author, &thought, "Wait.".into(), vec![call]);
        let next = next_request(&respond(&reply, Usage::default(), client, false)[0], client);
        let sent = String::from_utf8(written(&next, upstream)).unwrap();
        let wanted = reasoning(author, &thought).json;
        prop_assert_eq!(sent.contains(wanted.as_str().trim_matches(['{', '}'])), upstream == author, "{}", sent);
        prop_assert_eq!(sent.contains(&thought), upstream == author, "{}", sent);
        prop_assert!(!sent.contains(&ModelMark::of("m").added_to("")), "{}", sent);
    }
}
