//! Summaries that take the place of a long conversation, for models whose dialect has another form for them or none.

use super::Turns;
use crate::{
    fields::{object, string, type_of},
    history::seal,
};
use atlas_router_core::{Delta, Dialect, Failure, FailureKind, FinishReason, Json, Message, Part, Raw, Reply, Role};

const REQUEST_FOR_SUMMARY: &str = "This conversation is about to be replaced by your summary of it. Call no tool. \
    Write down all that is needed to go on: what the user asked for and ruled out, what has been done and found, \
    the files and names involved, and what remains to do.";

/// The turn that a model reads in place of what was summarised.
pub(crate) fn summary_turn(summary: &str) -> Message {
    Message::new(Role::User, format!("This is a summary of the conversation so far. Go on from it.\n\n{summary}"))
}

pub(super) fn put_into_words(turns: &mut Turns) {
    for at in 0..turns.len() {
        if turns[at].parts.iter().any(|part| of_type(part, Dialect::Responses, "compaction_trigger").is_some()) {
            turns.to_mut()[at] = Message::new(Role::User, REQUEST_FOR_SUMMARY);
        }
    }
    // Anthropic reads nothing before its latest summary.
    let block_in = |part: &Part| of_type(part, Dialect::Anthropic, "compaction").cloned();
    let summary_in = |turn: &Message| turn.parts.iter().rev().find_map(|part| block_in(part)?.field("content"));
    let latest = turns.iter().enumerate().rev().find_map(|(at, turn)| Some((at, summary_in(turn)?)));
    let Some((at, summary)) = latest else { return };
    let leading = Message::leading_instructions(&turns[..at]);
    turns.to_mut()[at].edit().parts.retain(|part| block_in(part).is_none());
    turns.to_mut().splice(leading..at, [summary_turn(&string(Some(summary)))]);
}

fn of_type<'a>(part: &'a Part, dialect: Dialect, kind: &str) -> Option<&'a Json> {
    let Part::Unknown(unknown) = part else { return None };
    unknown.of(dialect).filter(|json| type_of(json) == kind)
}

/// The item that a caller of Responses expects. It comes back unread, and any model can then be given its words.
pub(super) fn of_summary(reply: Reply) -> Result<Reply, Failure> {
    // The caller throws the conversation away, so half a summary would lose the rest.
    if reply.text.trim().is_empty() || reply.finish_reason != FinishReason::Stop {
        return Err(FailureKind::NoAnswer.because("the model wrote no whole summary of the conversation"));
    }
    let words = Raw { dialect: Dialect::Chat, json: Json::of(&reply.text) };
    let json = object! {"type": Json::of("compaction"), "encrypted_content": seal(&words)};
    let mut compaction = Reply { usage: reply.usage, ..Reply::default() };
    compaction.add(Delta::Reasoned(Raw { dialect: Dialect::Responses, json }));
    Ok(compaction)
}
