//! The loop in which a model calls a tool's functions until it answers.

use super::{
    interface::Run,
    session::{Output, Session},
};
use crate::Meter;
use atlas_router_core::{
    Failure, FailureKind, Function, Json, Message, Prompt, Reply, Role, Text, ToolCall, ToolDefinition, text::unfence,
};

/// A call as a model asked for it, natively or in its text.
struct Request {
    /// Only a native call has one.
    id: Option<Text>,
    name: String,
    arguments: String,
}

pub(crate) async fn converse(run: Run<'_>, session: &mut dyn Session) -> Result<Reply, Failure> {
    let is_native = run.model.group.spec.abilities.native_tools;
    let mut prompt = instructed(run.prompt, &session.instructions());
    if !is_native {
        prompt = instructed(&prompt, &calling_in_text(&session.functions()));
    }
    let budget = session.budget();
    let mut failures = 0;
    let mut was_told_to_finish = false;
    loop {
        if is_native {
            prompt.parameters.tools = session.functions().into_iter().map(ToolDefinition::Function).collect();
        }
        let reply = run.model.complete(&prompt, 0, run.meter, None).await?;
        let requests: Vec<Request> = if is_native {
            reply.tool_calls.iter().map(Request::native).collect()
        } else {
            let broken = || Request::broken(&reply.text, &session.functions());
            Request::in_text(&reply.text).or_else(broken).into_iter().collect()
        };
        if requests.is_empty() {
            return Ok(reply);
        }
        if was_told_to_finish {
            let reason = format!("the model used up its {budget} tool calls without answering");
            return Err(FailureKind::NoAnswer.because(reason));
        }
        prompt.messages.push(reply.into_message());
        for request in requests {
            let output = if run.meter.tool_calls < budget {
                request.run(session, run.meter).await?
            } else {
                was_told_to_finish = true;
                Err(format!("all {budget} tool calls are used: answer with what you have"))
            };
            failures = if output.is_ok() { 0 } else { failures + 1 };
            let text = match output {
                Err(error) if failures > session.patience() && !was_told_to_finish => {
                    return Err(FailureKind::NoAnswer.because(format!("the tool failed {failures} times: {error}")));
                }
                Err(error) => format!("Error: {error}"),
                Ok(text) => text,
            };
            prompt.messages.push(request.answered_with(text));
        }
    }
}

impl Request {
    fn native(call: &ToolCall) -> Self {
        Self { id: Some(call.id.clone()), name: call.name.to_string(), arguments: call.arguments.to_string() }
    }

    fn in_text(text: &str) -> Option<Self> {
        let call = Json::parse(unfence(text).to_owned()).ok()?;
        let name = call.field("name")?.text()?.to_string();
        let (_, arguments) = call.fields().find(|(name, _)| name.to_str() == "arguments")?;
        let arguments = arguments.text().map_or_else(|| arguments.to_string(), |text| text.to_string());
        Some(Self { id: None, name, arguments })
    }

    /// A text that sets out to call one of `functions`, and is not JSON. It fails as a call, so that it is no answer.
    fn broken(text: &str, functions: &[Function]) -> Option<Self> {
        let text = unfence(text);
        let is_like_a_call = text.starts_with(['{', '<']) && text.contains("name");
        let is_in_brackets = |rest: &str| rest.starts_with('(') && rest.ends_with(')');
        let is_meant =
            |name: &str| (is_like_a_call && text.contains(name)) || text.strip_prefix(name).is_some_and(is_in_brackets);
        let function = functions.iter().find(|function| is_meant(&function.name))?;
        let is_json = Json::parse(text.to_owned()).is_ok();
        (!is_json).then(|| Self { id: None, name: function.name.clone(), arguments: text.to_owned() })
    }

    async fn run(&self, session: &mut dyn Session, meter: &mut Meter) -> Result<Output, Failure> {
        let written = if matches!(self.arguments.trim(), "" | "null") { "{}" } else { &self.arguments };
        let arguments = Json::parse(written.to_owned()).map(|arguments| arguments.compact());
        let calls_before = meter.tool_calls;
        let output = match arguments.as_ref().map(Json::to_tree) {
            Ok(Ok(tree)) => session.call(&self.name, tree, meter).await?,
            Ok(Err(error)) => Err(format!("the arguments cannot be used: {error}")),
            Err(error) => Err(format!("the arguments are not JSON: {error}")),
        };
        // A call that reached no tool still counts, or a confused model would never run out.
        meter.tool_calls = meter.tool_calls.max(calls_before + 1);
        let shown = arguments.unwrap_or_else(|_| Json::of(written));
        meter.record(&format!("{}({shown})", self.name), &output);
        Ok(output)
    }

    fn answered_with(self, result: String) -> Message {
        match self.id {
            Some(id) => Message::tool_result(id, result),
            None => Message::new(Role::User, format!("Tool result:\n{result}")),
        }
    }
}

/// The caller's conversation with `instructions` joined to its system message, since many models take only one.
pub(crate) fn instructed(prompt: &Prompt, instructions: &str) -> Prompt {
    let mut prompt = prompt.clone();
    let own = prompt.messages.iter().take_while(|turn| turn.is_instruction() && turn.attachments() == 0).count();
    let added = Message::new(Role::System, instructions);
    let system = Message::joined_instructions(prompt.messages.drain(..own).chain([added]));
    prompt.messages.insert(0, system);
    prompt
}

fn calling_in_text(functions: &[Function]) -> String {
    let listed: Vec<String> = functions.iter().map(Function::to_string).collect();
    format!(
        "To call a function, reply with one JSON object and nothing else, as in \
         {{\"name\": \"get_weather\", \"arguments\": {{\"city\": \"Oslo\"}}}}. \
         To answer, reply in plain text. The functions are:\n{}",
        listed.join("\n")
    )
}
