//! The interface of a tool.

mod calculator;
mod interpreter;
mod python;
#[cfg_attr(not(target_os = "linux"), path = "no_sandbox.rs")]
mod sandbox;

pub(crate) use calculator::Calculator;
pub(crate) use interpreter::{Event, Interpreter};
pub(crate) use python::Python;

use crate::Meter;
use atlas_router_core::Failure;
use serde_json::{Value, json};

/// What a tool gives back to the model: a result, or what went wrong.
pub(crate) type Output = Result<String, String>;

/// A tool in use by one model for one request.
#[async_trait::async_trait]
pub(crate) trait Session: Send {
    /// Said to the model before the conversation.
    fn instructions(&self) -> String;

    /// In the shape of OpenAI's `tools`.
    fn functions(&self) -> Vec<Value>;

    /// Runs a function. A `Failure` ends the pair's run.
    async fn call(&mut self, name: &str, arguments: Value, meter: &mut Meter) -> Result<Output, Failure>;

    /// How many calls one request may make.
    fn budget(&self) -> u32;

    /// How many calls in a row may fail before the pair gives up.
    fn patience(&self) -> u32 {
        u32::MAX
    }
}

/// A built-in tool, which runs one piece of text.
#[async_trait::async_trait]
pub(crate) trait Evaluator: Send + Sync {
    fn manual(&self) -> &'static Manual;

    async fn evaluate(&self, program: &str) -> Result<Output, Failure>;
}

/// How to tell a model about a built-in tool.
pub(crate) struct Manual {
    pub name: &'static str,
    pub description: &'static str,
    pub parameter: &'static str,
    /// With `examples`, for a model without native tool calls.
    pub instruction: &'static str,
    pub examples: &'static [(&'static str, &'static str)],
}

pub(crate) fn function(name: &str, description: &str, parameters: Value) -> Value {
    json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}})
}

/// The schema of a function whose arguments are all required strings.
pub(crate) fn string_parameters(names: &[&str]) -> Value {
    let properties: Value = names.iter().map(|name| (*name, json!({"type": "string"}))).collect();
    json!({"type": "object", "properties": properties, "required": names})
}

#[async_trait::async_trait]
impl Session for &dyn Evaluator {
    fn instructions(&self) -> String {
        format!("Use the {} tool where it helps, then give the answer.", self.manual().name)
    }

    fn functions(&self) -> Vec<Value> {
        let manual = self.manual();
        vec![function(manual.name, manual.description, string_parameters(&[manual.parameter]))]
    }

    async fn call(&mut self, name: &str, arguments: Value, meter: &mut Meter) -> Result<Output, Failure> {
        let manual = self.manual();
        meter.tool_calls += 1;
        match arguments[manual.parameter].as_str().filter(|_| name == manual.name) {
            Some(program) => self.evaluate(program).await,
            None => {
                Ok(Err(format!("the only tool is {}, and it takes the string `{}`", manual.name, manual.parameter)))
            }
        }
    }

    fn budget(&self) -> u32 {
        16
    }

    fn patience(&self) -> u32 {
        1
    }
}
