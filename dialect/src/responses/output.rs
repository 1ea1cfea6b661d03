//! The items of a response, and the events by which a stream builds them.

use crate::{
    blocks::{Block, Kind, Watcher},
    fields::{given, merged, named_event, object, patched, string, type_of},
    history::seal,
};
use atlas_router_core::{Citation, Dialect, Json, Raw};
use serde_json::json;

/// Of the response's id in an item's. OpenAI refuses an id of over 64, should the item ever be sent to it.
const ID_CHARS: usize = 32;

pub(super) struct Output {
    /// Those that are whole.
    pub items: Vec<Json>,
    /// Those that have not been taken yet. A response that is not a stream has none.
    events: Option<Vec<u8>>,
    sequence_number: usize,
    response_id: String,
}

/// The words in the events of one kind of block.
struct Names {
    part_event: &'static str,
    part_index: &'static str,
    text_event: &'static str,
    text_field: &'static str,
}

impl Names {
    fn of(kind: Kind) -> Self {
        let message = Self {
            part_event: "content_part",
            part_index: "content_index",
            text_event: "output_text",
            text_field: "text",
        };
        match kind {
            Kind::Text => message,
            Kind::Refusal => Self { text_event: "refusal", text_field: "refusal", ..message },
            Kind::Reasoning => Self {
                part_event: "reasoning_summary_part",
                part_index: "summary_index",
                text_event: "reasoning_summary_text",
                text_field: "text",
            },
        }
    }
}

impl Output {
    pub fn new(response_id: &str) -> Self {
        let response_id = response_id.chars().filter(char::is_ascii_alphanumeric).take(ID_CHARS).collect();
        Self { items: Vec::new(), events: None, sequence_number: 0, response_id }
    }

    pub fn begin_stream(&mut self) {
        self.events = Some(Vec::new());
    }

    pub fn take_events(&mut self) -> Vec<u8> {
        self.events.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn send<'a>(&mut self, kind: &str, fields: impl IntoIterator<Item = (&'a str, Json)>) {
        let Some(events) = &mut self.events else { return };
        let head = [("type", Json::of(kind)), ("sequence_number", Json::of(&self.sequence_number))];
        events.extend(named_event(kind, &Json::object(head.into_iter().chain(fields))));
        self.sequence_number += 1;
    }

    /// `is_cut_off` says that the reply ended early, with this call. An upstream of this dialect knows better.
    pub fn add_call(&mut self, call: &Json, is_cut_off: bool) {
        let index = self.items.len();
        // OpenAI refuses an item whose id is of another kind, should it ever be sent there.
        let prefix = match type_of(call).as_str() {
            "custom_tool_call" => "ctc",
            "tool_search_call" => "tsc",
            _ => "fc",
        };
        let id = call.field("id").unwrap_or_else(|| self.new_id(prefix, index));
        let status = match string(call.field("status")).as_str() {
            "completed" => "completed",
            own if own == "incomplete" || is_cut_off => "incomplete",
            _ => "completed",
        };
        let call = merged(call, &object! {"id": id.clone(), "status": Json::of(status)});
        match call.pick(["name", "arguments"]) {
            [Some(name), Some(arguments)] => {
                let begun = object! {"arguments": Json::of(""), "status": Json::of("in_progress")};
                self.send_item("added", index, merged(&call, &begun));
                let place = [("item_id", id), ("output_index", Json::of(&index))];
                self.send(
                    "response.function_call_arguments.delta",
                    place.clone().into_iter().chain([("delta", arguments.clone())]),
                );
                self.send(
                    "response.function_call_arguments.done",
                    place.into_iter().chain([("name", name), ("arguments", arguments)]),
                );
            }
            _ => self.send_item("added", index, call.clone()),
        }
        self.send_item("done", index, call.clone());
        self.items.push(call);
    }

    fn send_item(&mut self, step: &str, index: usize, item: Json) {
        self.send(&format!("response.output_item.{step}"), [("output_index", Json::of(&index)), ("item", item)]);
    }

    /// An event about the one part of a block's item.
    fn send_in<const N: usize>(&mut self, block: &Block, subject: &str, step: &str, fields: [(&str, Json); N]) {
        let place = [
            ("item_id", self.id_of(block)),
            ("output_index", Json::of(&block.index)),
            (Names::of(block.kind).part_index, Json::of(&0)),
        ];
        let logprobs = (subject == "output_text").then(|| ("logprobs", Json::list([])));
        self.send(&format!("response.{subject}.{step}"), place.into_iter().chain(fields).chain(logprobs));
    }

    fn new_id(&self, prefix: &str, index: usize) -> Json {
        Json::of(&format!("{prefix}_{}_{index}", self.response_id))
    }

    fn id_of(&self, block: &Block) -> Json {
        let prefix = if block.kind == Kind::Reasoning { "rs" } else { "msg" };
        from_upstream(block, "id").unwrap_or_else(|| self.new_id(prefix, block.index))
    }

    /// `part` is what it has of text, once it is whole.
    fn item(&self, block: &Block, part: Option<Json>) -> Json {
        let status = if part.is_some() { "completed" } else { "in_progress" };
        if block.kind != Kind::Reasoning {
            return given([
                ("id", Some(self.id_of(block))),
                ("type", Some(Json::of("message"))),
                ("role", Some(Json::of("assistant"))),
                ("status", Some(Json::of(status))),
                ("content", Some(Json::list(part))),
                ("phase", from_upstream(block, "phase")),
            ]);
        }
        let reasoned = block.reasoned.clone().or_else(|| part.is_some().then(Raw::no_reasoning));
        if let Some(own) = reasoned.as_ref().and_then(|reasoned| reasoned.of(Dialect::Responses)) {
            return own.clone();
        }
        given([
            ("id", Some(self.id_of(block))),
            ("type", Some(Json::of("reasoning"))),
            ("summary", Some(Json::list(part))),
            ("encrypted_content", reasoned.as_ref().map(seal)),
        ])
    }
}

