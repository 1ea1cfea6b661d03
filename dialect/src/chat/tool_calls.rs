//! Tool calls, whole and in the fragments that a stream sends.

use super::{raw, reasoning::EXTRA_CONTENT};
use crate::{
    fields::{object, patched, string, text},
    history::original_call,
};
use atlas_router_core::{Dialect, Json, JsonWriter, Text, ToolCall};

/// Far more than a model writes in one reply.
const MAX_TOOL_CALLS: usize = 1024;

pub(super) fn read_tool_call(call: Json) -> ToolCall {
    let [id, function, custom] = call.pick(["id", "function", "custom"]);
    let [name, arguments, input] =
        function.or(custom).map(|called| called.pick(["name", "arguments", "input"])).unwrap_or_default();
    let arguments = arguments.or(input);
    // Some servers give the arguments as an object, and not as a string that holds one.
    let arguments = arguments.map(|arguments| arguments.text().unwrap_or_else(|| arguments.as_str().into()));
    ToolCall { id: text(id), name: text(name), arguments: arguments.unwrap_or_default(), original: Some(raw(call)) }
}

/// With `id` in place of its own.
pub(super) fn write_tool_call(call: &ToolCall, id: Json) -> Json {
    let Some(original) = original_call(call, Dialect::Chat) else {
        let function = object! {"name": call.name.to_json(), "arguments": call.arguments.to_json()};
        return object! {"id": id, "type": Json::of("function"), "function": function};
    };
    let mut writer = JsonWriter::default();
    writer.object(|writer| {
        writer.field("id").json(&id);
        for (name, value) in original.fields().filter(|(name, _)| name.to_str() != "id") {
            writer.field(&name.to_str()).json(&value);
        }
    });
    writer.into_json()
}

/// Joins fragments into calls. A fragment without an index is a new call, unless it has no id or name either.
#[derive(Default)]
pub(super) struct Assembler {
    started: Vec<Started>,
}

struct Started {
    index: Option<u64>,
    id: String,
    /// Has every field but the rest of the arguments.
    first_fragment: Json,
    /// Once a second fragment has come.
    arguments: Option<String>,
    /// What some servers give only in a later fragment.
    late_name: Option<Json>,
    late_signature: Option<Json>,
}

impl Assembler {
    /// Returns what the fragment adds to the call's name and arguments.
    pub fn add(&mut self, fragment: Json) -> Result<String, String> {
        let [index, id] = fragment.pick(["index", "id"]);
        let index = index.and_then(|index| index.scalar());
        let id = string(id);
        let ToolCall { name, arguments, .. } = read_tool_call(fragment.clone());
        let is_nameless = id.is_empty() && name.is_empty();
        let latest =
            self.started.iter_mut().rfind(|call| if index.is_some() { call.index == index } else { is_nameless });
        // Some servers give every call the index 0, and tell them apart by id alone.
        match latest.filter(|call| id.is_empty() || call.id == id) {
            Some(call) => call.continue_with(&fragment, &arguments),
            None if is_nameless && index.is_none() => return Err("a tool call has no name".into()),
            None => self.started.push(Started {
                index,
                id,
                first_fragment: fragment,
                arguments: None,
                late_name: None,
                late_signature: None,
            }),
        }
        if self.started.len() > MAX_TOOL_CALLS {
            return Err(format!("the reply is over the limit of {MAX_TOOL_CALLS} tool calls"));
        }
        Ok(format!("{name}{arguments}"))
    }

    /// Takes the calls out.
    pub fn finish(&mut self) -> Vec<ToolCall> {
        self.started.drain(..).map(|call| read_tool_call(call.whole())).collect()
    }
}

impl Started {
    fn continue_with(&mut self, fragment: &Json, more: &Text) {
        let first = || read_tool_call(self.first_fragment.clone()).arguments.to_string();
        self.arguments.get_or_insert_with(first).push_str(&more.to_str());
        let [function, signature] = fragment.pick(["function", EXTRA_CONTENT]);
        let name = function.and_then(|function| function.field("name")).filter(|name| name.as_str() != "\"\"");
        self.late_name = self.late_name.take().or(name);
        self.late_signature = self.late_signature.take().or(signature);
    }

    /// The first fragment, without its index and with what the others have added.
    fn whole(self) -> Json {
        let mut changes = vec![("index", None)];
        if let Some(arguments) = &self.arguments {
            let is_custom = self.first_fragment.field("custom").is_some();
            let (holder, field) = if is_custom { ("custom", "input") } else { ("function", "arguments") };
            let called = self.first_fragment.field(holder).unwrap_or_else(|| Json::object([]));
            let name = called.field("name").filter(|name| name.as_str() != "\"\"").or(self.late_name);
            changes.push((holder, Some(patched(&called, &[("name", name), (field, Some(Json::of(arguments)))]))));
        }
        changes.extend(self.late_signature.map(|signature| (EXTRA_CONTENT, Some(signature))));
        patched(&self.first_fragment, &changes)
    }
}
