//! Parameters and tools, to and from the other dialects.

use super::{Anthropic, conversation, request::OWN_PARAMETERS};
use crate::{
    codec::Translator,
    fields::{given, has_more_than, items, object, string, type_of},
    fit::enforceable,
    history::reasoning_in,
    setting::{Fields, FunctionTool, Schema, Setting, ToolChoice, is_true, may_be_strict},
};
use atlas_router_core::{Dialect, Json, JsonWriter, Message, Prompt, Role};

/// Anthropic requires a limit. Every current model allows this one, and few answers need more.
const DEFAULT_MAX_TOKENS: u32 = 16_384;
/// Anthropic refuses a lower budget for thinking.
const LEAST_THINKING_TOKENS: u32 = 1024;
/// OpenAI's goes up to 2.
const MAX_TEMPERATURE: f64 = 1.0;

impl Translator for Anthropic {
    fn own_parameters(&self) -> &'static [&'static str] {
        &OWN_PARAMETERS
    }

    fn read_setting(&self, name: &str, value: &Json) -> Option<Vec<Setting>> {
        let setting = match name {
            "top_p" => Setting::TopP(value.clone()),
            "top_k" => Setting::TopK(value.clone()),
            "thinking" => Setting::Thinking(value.clone()),
            "tool_choice" => return read_tool_choice(value),
            "output_config" => return read_output_config(value),
            "output_format" => read_format(value)?,
            _ => return None,
        };
        Some(vec![setting])
    }

    fn write_setting(&self, setting: &Setting) -> Option<Vec<(&'static str, Json)>> {
        let field = match setting {
            Setting::MaxOutputTokens(most) => ("max_tokens", Json::of(most)),
            Setting::Temperature(temperature) if *temperature > MAX_TEMPERATURE => return None,
            Setting::Temperature(temperature) => ("temperature", Json::of(temperature)),
            Setting::Stop(texts) => ("stop_sequences", Json::of(texts)),
            Setting::TopP(share) => ("top_p", share.clone()),
            Setting::TopK(count) => ("top_k", count.clone()),
            Setting::ParallelToolCalls(true) => return Some(Vec::new()),
            Setting::ParallelToolCalls(false) => {
                ("tool_choice", object! {"type": Json::of("auto"), "disable_parallel_tool_use": Json::of(&true)})
            }
            Setting::ToolChoice(choice) => ("tool_choice", write_tool_choice(choice)),
            Setting::Thinking(thinking) => ("thinking", thinking.clone()),
            Setting::Effort(effort) => return Some(write_effort(effort)),
            Setting::Verbosity(_) | Setting::JsonReply | Setting::Hint(_) => return None,
            Setting::Schema(Schema { schema, .. }) => {
                let format = object! {"type": Json::of("json_schema"), "schema": enforceable(schema)?};
                ("output_config", object! {"format": format})
            }
        };
        Some(vec![field])
    }

    fn read_function(&self, tool: &Json) -> Option<FunctionTool> {
        let [name, description, schema, strict, cache_control] =
            tool.pick(["name", "description", "input_schema", "strict", "cache_control"]);
        let schema = schema?;
        let strict = is_true(strict) && may_be_strict(&schema);
        Some(FunctionTool { name: name?, description, parameters: Some(schema), strict, cache_control })
    }

    fn write_function(&self, function: FunctionTool) -> Json {
        let schema = function.schema();
        given([
            ("name", Some(function.name)),
            ("description", function.description),
            ("input_schema", Some(schema)),
            ("strict", function.strict.then(|| Json::of(&true))),
            ("cache_control", function.cache_control),
        ])
    }

    fn complete(&self, prompt: &Prompt, _stream: bool, fields: &mut Fields) {
        fit_thinking_to_limit(prompt, fields);
        leave_out_blank_stops(fields);
        if prompt.parameters.dialect == Dialect::Anthropic {
            return;
        }
        // A model cannot both think and be made to call a tool, and recent ones take only one way of sampling.
        let is_call_forced =
            fields.get("tool_choice").is_some_and(|choice| matches!(&*type_of(choice), "any" | "tool"));
        if is_call_forced && fields.asks_for_thought() {
            fields.leave_out("thinking");
        }
        if fields.get("temperature").is_some() {
            fields.leave_out("top_p");
        }
    }

    fn write_conversation(&self, writer: &mut JsonWriter, messages: &[Message]) {
        conversation::write(writer, messages);
    }
}

