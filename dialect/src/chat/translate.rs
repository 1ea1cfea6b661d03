//! Parameters and tools, to and from the other dialects.

use super::{Chat, messages::write_turns, request::OWN_PARAMETERS};
use crate::{
    codec::Translator,
    fields::{given, items, object, string, type_of},
    setting::{Fields, FunctionTool, Schema, Setting, ToolChoice, effort_of},
};
use atlas_router_core::{Function, Json, JsonWriter, Message, Prompt};

impl Translator for Chat {
    fn own_parameters(&self) -> &'static [&'static str] {
        &OWN_PARAMETERS
    }

    fn read_setting(&self, name: &str, value: &Json) -> Option<Vec<Setting>> {
        let setting = match name {
            "top_p" => Setting::TopP(value.clone()),
            "top_k" => Setting::TopK(value.clone()),
            "parallel_tool_calls" => Setting::ParallelToolCalls(value.scalar()?),
            "tool_choice" if type_of(value) == "allowed_tools" => {
                Setting::ToolChoice(ToolChoice::named(&value.field("allowed_tools")?.field("mode")?)?)
            }
            "tool_choice" if value.is_object() => Setting::ToolChoice(ToolChoice::Named(
                value.field(&type_of(value)).or(value.field("function"))?.field("name")?,
            )),
            "tool_choice" => Setting::ToolChoice(ToolChoice::named(value)?),
            "thinking" => Setting::Thinking(value.clone()),
            "reasoning_effort" => Setting::Effort(value.text()?.to_string()),
            "reasoning" => return Setting::read_reasoning(value),
            "verbosity" => Setting::Verbosity(value.clone()),
            "response_format" if type_of(value) == "json_object" => Setting::JsonReply,
            "response_format" => Setting::Schema(Schema::read(&value.field("json_schema")?)?),
            // Many clients spell out these defaults.
            "presence_penalty" | "frequency_penalty" if value.scalar() == Some(0.0) => return Some(Vec::new()),
            _ => return None,
        };
        Some(vec![setting])
    }

    fn write_setting(&self, setting: &Setting) -> Option<Vec<(&'static str, Json)>> {
        let field = match setting {
            Setting::MaxOutputTokens(most) => ("max_completion_tokens", Json::of(most)),
            Setting::Temperature(temperature) => ("temperature", Json::of(temperature)),
            Setting::Stop(texts) => ("stop", Json::of(texts)),
            Setting::TopP(share) => ("top_p", share.clone()),
            Setting::TopK(count) => ("top_k", count.clone()),
            Setting::ParallelToolCalls(are_allowed) => ("parallel_tool_calls", Json::of(are_allowed)),
            Setting::ToolChoice(choice) => ("tool_choice", write_tool_choice(choice)),
            Setting::Thinking(thinking) => ("reasoning_effort", Json::of(effort_of(thinking)?)),
            Setting::Effort(effort) => ("reasoning_effort", Json::of(effort)),
            Setting::Verbosity(verbosity) => ("verbosity", verbosity.clone()),
            Setting::Hint(_) => return None,
            Setting::JsonReply => ("response_format", object! {"type": Json::of("json_object")}),
            Setting::Schema(schema) => {
                ("response_format", object! {"type": Json::of("json_schema"), "json_schema": given(schema.fields())})
            }
        };
        Some(vec![field])
    }

    fn read_function(&self, tool: &Json) -> Option<FunctionTool> {
        let [function, cache_control] = tool.pick(["function", "cache_control"]);
        Some(FunctionTool { cache_control, ..FunctionTool::read(&function?)? })
    }

    fn write_function(&self, function: FunctionTool) -> Json {
        let function = given([
            ("name", Some(function.name)),
            ("description", function.description),
            ("parameters", function.parameters),
            ("strict", function.strict.then(|| Json::of(&true))),
        ]);
        object! {"type": Json::of("function"), "function": function}
    }

    fn hints_in(&self, message: &Json) -> Vec<&'static str> {
        let [name, content] = message.pick(["name", "content"]);
        let mut details = items(content).filter_map(|part| part.field("image_url")?.field("detail"));
        let has_detail = details.any(|detail| string(Some(detail)) != "auto");
        [name.map(|_| "name"), has_detail.then_some("detail")].into_iter().flatten().collect()
    }

    fn complete(&self, _prompt: &Prompt, stream: bool, fields: &mut Fields) {
        if stream {
            fields.merge("stream_options", object! {"include_usage": Json::of(&true)});
        }
    }

    fn write_conversation(&self, writer: &mut JsonWriter, messages: &[Message]) {
        write_turns(writer.field("messages"), messages);
    }
}

fn write_tool_choice(choice: &ToolChoice) -> Json {
    match choice {
        ToolChoice::Auto => Json::of("auto"),
        ToolChoice::None => Json::of("none"),
        ToolChoice::Required => Json::of("required"),
        ToolChoice::Named(name) => object! {"type": Json::of("function"), "function": object! {"name": name.clone()}},
    }
}

/// As one of a request's `tools`.
pub fn write_function(function: &Function) -> Json {
    Chat.write_function(function.into())
}
