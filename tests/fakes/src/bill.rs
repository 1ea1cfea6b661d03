//! What the fake upstream charges. Like a provider, it charges for every prompt that it takes, whether or not the
//! caller stays for the reply, and it counts tokens in a way of its own.

use crate::Act;
use serde_json::Value;

/// About what a chat template adds to each message.
const TOKENS_PER_MESSAGE: u64 = 4;

/// A token for each word or number, and one for each other mark.
pub(crate) fn count_tokens(text: &str) -> u64 {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).count();
    let marks = text.chars().filter(|c| !c.is_alphanumeric() && !c.is_whitespace()).count();
    (words + marks) as u64
}

pub(crate) fn prompt_tokens(request: &Value) -> u64 {
    let messages = request["messages"].as_array().into_iter().flatten();
    messages.map(|message| TOKENS_PER_MESSAGE + count_tokens(message["content"].as_str().unwrap_or_default())).sum()
}

/// In tokens. Counts that a script has it report are taken for the truth.
pub(crate) fn charge(act: &Act, request: &Value) -> u64 {
    match act {
        Act::Refuse { .. } | Act::RefuseInStream(_) | Act::Raw { .. } => 0,
        Act::After(_, then) | Act::Linger(_, then) => charge(then, request),
        Act::Say(text) => charge(&Act::plainly_billed(text), request),
        Act::Send { message, usage } => {
            match usage["prompt_tokens"].as_u64().zip(usage["completion_tokens"].as_u64()) {
                Some((prompt, completion)) => prompt + completion,
                None => prompt_tokens(request) + count_tokens(message["content"].as_str().unwrap_or_default()),
            }
        }
        Act::Metered(text) | Act::Break(text) | Act::Trail(text) => prompt_tokens(request) + count_tokens(text),
        Act::Silence => prompt_tokens(request),
    }
}