impl Watcher for Output {
    fn opened(&mut self, block: &Block) {
        self.send_item("added", block.index, self.item(block, None));
        if has_part(block) {
            self.send_in(block, Names::of(block.kind).part_event, "added", [("part", write_part(block))]);
        }
    }

    fn grew(&mut self, block: &Block, text: &str) {
        self.send_in(block, Names::of(block.kind).text_event, "delta", [("delta", Json::of(text))]);
    }

    fn closed(&mut self, block: Block) {
        let part = has_part(&block).then(|| write_part(&block));
        if let Some(part) = part.clone().filter(|_| self.events.is_some()) {
            for (index, citation) in block.citations.iter().enumerate() {
                let fields = [("annotation_index", Json::of(&index)), ("annotation", write_citation(citation, &block))];
                self.send_in(&block, "output_text.annotation", "added", fields);
            }
            let names = Names::of(block.kind);
            self.send_in(&block, names.text_event, "done", [(names.text_field, Json::of(&block.text))]);
            self.send_in(&block, names.part_event, "done", [("part", part)]);
        }
        let item = self.item(&block, part);
        self.send_item("done", block.index, item.clone());
        self.items.push(item);
    }
}

/// Reasoning that was whole from the start has no words.
fn has_part(block: &Block) -> bool {
    block.reasoned.is_none() || !block.text.is_empty()
}

/// A field of the item that an upstream of this dialect opened the block with.
fn from_upstream(block: &Block, name: &str) -> Option<Json> {
    let kind = if block.kind == Kind::Reasoning { "reasoning" } else { "message" };
    block.opening.as_ref().filter(|opening| type_of(opening) == kind)?.field(name)
}

fn write_part(block: &Block) -> Json {
    let text = Json::of(&block.text);
    match block.kind {
        Kind::Text => object! {
            "type": Json::of("output_text"),
            "text": text,
            "annotations": Json::list(block.citations.iter().map(|citation| write_citation(citation, block))),
            "logprobs": Json::list([]),
        },
        Kind::Refusal => object! {"type": Json::of("refusal"), "refusal": text},
        Kind::Reasoning => object! {"type": Json::of("summary_text"), "text": text},
    }
}

fn write_citation(Citation { url, title, span, original }: &Citation, block: &Block) -> Json {
    let citation = match original.of(Dialect::Responses) {
        Some(own) if own.field("start_index").is_none() => return own.clone(),
        Some(own) => own.clone(),
        None => Json::of(&json!({"type": "url_citation", "url": url, "title": title})),
    };
    let [start, end] = [span.start, span.end].map(|at| Some(Json::of(&at.saturating_sub(block.first_char))));
    patched(&citation, &[("start_index", start), ("end_index", end)])
}
