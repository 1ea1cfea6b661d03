//! Earlier turns on their way back to a model, and what the router adds to a reply so that they can find it.

use atlas_router_core::{Dialect, Json, JsonWriter, Message, ModelMark, Raw, Text, ToolCall};
use std::ops::Range;

/// Begins a seal. The name of a dialect follows, then a colon and the JSON.
const SEAL_PREFIX: &str = "atlas-router:";

/// Reasoning in one dialect, as a text for the field that another dialect's clients send back unread.
pub fn seal(reasoning: &Raw) -> Json {
    Json::of(&format!("{SEAL_PREFIX}{}:{}", reasoning.dialect.label(), reasoning.json))
}

/// `None` for anything that `seal` did not make.
pub fn unseal(sealed: Option<&Json>) -> Option<Raw> {
    let sealed = sealed.filter(|sealed| sealed.as_str()[1..].starts_with(SEAL_PREFIX))?.text()?;
    let sealed = sealed.to_str();
    let (label, json) = sealed.strip_prefix(SEAL_PREFIX)?.split_once(':')?;
    let dialect = Dialect::ALL.into_iter().find(|dialect| dialect.label() == label)?;
    Some(Raw { dialect, json: Json::parse(json.to_owned()).ok()? })
}

/// The id that a caller gets for a call of `model`.
pub(crate) fn marked_id(model: &str, call: &ToolCall) -> Json {
    Json::of(&ModelMark::of(model).added_to(&call.id.to_str()))
}

pub(crate) fn unmarked_id(id: &Text) -> String {
    ModelMark::taken_off(&id.to_str()).to_owned()
}

/// The call as it was written, if that was in `dialect`.
pub(crate) fn original_call(call: &ToolCall, dialect: Dialect) -> Option<&Json> {
    call.original.as_ref()?.of(dialect)
}

/// The turn's reasoning that is in `dialect`. Any other is of no use to its models.
pub(crate) fn reasoning_in(message: &Message, dialect: Dialect) -> impl Iterator<Item = &Json> {
    message.reasoning.iter().filter_map(move |reasoning| reasoning.of(dialect))
}

/// Whether the turn can go to `dialect` as it was written.
pub(crate) fn is_written_in(message: &Message, dialect: Dialect) -> bool {
    !message.original().is_empty()
        && message.original().iter().chain(&message.reasoning).all(|raw| raw.dialect == dialect)
}

/// Writes each piece of the turn as an item, without the router's marks.
pub(crate) fn write_original(writer: &mut JsonWriter, message: &Message) {
    let mut ids = message.call_ids().peekable();
    for Raw { json: piece, .. } in message.original() {
        let mut marks = Vec::new();
        // Ids are in the order of the pieces that hold them.
        while let Some(id) = ids.next_if(|id| !matches!(id, Text::Quoted(quoted) if piece.range_of(quoted).is_none())) {
            marks.extend(mark_in(piece, id));
        }
        marks.sort_by_key(|mark| mark.start);
        writer.item().json_without(piece, marks);
    }
}

fn mark_in(piece: &Json, id: &Text) -> Option<Range<usize>> {
    let Text::Quoted(quoted) = id else { return None };
    ModelMark::on(quoted.as_str().strip_suffix('"')?)?;
    let closing_quote = piece.range_of(quoted)?.end - 1;
    Some(closing_quote - ModelMark::BYTES..closing_quote)
}

/// The cache marker of the part at `position`.
pub(crate) fn marker_at(message: &Message, position: usize) -> Option<&Raw> {
    let found = message.cache_markers.binary_search_by_key(&position, |(at, _)| *at).ok()?;
    Some(&message.cache_markers[found].1)
}
