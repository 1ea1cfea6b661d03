//! A logged reply, read and checked by the code that serves.

use super::Outcome;
use atlas_router_core::{Checks, Json, Prompt, Reply, ToolCall, answer::Answer};
use atlas_router_dialect::check_reply;
use serde::{Deserialize, Serialize};

/// Runs a reply's Python on the examples that its question shows.
pub trait ExampleRunner: Sync {
    fn has_examples(&self, question: &str) -> bool;

    /// May block.
    fn run(&self, question: &str, reply: &str) -> Result<Checks, String>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoggedCall {
    pub name: String,
    /// An object, or the text that the model wrote for one.
    pub arguments: Json,
}

impl LoggedCall {
    pub fn of(call: &ToolCall) -> Self {
        Self { name: call.name.to_string(), arguments: call.arguments.to_json() }
    }

    pub fn to_call(&self) -> ToolCall {
        let arguments = self.arguments.text().unwrap_or_else(|| self.arguments.clone().into_source());
        ToolCall::new(&self.name, &arguments.to_str())
    }
}

impl Outcome {
    /// `None` if it was not kept.
    pub fn kept_reply(&self) -> Option<Reply> {
        let tool_calls: Vec<ToolCall> = self.tool_calls.iter().flatten().map(LoggedCall::to_call).collect();
        let is_kept = self.reply.is_some() || !tool_calls.is_empty();
        is_kept.then(|| Reply { tool_calls, ..Reply::from_text(self.reply.clone().unwrap_or_default()) })
    }

    /// What the reply comes to, and its checks, apart from any `answer` that the log gives.
    pub fn read_reply(&self, prompt: &Prompt) -> Option<(Answer, Checks)> {
        let reply = self.kept_reply()?;
        // The text does not show that it was cut short, or that it came as a refusal.
        let checks = self.checks.unwrap_or_default().or(check_reply(&reply, &prompt.parameters));
        let answer = Answer::of_checked_reply(&reply, checks, &prompt.last_user_text());
        Some((answer, checks))
    }

    /// The `answer` that the log gives, or else the one in the reply.
    pub fn answer_and_checks(&self, prompt: &Prompt) -> (Answer, Checks) {
        let (read, checks) = self.read_reply(prompt).unwrap_or((Answer::Open, self.checks.unwrap_or_default()));
        let answer = match &self.answer {
            Some(Some(given)) => {
                // Where they agree, the reply has the spelling too.
                let given = Answer::of(given);
                if read.agrees_with(&given) { read } else { given }
            }
            Some(None) => Answer::Missing,
            None => read,
        };
        (answer, checks)
    }

    /// As serving would see it. Examples count only where there is a `runner` for them.
    pub(super) fn evidence(
        &self,
        prompt: &Prompt,
        runner: Option<&dyn ExampleRunner>,
    ) -> Result<(Answer, Checks), String> {
        let (answer, checks) = self.answer_and_checks(prompt);
        let has_been_run = checks != checks.without_python();
        let checks = match (runner, &self.reply) {
            (None, _) => checks.without_python(),
            (Some(runner), Some(reply)) if !has_been_run => checks.or(runner.run(&prompt.last_user_text(), reply)?),
            (Some(_), _) => checks,
        };
        Ok((answer, checks))
    }
}
