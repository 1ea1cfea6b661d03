//! The parameters that make a conversation a different task, as logs hold them.

use super::{
    own, raw,
    request::{read_format, read_tools, write_tool},
};
use crate::{Allowance, writer::Writer};
use atlas_router_core::{Json, Parameters};
use serde::Serialize;

const TOOL_CHOICE: &str = "tool_choice";
const PARALLEL_TOOL_CALLS: &str = "parallel_tool_calls";

#[derive(Default, PartialEq, Serialize)]
pub struct Task {
    pub tools: Option<Json>,
    pub tool_choice: Option<Json>,
    pub parallel_tool_calls: Option<Json>,
    pub response_format: Option<Json>,
}

impl Task {
    /// Each part is on one line.
    pub fn of(parameters: &Parameters) -> Self {
        let tools = (!parameters.tools.is_empty()).then(|| {
            let mut writer = Writer::default();
            writer.list(&parameters.tools, write_tool);
            writer.into_json().compact()
        });
        let unknown = |wanted: &str| {
            let (_, value) = parameters.unknown.iter().find(|(name, _)| name == wanted)?;
            Some(own(value).compact())
        };
        Self {
            tools,
            tool_choice: unknown(TOOL_CHOICE),
            parallel_tool_calls: unknown(PARALLEL_TOOL_CALLS),
            response_format: parameters.response_format.as_ref().map(|format| own(format).compact()),
        }
    }

    /// One spelling for each task. It is empty for a plain conversation, whose name in logs and journals must not change.
    pub fn identity(&self) -> String {
        if *self == Self::default() { String::new() } else { Json::of(self).compact().to_string() }
    }

    pub fn into_parameters(self) -> Result<Parameters, String> {
        if self.response_format.as_ref().is_some_and(|format| !format.is_object()) {
            return Err("`response_format` must be an object".into());
        }
        let tools = self.tools.map(|tools| read_tools(&tools, &mut Allowance::unlimited())).transpose()?;
        let unknown = [(TOOL_CHOICE, self.tool_choice), (PARALLEL_TOOL_CALLS, self.parallel_tool_calls)];
        Ok(Parameters {
            tools: tools.unwrap_or_default(),
            response_format: self.response_format.and_then(read_format),
            unknown: unknown.into_iter().filter_map(|(name, value)| Some((name.into(), raw(value?)))).collect(),
            ..Parameters::default()
        })
    }
}
