//! The parameters that make a conversation a different task, as logs hold them.

use super::{raw, request::read_format};
use crate::{Allowance, caller::read_tools, translator};
use atlas_router_core::{Dialect, Json, Parameters, Raw, ToolDefinition};
use serde::Serialize;

const TOOL_CHOICE: &str = "tool_choice";
const PARALLEL_TOOL_CALLS: &str = "parallel_tool_calls";

#[derive(Default, PartialEq, Serialize)]
pub struct TaskParameters {
    pub tools: Option<Json>,
    pub tool_choice: Option<Json>,
    pub parallel_tool_calls: Option<Json>,
    pub response_format: Option<Json>,
}

impl TaskParameters {
    /// Each part is on one line. A tool that only another dialect has stays as it was written.
    pub fn of(parameters: &Parameters) -> Self {
        let tools = parameters.tools.iter().map(|tool| as_chat_function(tool).unwrap_or_else(|| tool.json()));
        Self {
            tools: (!parameters.tools.is_empty()).then(|| Json::list(tools).compact()),
            tool_choice: chat_parameter(parameters, TOOL_CHOICE).map(|choice| choice.compact()),
            parallel_tool_calls: chat_parameter(parameters, PARALLEL_TOOL_CALLS).map(|flag| flag.compact()),
            response_format: Self::response_format(parameters).map(|format| format.compact()),
        }
    }

    pub(crate) fn response_format(parameters: &Parameters) -> Option<Json> {
        let own_format = parameters.response_format.as_ref().and_then(|format| format.of(Dialect::Chat));
        own_format.cloned().or_else(|| chat_parameter(parameters, "response_format"))
    }

    /// One spelling for each task. It is empty for a plain conversation, whose name in logs and journals must not change.
    pub fn identity(&self) -> String {
        if *self == Self::default() { String::new() } else { Json::of(self).compact().to_string() }
    }

    /// Refuses what no provider documents, and what a file of the user's is likely to mean otherwise.
    pub fn check_form(&self) -> Result<(), String> {
        if self.response_format.as_ref().is_some_and(|format| !format.is_object()) {
            return Err("`response_format` must be an object".into());
        }
        if self.tools.as_ref().is_some_and(|tools| tools.is_list() && !tools.items().all(|tool| tool.is_object())) {
            return Err("each of `tools` must be an object".into());
        }
        Ok(())
    }

    pub fn into_parameters(self) -> Result<Parameters, String> {
        let unknown = [(TOOL_CHOICE, self.tool_choice), (PARALLEL_TOOL_CALLS, self.parallel_tool_calls)];
        Ok(Parameters {
            tools: read_tools(self.tools, Dialect::Chat, &mut Allowance::unlimited())?,
            response_format: self.response_format.and_then(read_format),
            unknown: unknown.into_iter().filter_map(|(name, value)| Some((name.into(), raw(value?)))).collect(),
            ..Parameters::default()
        })
    }
}

/// `None` for a tool that is in this dialect already, or is no function.
fn as_chat_function(tool: &ToolDefinition) -> Option<Json> {
    let function = match tool {
        ToolDefinition::Function(function) => function.into(),
        ToolDefinition::Callers(raw) | ToolDefinition::InTurn(raw) if raw.dialect != Dialect::Chat => {
            translator(raw.dialect).read_function(&raw.json)?
        }
        _ => return None,
    };
    Some(translator(Dialect::Chat).write_function(function))
}

/// The value that a request in any dialect would have under `wanted` in this one.
fn chat_parameter(parameters: &Parameters, wanted: &str) -> Option<Json> {
    parameters.unknown.iter().find_map(|(name, Raw { dialect, json })| {
        if *dialect == Dialect::Chat {
            return (name == wanted).then(|| json.clone());
        }
        let settings = translator(*dialect).read_setting(name, json)?;
        let mut fields =
            settings.iter().filter_map(|setting| translator(Dialect::Chat).write_setting(setting)).flatten();
        fields.find(|(field, _)| *field == wanted).map(|(_, value)| value)
    })
}
