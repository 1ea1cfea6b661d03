//! For tools that run one piece of text, such as an expression or a program.

use super::{
    converse::{converse, instructed},
    interface::Run,
    session::{Output, Session, string_function},
};
use crate::Meter;
use atlas_router_core::{Failure, FailureKind, Function, Message, Reply, Role, text::unfence};
use futures::future::BoxFuture;
use serde_json::Value;

/// Enough for a calculation in many steps.
const MAX_CALLS: u32 = 16;
/// A model that cannot fix its program at the first try rarely can at the second.
const RETRIES: u32 = 1;

/// How to tell a model about the tool.
pub(crate) struct Manual {
    pub name: &'static str,
    pub description: &'static str,
    pub parameter: &'static str,
    /// With `examples`, for a model without native tool calls.
    pub instruction: &'static str,
    /// Each a query and its program.
    pub examples: &'static [(&'static str, &'static str)],
}

type Evaluate<'a> = dyn Fn(String) -> BoxFuture<'a, Result<Output, Failure>> + Sync + 'a;

/// Has the model write programs for `evaluate`, by tool calls if it can make them.
pub(crate) async fn run_with_programs(
    run: Run<'_>,
    manual: &Manual,
    evaluate: &Evaluate<'_>,
) -> Result<Reply, Failure> {
    if run.model.group.spec.abilities.native_tools {
        converse(run, &mut OneFunction { manual, evaluate }).await
    } else {
        teach_by_example(run, manual, evaluate).await
    }
}

struct OneFunction<'a, 'b> {
    manual: &'a Manual,
    evaluate: &'a Evaluate<'b>,
}

#[async_trait::async_trait]
impl Session for OneFunction<'_, '_> {
    fn instructions(&self) -> String {
        format!("Use the {} tool where it helps, then give the answer.", self.manual.name)
    }

    fn functions(&self) -> Vec<Function> {
        vec![string_function(self.manual.name, self.manual.description, &[self.manual.parameter])]
    }

    async fn call(&mut self, called: &str, arguments: Value, meter: &mut Meter) -> Result<Output, Failure> {
        let Manual { name, parameter, .. } = *self.manual;
        match arguments[parameter].as_str() {
            Some(program) if called == name => {
                meter.count_use().await?;
                (self.evaluate)(program.to_owned()).await
            }
            _ => Ok(Err(format!("the only tool is {name}, and it takes the string `{parameter}`"))),
        }
    }

    fn budget(&self) -> u32 {
        MAX_CALLS
    }

    fn patience(&self) -> u32 {
        RETRIES
    }
}

/// Shown examples, the model writes a program whose result is the answer.
async fn teach_by_example(run: Run<'_>, manual: &Manual, evaluate: &Evaluate<'_>) -> Result<Reply, Failure> {
    let mut prompt = instructed(run.prompt, manual.instruction);
    let mut preamble = 1;
    for (query, program) in manual.examples {
        let turns = [Message::new(Role::User, *query), Message::new(Role::Assistant, *program)];
        prompt.messages.splice(preamble..preamble, turns);
        preamble += 2;
    }
    // The caller's stop sequences are meant for the answer, and would cut a program short.
    prompt.parameters.stop.clear();
    let mut retries = 0;
    loop {
        let reply = run.model.complete(&prompt, preamble, run.meter, None).await?;
        if reply.finish_reason.is_out_of_room() {
            return Err(FailureKind::NoAnswer.because("the model ran out of tokens while writing its program"));
        }
        let program = unfence(&reply.text).trim_matches('`');
        run.meter.count_use().await?;
        let output = evaluate(program.to_owned()).await?;
        run.meter.record(program, &output);
        let error = match output {
            Ok(result) => return Ok(Reply::from_text(result)),
            Err(error) => error,
        };
        if retries == RETRIES {
            return Err(FailureKind::NoAnswer.because(format!("{} failed twice: {error}", manual.name)));
        }
        retries += 1;
        prompt.messages.push(Message::new(Role::Assistant, program));
        prompt.messages.push(Message::new(Role::User, format!("That failed: {error}\n{}", manual.instruction)));
    }
}
