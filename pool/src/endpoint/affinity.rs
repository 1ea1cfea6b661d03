//! Which of a model's endpoints a conversation goes to, by weighted rendezvous hashing.
//!
//! It needs no memory, so every replica agrees. When an endpoint drops out, only its own conversations move.

use crate::model::Backend;
use atlas_router_core::{LEAST_CACHED_TOKENS, Prompt, Role};
use std::hash::{DefaultHasher, Hash, Hasher};

/// The same for every request of a conversation. A lone question with nothing to cache gets a random one.
pub(super) fn conversation_key(tenant: &str, prompt: &Prompt) -> u64 {
    let mut hasher = DefaultHasher::new();
    tenant.hash(&mut hasher);
    if let Some(session) = &prompt.parameters.session {
        session.hash(&mut hasher);
        return hasher.finish();
    }
    let is_first_turn = prompt.messages.iter().all(|message| message.role != Role::Assistant);
    if is_first_turn && prompt.parameters.tools.is_empty() && prompt.estimated_tokens() < LEAST_CACHED_TOKENS {
        return rand::random();
    }
    let first_question = prompt.messages.iter().position(|message| message.role == Role::User).unwrap_or(0);
    for message in prompt.messages.iter().take(first_question + 1) {
        message.text().hash(&mut hasher);
    }
    hasher.finish()
}

/// Exponentially distributed with the endpoint's weight as its rate, so each is the nearest in proportion to its weight.
pub(super) fn distance(conversation: u64, backend: &Backend) -> f64 {
    let Backend::Remote(remote) = backend else { return 0.0 };
    let mut hasher = DefaultHasher::new();
    (conversation, &remote.place).hash(&mut hasher);
    let uniform = hasher.finish() as f64 / u64::MAX as f64;
    -uniform.ln() / remote.weight
}
