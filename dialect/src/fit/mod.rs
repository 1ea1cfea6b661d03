//! Makes a prompt into one that a model's server accepts, and its reply into one that the caller expects.
//!
//! What a turn becomes depends only on it and the turns before it. So a conversation's start stays the same from step
//! to step, and stays in the upstream's cache.

mod accepts;
mod choice;
mod compaction;
mod ids;
mod instructions;
mod markers;
mod schemas;
mod stand_ins;
mod tools;

pub(crate) use accepts::Accepts;
pub(crate) use choice::{allowed_names, forced_name};
pub(crate) use compaction::summary_turn;
pub(crate) use instructions::effort_in_turns;
pub use markers::CachedPart;
pub(crate) use schemas::enforceable;
pub(crate) use tools::{Callable, Input, loses_strictness, upstream_name, write_tools};

use crate::Rules;
use atlas_router_core::{Dialect, Failure, Message, Prompt, Reply};
use std::borrow::Cow;

/// Most conversations need no change, and are not copied.
type Turns<'a> = Cow<'a, [Message]>;

/// The error is the type of a part that cannot be carried over.
pub(crate) fn turns<'a>(
    mut turns: Turns<'a>,
    prompt: &Prompt,
    rules: &Rules,
    accepts: Accepts,
) -> Result<Turns<'a>, String> {
    if prompt.parameters.dialect != accepts.dialect {
        compaction::put_into_words(&mut turns);
    }
    stand_ins::replace_foreign_parts(&mut turns, &prompt.parameters, accepts)?;
    ids::replace_refused(&mut turns, rules.mark, accepts);
    tools::rewrite_calls(&mut turns, accepts);
    instructions::place(&mut turns, &prompt.parameters, accepts);
    if accepts.needs_reply_after_results {
        instructions::reply_to_results(&mut turns);
    }
    // A model that has refused later instructions may have done so because its roles must alternate.
    if accepts.needs_alternation || (accepts.dialect == Dialect::Chat && prompt.parameters.needs_one_system_turn) {
        instructions::join_users_turns(&mut turns);
    }
    markers::add(&mut turns, markers::to_add(prompt, rules));
    Ok(turns)
}

impl Rules {
    /// The model's reply to `prompt`, in the terms in which the caller asked.
    pub fn restore(&self, mut reply: Reply, prompt: &Prompt) -> Result<Reply, Failure> {
        if self.compacts_in_words(prompt) {
            return compaction::of_summary(reply);
        }
        ids::make_unique(&mut reply.tool_calls, &prompt.messages);
        tools::restore_calls(&mut reply.tool_calls, &prompt.parameters, Accepts::of_dialect(self.dialect));
        Ok(reply)
    }

    /// Whether the model's text is a summary, which the caller gets in another form and so cannot be sent as it comes.
    pub fn compacts_in_words(&self, prompt: &Prompt) -> bool {
        prompt.parameters.wants_compaction && prompt.parameters.dialect != self.dialect
    }
}

/// Letters and digits that stand for `text`, the same on every replica.
fn digest(text: &str) -> String {
    use sha2::{Digest, Sha256};
    hex::encode(Sha256::digest(text))
}