fn fit_thinking_to_limit(prompt: &Prompt, fields: &mut Fields) {
    let mut budget = fields.get("thinking").and_then(|thinking| thinking.field("budget_tokens")?.scalar::<u32>());
    if fields.get("max_tokens").is_none() {
        let limit = DEFAULT_MAX_TOKENS.saturating_add(budget.unwrap_or(0));
        fields.set("max_tokens", Json::of(&limit.min(fields.most_output_tokens.unwrap_or(limit))));
    }
    let limit = fields.get("max_tokens").and_then(|limit| limit.scalar::<u32>());
    let is_lowered = prompt.parameters.is_limit_lowered || limit == fields.most_output_tokens;
    if let Some(limit) = limit.filter(|limit| is_lowered && budget >= Some(*limit)) {
        let lowered = (limit / 2).max(LEAST_THINKING_TOKENS);
        fields.merge("thinking", object! {"budget_tokens": Json::of(&lowered)});
        budget = Some(lowered);
    }
    // Anthropic refuses a budget that leaves no room for an answer.
    let has_no_room = budget.zip(limit).is_some_and(|(budget, limit)| budget >= limit);
    if has_no_room || (budget.is_some() && is_in_loop_without_thinking(prompt)) {
        fields.leave_out("thinking");
    }
}

/// Anthropic refuses those.
fn leave_out_blank_stops(fields: &mut Fields) {
    let stops = items(fields.get("stop_sequences").cloned());
    let (blank, others): (Vec<_>, Vec<_>) = stops.partition(|stop| string(Some(stop.clone())).trim().is_empty());
    if !blank.is_empty() {
        fields.set("stop_sequences", Json::list(others));
        fields.withhold("stop");
    }
}

/// Anthropic refuses to think with a budget in a tool loop that began without, as one that another model began does.
fn is_in_loop_without_thinking(prompt: &Prompt) -> bool {
    let replies = prompt.messages.iter().rev().filter(|message| message.role == Role::Assistant);
    let mut tool_turns = replies.take_while(|reply| !reply.tool_calls.is_empty()).peekable();
    tool_turns.peek().is_some() && tool_turns.all(|turn| reasoning_in(turn, Dialect::Anthropic).next().is_none())
}

fn read_tool_choice(value: &Json) -> Option<Vec<Setting>> {
    let choice = match type_of(value).as_str() {
        "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "any" => ToolChoice::Required,
        "tool" => ToolChoice::Named(value.field("name")?),
        _ => return None,
    };
    let mut settings = vec![Setting::ToolChoice(choice)];
    if is_true(value.field("disable_parallel_tool_use")) {
        settings.push(Setting::ParallelToolCalls(false));
    }
    Some(settings)
}

fn write_tool_choice(choice: &ToolChoice) -> Json {
    match choice {
        ToolChoice::Auto => object! {"type": Json::of("auto")},
        ToolChoice::None => object! {"type": Json::of("none")},
        ToolChoice::Required => object! {"type": Json::of("any")},
        ToolChoice::Named(name) => object! {"type": Json::of("tool"), "name": name.clone()},
    }
}

fn read_output_config(config: &Json) -> Option<Vec<Setting>> {
    if !config.is_object() || has_more_than(config, &["effort", "format", "task_budget"]) {
        return None;
    }
    let [effort, format, task_budget] = config.pick(["effort", "format", "task_budget"]);
    let mut settings = Vec::from_iter(task_budget.map(|_| Setting::Hint("task_budget")));
    if effort.is_some() {
        settings.push(Setting::Effort(string(effort)));
    }
    if let Some(format) = format {
        settings.push(read_format(&format)?);
    }
    Some(settings)
}

fn read_format(format: &Json) -> Option<Setting> {
    let schema = format.field("schema")?;
    Some(Setting::Schema(Schema { name: None, description: None, strict: may_be_strict(&schema), schema }))
}

fn write_effort(effort: &str) -> Vec<(&'static str, Json)> {
    let thinking = |kind: &str| ("thinking", object! {"type": Json::of(kind)});
    let level = match effort {
        "none" => return vec![thinking("disabled")],
        "minimal" => "low",
        same => same,
    };
    vec![thinking("adaptive"), ("output_config", object! {"effort": Json::of(level)})]
}
