//! Parameters and tools in no dialect's words, on their way from one dialect to another.

use crate::fields::{has_more_than, items, merged, string, type_of};
use atlas_router_core::{Function, Json};
use std::borrow::Cow;

/// Budgets of thinking tokens from which an effort counts as medium, and as high.
const MEDIUM_BUDGET: u64 = 4096;
const HIGH_BUDGET: u64 = 16_384;
/// OpenAI's limit on the nesting of a strict schema.
const MAX_STRICT_DEPTH: usize = 10;

pub(crate) enum Setting {
    MaxOutputTokens(u32),
    Temperature(f64),
    Stop(Vec<String>),
    TopP(Json),
    TopK(Json),
    ParallelToolCalls(bool),
    ToolChoice(ToolChoice),
    /// Anthropic's `thinking`, which some clients send in Chat Completions too.
    Thinking(Json),
    /// How hard to reason, from `none` up.
    Effort(String),
    Verbosity(Json),
    /// Any JSON object.
    JsonReply,
    Schema(Schema),
    /// The name of one that no other dialect has, and that does not say what the answer should be.
    Hint(&'static str),
}

pub(crate) enum ToolChoice {
    Auto,
    None,
    Required,
    Named(Json),
}

pub(crate) struct Schema {
    pub name: Option<Json>,
    pub description: Option<Json>,
    pub schema: Json,
    pub strict: bool,
}

pub(crate) struct FunctionTool {
    pub name: Json,
    pub description: Option<Json>,
    pub parameters: Option<Json>,
    pub strict: bool,
    pub cache_control: Option<Json>,
}

/// The top level of a request, apart from its model, conversation and tools.
#[derive(Default)]
pub(crate) struct Fields<'a> {
    pub values: Vec<(Cow<'a, str>, Json)>,
    /// What the caller asked for, and the model is not told. The names are the router's or the operator's.
    pub withheld: Vec<Cow<'a, str>>,
    /// The most output that the model allows, if the pool says.
    pub most_output_tokens: Option<u32>,
}

impl Setting {
    /// Where a dialect has one field for two settings, the one that says more is written last.
    pub fn is_general(&self) -> bool {
        matches!(self, Self::ParallelToolCalls(_) | Self::Thinking(_))
    }

    /// The `reasoning` of Responses and OpenRouter. What it says of summaries and of earlier turns is the router's to settle.
    pub fn read_reasoning(reasoning: &Json) -> Option<Vec<Self>> {
        let is_understood = reasoning.is_object()
            && !has_more_than(reasoning, &["effort", "mode", "summary", "generate_summary", "context"]);
        let [effort, mode] = reasoning.pick(["effort", "mode"]);
        let effort = effort.map(|effort| Self::Effort(string(Some(effort))));
        is_understood.then(|| effort.into_iter().chain(mode.map(|_| Self::Hint("reasoning.mode"))).collect())
    }
}

/// The effort that is nearest to Anthropic's `thinking`. `None` leaves the model to its default.
pub(crate) fn effort_of(thinking: &Json) -> Option<&'static str> {
    Some(match thinking.field("budget_tokens")?.scalar()? {
        ..MEDIUM_BUDGET => "low",
        MEDIUM_BUDGET..HIGH_BUDGET => "medium",
        HIGH_BUDGET.. => "high",
    })
}

impl ToolChoice {
    /// In the words of both of OpenAI's dialects.
    pub fn named(word: &Json) -> Option<Self> {
        match &*word.text()?.to_str() {
            "auto" => Some(Self::Auto),
            "none" => Some(Self::None),
            "required" => Some(Self::Required),
            _ => None,
        }
    }
}

impl Schema {
    /// From OpenAI's fields.
    pub fn read(holder: &Json) -> Option<Self> {
        let [name, description, schema, strict] = holder.pick(["name", "description", "schema", "strict"]);
        Some(Self { name, description, schema: schema?, strict: is_true(strict) })
    }

