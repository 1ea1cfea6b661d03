//! The calls by which an endpoint is tried: one for each kind of request that the pool says it can take.

use crate::ModelSpec;
use atlas_router_core::{Dialect, Json, Part, Prompt, Raw, Reply, ToolDefinition};
use serde_json::json;

/// Room for a little reasoning. At $100 for a million tokens it is 2.6 cents.
const OUTPUT_TOKENS: u32 = 256;
/// A black square of 32 pixels a side. Some models refuse a smaller one.
const IMAGE: &str = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAACAAAAAgAQAAAABbAUdZAAAADElEQVR42mNgGNwAAACgAAGO+7G0AAAAAElFTkSuQmCC";
/// Not a default of any provider's.
const TEMPERATURE: f64 = 0.2;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trial {
    Answer,
    Stream,
    Temperature,
    Tools,
    Format,
    Image,
}

impl Trial {
    pub fn for_model(spec: &ModelSpec) -> Vec<Self> {
        let mut trials = vec![Self::Answer, Self::Stream, Self::Temperature];
        trials.extend(spec.abilities.native_tools.then_some(Self::Tools));
        trials.extend(spec.abilities.structured_output.then_some(Self::Format));
        trials.extend(spec.abilities.vision.then_some(Self::Image));
        trials
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Answer => "answer",
            Self::Stream => "stream",
            Self::Temperature => "temperature",
            Self::Tools => "tools",
            Self::Format => "format",
            Self::Image => "image",
        }
    }

    pub fn prompt(self) -> Prompt {
        let mut prompt = Prompt::from_query(match self {
            Self::Tools => "Call get_weather for the city Oslo.",
            Self::Format => "Name the capital of Norway, in JSON.",
            _ => "Reply with the word OK.",
        });
        let parameters = &mut prompt.parameters;
        parameters.is_model_named = true;
        parameters.max_output_tokens = Some(OUTPUT_TOKENS);
        match self {
            Self::Answer | Self::Stream => {}
            Self::Temperature => parameters.temperature = Some(TEMPERATURE),
            Self::Tools => {
                let function = crate::tool::string_function("get_weather", "The weather in a city.", &["city"]);
                parameters.tools = vec![ToolDefinition::Function(function)];
            }
            Self::Format => parameters.response_format = Some(city_format()),
            Self::Image => prompt.messages[0].edit().parts.push(Part::Image(IMAGE.into())),
        }
        prompt
    }

    /// Some servers take a parameter and ignore it. A reply that ran out of tokens cannot show that.
    pub fn judge(self, reply: &Reply) -> Result<(), &'static str> {
        let has_city = || Json::parse(reply.text.clone()).is_ok_and(|json| json.field("city").is_some());
        match self {
            _ if reply.finish_reason.is_out_of_room() => Ok(()),
            _ if reply.text.trim().is_empty() && reply.tool_calls.is_empty() => Err("its reply is empty"),
            Self::Tools if reply.tool_calls.is_empty() => Err("it was asked to call a tool, and did not"),
            Self::Format if !has_city() => Err("its reply does not fit the schema that it was given"),
            _ => Ok(()),
        }
    }
}

fn city_format() -> Raw {
    let properties = json!({"city": {"type": "string"}});
    let schema =
        json!({"type": "object", "properties": properties, "required": ["city"], "additionalProperties": false});
    let format = json!({"type": "json_schema", "json_schema": {"name": "city", "strict": true, "schema": schema}});
    Raw { dialect: Dialect::Chat, json: Json::of(&format) }
}
