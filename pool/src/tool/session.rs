//! A tool as a set of functions that a model calls.

use crate::Meter;
use atlas_router_core::{Failure, Function, Json};
use serde_json::{Value, json};

/// What a tool gives back to the model: a result, or what went wrong.
pub(crate) type Output = Result<String, String>;

/// A tool in use by one model for one request.
#[async_trait::async_trait]
pub(crate) trait Session: Send {
    /// Said to the model before the conversation.
    fn instructions(&self) -> String;

    fn functions(&self) -> Vec<Function>;

    /// Runs a function. A `Failure` ends the pair's run.
    async fn call(&mut self, name: &str, arguments: Value, meter: &mut Meter) -> Result<Output, Failure>;

    /// How many calls one request may make.
    fn budget(&self) -> u32;

    /// How many calls in a row may fail before the pair gives up.
    fn patience(&self) -> u32 {
        u32::MAX
    }
}

/// A function whose arguments are all required strings.
pub(crate) fn string_function(name: &str, description: &str, arguments: &[&str]) -> Function {
    let properties: Value = arguments.iter().map(|argument| (*argument, json!({"type": "string"}))).collect();
    let schema = json!({"type": "object", "properties": properties, "required": arguments});
    Function { name: name.into(), description: description.into(), parameters: Json::of(&schema) }
}