    /// As OpenAI's fields.
    pub fn fields(&self) -> [(&'static str, Option<Json>); 4] {
        [
            ("name", Some(self.name.clone().unwrap_or_else(|| Json::of("response")))),
            ("description", self.description.clone()),
            ("schema", Some(self.schema.clone())),
            ("strict", Some(Json::of(&self.strict))),
        ]
    }
}

impl FunctionTool {
    /// From OpenAI's fields.
    pub fn read(holder: &Json) -> Option<Self> {
        let [name, description, parameters, strict] = holder.pick(["name", "description", "parameters", "strict"]);
        Some(Self { name: name?, description, parameters, strict: is_true(strict), cache_control: None })
    }

    /// For dialects in which a function must have a schema.
    pub fn schema(&self) -> Json {
        match &self.parameters {
            Some(schema) if schema.field("type").is_some() => schema.clone(),
            Some(schema) => merged(schema, &Json::of(&serde_json::json!({"type": "object"}))),
            None => Json::of(&serde_json::json!({"type": "object", "properties": {}})),
        }
    }
}

impl From<&Function> for FunctionTool {
    fn from(function: &Function) -> Self {
        Self {
            name: Json::of(&function.name),
            description: Some(Json::of(&function.description)),
            parameters: Some(function.parameters.clone()),
            strict: false,
            cache_control: None,
        }
    }
}

pub(crate) fn is_true(value: Option<Json>) -> bool {
    value.is_some_and(|value| value.as_str() == "true")
}

/// Whether OpenAI would enforce this schema. It refuses one with an optional or unlisted property.
pub(crate) fn may_be_strict(schema: &Json) -> bool {
    is_closed(schema, MAX_STRICT_DEPTH)
}

fn is_closed(schema: &Json, depth: usize) -> bool {
    let [properties, required, additional, item, any_of, definitions] =
        schema.pick(["properties", "required", "additionalProperties", "items", "anyOf", "$defs"]);
    let values = |object: Option<Json>| object.into_iter().flat_map(|object| object.fields()).map(|(_, value)| value);
    if properties.is_some() || type_of(schema) == "object" {
        let forbids_others = additional.is_some_and(|additional| additional.as_str() == "false");
        if !forbids_others || items(required).count() != values(properties.clone()).count() {
            return false;
        }
    }
    let mut inner = values(properties).chain(values(definitions)).chain(items(any_of)).chain(item);
    inner.all(|inner| depth > 0 && is_closed(&inner, depth - 1))
}

impl<'a> Fields<'a> {
    pub fn get(&self, name: &str) -> Option<&Json> {
        self.values.iter().rfind(|(own, _)| own == name).map(|(_, value)| value)
    }

    pub fn withhold(&mut self, name: &'a str) {
        if !self.withheld.iter().any(|known| known == name) {
            self.withheld.push(name.into());
        }
    }

    /// Takes it out, and names it if it was there.
    pub fn leave_out(&mut self, name: &'a str) {
        if self.get(name).is_some() {
            self.remove(name);
            self.withhold(name);
        }
    }

    /// Whether the model is told to think, in any dialect's words.
    pub fn asks_for_thought(&self) -> bool {
        let effort = self.get("reasoning_effort").cloned().or_else(|| self.get("reasoning")?.field("effort"));
        let is_thinking = self.get("thinking").is_some_and(|thinking| type_of(thinking) != "disabled");
        is_thinking || effort.is_some_and(|effort| string(Some(effort)) != "none")
    }

    pub fn remove(&mut self, name: &str) {
        self.values.retain(|(own, _)| own != name);
    }

    pub fn set(&mut self, name: &'a str, value: Json) {
        self.remove(name);
        self.values.push((name.into(), value));
    }

    /// Like `set`, but an object keeps the fields of the one that was there.
    pub fn merge(&mut self, name: &'a str, value: Json) {
        let under = self.get(name).filter(|under| under.is_object() && value.is_object());
        self.set(name, under.map(|under| merged(under, &value)).unwrap_or(value));
    }
}
