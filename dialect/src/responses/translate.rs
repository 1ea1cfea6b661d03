//! Parameters and tools, to and from the other dialects.

use super::{Responses, conversation};
use crate::{
    codec::Translator,
    fields::{given, has_more_than, items, merged, object, string, type_of},
    setting::{Fields, FunctionTool, Schema, Setting, ToolChoice, effort_of},
};
use atlas_router_core::{Json, JsonWriter, Message, Prompt};

#[rustfmt::skip]
const OWN_PARAMETERS: [&str; 13] = [
    "model", "input", "instructions", "max_output_tokens", "temperature", "stream", "stream_options", "tools",
    // All tenants share the account, so none may keep anything in it, or read from it.
    "store", "previous_response_id", "conversation", "prompt", "background",
];
/// OpenAI refuses a lower limit.
const LEAST_OUTPUT_TOKENS: u32 = 16;
/// Asks for reasoning in a form that can be sent back.
const ENCRYPTED_REASONING: &str = "reasoning.encrypted_content";

impl Translator for Responses {
    fn own_parameters(&self) -> &'static [&'static str] {
        &OWN_PARAMETERS
    }

    fn read_setting(&self, name: &str, value: &Json) -> Option<Vec<Setting>> {
        let setting = match name {
            "top_p" => Setting::TopP(value.clone()),
            "parallel_tool_calls" => Setting::ParallelToolCalls(value.scalar()?),
            "tool_choice" if matches!(type_of(value).as_str(), "function" | "custom") => {
                Setting::ToolChoice(ToolChoice::Named(value.field("name")?))
            }
            "tool_choice" if type_of(value) == "allowed_tools" => {
                Setting::ToolChoice(ToolChoice::named(&value.field("mode")?)?)
            }
            "tool_choice" => Setting::ToolChoice(ToolChoice::named(value)?),
            "reasoning" => return Setting::read_reasoning(value),
            "text" => return read_text_settings(value),
            _ => return None,
        };
        Some(vec![setting])
    }

    fn write_setting(&self, setting: &Setting) -> Option<Vec<(&'static str, Json)>> {
        let field = match setting {
            Setting::MaxOutputTokens(most) => ("max_output_tokens", Json::of(most.max(&LEAST_OUTPUT_TOKENS))),
            Setting::Temperature(temperature) => ("temperature", Json::of(temperature)),
            Setting::Stop(_) | Setting::TopK(_) | Setting::Hint(_) => return None,
            Setting::TopP(share) => ("top_p", share.clone()),
            Setting::ParallelToolCalls(are_allowed) => ("parallel_tool_calls", Json::of(are_allowed)),
            Setting::ToolChoice(choice) => ("tool_choice", write_tool_choice(choice)),
            Setting::Thinking(thinking) => ("reasoning", object! {"effort": Json::of(effort_of(thinking)?)}),
            Setting::Effort(effort) => ("reasoning", object! {"effort": Json::of(effort)}),
            Setting::Verbosity(verbosity) => ("text", object! {"verbosity": verbosity.clone()}),
            Setting::JsonReply => ("text", object! {"format": object! {"type": Json::of("json_object")}}),
            Setting::Schema(schema) => {
                let format = merged(&object! {"type": Json::of("json_schema")}, &given(schema.fields()));
                ("text", object! {"format": format})
            }
        };
        Some(vec![field])
    }

    fn read_function(&self, tool: &Json) -> Option<FunctionTool> {
        FunctionTool::read(tool).filter(|_| type_of(tool) == "function")
    }

    fn write_function(&self, function: FunctionTool) -> Json {
        let schema = function.schema();
        given([
            ("type", Some(Json::of("function"))),
            ("name", Some(function.name)),
            ("description", function.description),
            ("parameters", Some(schema)),
            // Unlike in the other dialects, a function is strict by default.
            ("strict", Some(Json::of(&function.strict))),
        ])
    }

    fn hints_in(&self, item: &Json) -> Vec<&'static str> {
        let mut details = items(item.field("content")).filter_map(|part| part.field("detail"));
        if details.any(|detail| string(Some(detail)) != "auto") { vec!["detail"] } else { Vec::new() }
    }

    fn complete(&self, prompt: &Prompt, _stream: bool, fields: &mut Fields) {
        fields.set("store", Json::of(&false));
        if !prompt.parameters.tools.is_empty() {
            let wanted = Json::of(ENCRYPTED_REASONING);
            let others = items(fields.get("include").cloned()).filter(|included| *included != wanted);
            fields.set("include", Json::list(others.chain([wanted.clone()])));
        }
    }

    fn write_conversation(&self, writer: &mut JsonWriter, messages: &[Message]) {
        conversation::write(writer, messages);
    }
}

fn read_text_settings(text: &Json) -> Option<Vec<Setting>> {
    if !text.is_object() || has_more_than(text, &["format", "verbosity"]) {
        return None;
    }
    let [format, verbosity] = text.pick(["format", "verbosity"]);
    // Clients spell out the default.
    let verbosity = verbosity.filter(|verbosity| *verbosity != Json::of("medium"));
    let mut settings = Vec::from_iter(verbosity.map(Setting::Verbosity));
    if let Some(format) = format {
        match type_of(&format).as_str() {
            "text" => {}
            "json_object" => settings.push(Setting::JsonReply),
            _ => settings.push(Setting::Schema(Schema::read(&format)?)),
        }
    }
    Some(settings)
}

fn write_tool_choice(choice: &ToolChoice) -> Json {
    match choice {
        ToolChoice::Auto => Json::of("auto"),
        ToolChoice::None => Json::of("none"),
        ToolChoice::Required => Json::of("required"),
        ToolChoice::Named(name) => object! {"type": Json::of("function"), "name": name.clone()},
    }
}
