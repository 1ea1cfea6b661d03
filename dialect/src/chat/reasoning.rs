//! The several fields in which servers of this dialect put a turn's reasoning.

use crate::fields::{items, patched, string, type_of};
use atlas_router_core::Json;

/// The field of a tool call that has Gemini's signature of its reasoning.
pub(super) const EXTRA_CONTENT: &str = "extra_content";
/// DeepSeek's name for the text, which most servers and clients follow.
pub(super) const USUAL_NAME: &str = "reasoning_content";
/// That of OpenRouter, Ollama and Groq.
const OTHER_NAME: &str = "reasoning";
/// The fields of one of `reasoning_details` that a stream sends in fragments.
const GROWING_FIELDS: [&str; 3] = ["text", "summary", "signature"];
/// Those that the fragments of one detail have in common.
const NAMING_FIELDS: [&str; 2] = ["type", "index"];
/// Far more than a model writes in one reply. What follows is joined to the last.
const MAX_DETAILS: usize = 1024;

/// Gathers them from a whole turn, or from the deltas of a stream.
#[derive(Default)]
pub(super) struct ReasoningFields {
    /// With the name that it came under.
    text: Option<(&'static str, String)>,
    details: Vec<Detail>,
    /// A list with an item for each tool call, which may have `EXTRA_CONTENT`.
    calls: Option<Json>,
}

struct Detail {
    first_fragment: Json,
    /// Its values of `NAMING_FIELDS`.
    name: [Option<Json>; 2],
    /// The values of `GROWING_FIELDS` so far.
    grown: [String; 3],
}

/// What a turn or a delta has added.
#[derive(Default)]
pub(super) struct Added {
    pub text: String,
    pub other_bytes: usize,
}

impl ReasoningFields {
    pub fn add(&mut self, turn: &Json) -> Added {
        let [usual, other, details, calls] = turn.pick([USUAL_NAME, OTHER_NAME, "reasoning_details", "tool_calls"]);
        let mut added = Added::default();
        let name = if usual.is_some() { USUAL_NAME } else { OTHER_NAME };
        if let Some(text) = usual.or(other).and_then(|text| text.text()) {
            added.text = text.to_string();
            self.text.get_or_insert((name, String::new())).1 += &added.text;
        }
        for fragment in items(details) {
            added.other_bytes += self.add_detail(fragment);
        }
        if items(calls.clone()).any(|call| call.field(EXTRA_CONTENT).is_some()) {
            self.calls = calls;
        }
        added
    }

    /// Returns how many more bytes are held.
    fn add_detail(&mut self, fragment: Json) -> usize {
        let grown = fragment.pick(GROWING_FIELDS).map(string);
        let is_full = self.details.len() == MAX_DETAILS;
        match self.details.last_mut().filter(|last| is_full || last.goes_on_with(&fragment)) {
            Some(last) => {
                for (so_far, more) in last.grown.iter_mut().zip(&grown) {
                    so_far.push_str(more);
                }
                grown.iter().map(String::len).sum()
            }
            None => {
                let bytes = fragment.as_str().len();
                self.details.push(Detail { name: fragment.pick(NAMING_FIELDS), first_fragment: fragment, grown });
                bytes
            }
        }
    }

    pub fn name(&self) -> &'static str {
        self.text.as_ref().map_or(USUAL_NAME, |(name, _)| name)
    }

    pub fn has_text(&self) -> bool {
        self.text.as_ref().is_some_and(|(_, text)| !text.is_empty())
    }

    /// As fields of a turn.
    pub fn fields(&self) -> Vec<(&'static str, Json)> {
        let mut fields = Vec::new();
        fields.extend(self.text.as_ref().map(|(name, text)| (*name, Json::of(text))));
        if !self.details.is_empty() {
            fields.push(("reasoning_details", Json::list(self.details.iter().map(Detail::whole))));
        }
        fields
    }

    /// For each tool call in turn.
    pub fn signatures(&self) -> impl Iterator<Item = Option<Json>> + use<> {
        items(self.calls.clone()).map(|call| call.field(EXTRA_CONTENT))
    }
}

impl Detail {
    fn goes_on_with(&self, fragment: &Json) -> bool {
        let [_, _, signature] = &self.grown;
        let is_same_block = fragment.pick(NAMING_FIELDS) == self.name;
        is_same_block && signature.is_empty() && type_of(fragment) != "reasoning.encrypted"
    }

    fn whole(&self) -> Json {
        let grown = GROWING_FIELDS.into_iter().zip(&self.grown).filter(|(_, text)| !text.is_empty());
        let changes: Vec<_> = grown.map(|(name, text)| (name, Some(Json::of(text)))).collect();
        patched(&self.first_fragment, &changes)
    }
}
