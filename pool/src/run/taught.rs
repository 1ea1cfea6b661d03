//! A built-in tool for a model without native tool calls: shown examples, it writes a program whose result is the answer.

use super::{instructed, record};
use crate::{Meter, Reply, endpoint::Slot, tool::Evaluator};
use atlas_router_core::{Failure, FailureKind, Message, Prompt, text::unfence};

pub(super) async fn run(
    slot: &Slot<'_>,
    tool: &dyn Evaluator,
    prompt: &Prompt,
    meter: &mut Meter,
) -> Result<Reply, Failure> {
    let manual = tool.manual();
    let mut prompt = instructed(prompt, manual.instruction);
    let examples = manual.examples.iter();
    let turns =
        examples.flat_map(|(query, program)| [Message::new("user", *query), Message::new("assistant", *program)]);
    prompt.messages.splice(1..1, turns);
    // The caller's stop sequences are meant for the answer, and would cut a program short.
    prompt.parameters.stop.clear();
    let mut retried = false;
    loop {
        let reply = slot.complete(&prompt, 1 + 2 * manual.examples.len(), meter, None).await?;
        if reply.finish_reason == "length" {
            return Err(FailureKind::NoAnswer.because("the model ran out of tokens while writing its program"));
        }
        let program = unfence(&reply.text).trim_matches('`');
        meter.tool_calls += 1;
        let output = tool.evaluate(program).await?;
        record(meter, program, &output);
        match output {
            Ok(result) => return Ok(Reply::from_text(result)),
            Err(error) if retried => {
                return Err(FailureKind::NoAnswer.because(format!("{} failed twice: {error}", manual.name)));
            }
            Err(error) => prompt.messages.extend([
                Message::new("assistant", program),
                Message::new("user", format!("That failed: {error}\n{}", manual.instruction)),
            ]),
        }
        retried = true;
    }
}
