//! Which of a model's endpoints a conversation goes to, by weighted rendezvous hashing.
//!
//! It needs no memory, so every replica agrees. When an endpoint drops out, only its own conversations move.

use crate::model::{Backend, Place};
use atlas_router_core::{LEAST_CACHED_TOKENS, Prompt, Role};
use sha2::{Digest, Sha256};

/// The same for every request of a conversation. A lone question with nothing to cache gets a random one.
pub(super) fn conversation_key(tenant: &str, prompt: &Prompt) -> u64 {
    let mut hash = StableHash::default();
    hash.add(tenant);
    if let Some(session) = &prompt.parameters.session {
        hash.add(session);
        return hash.finish();
    }
    let is_first_turn = prompt.messages.iter().all(|message| message.role != Role::Assistant);
    if is_first_turn && prompt.parameters.tools.is_empty() && prompt.estimated_tokens() < LEAST_CACHED_TOKENS {
        return rand::random();
    }
    let first_question = prompt.messages.iter().position(|message| message.role == Role::User).unwrap_or(0);
    for message in prompt.messages.iter().take(first_question + 1) {
        hash.add(&message.text());
    }
    hash.finish()
}

/// Exponentially distributed with the endpoint's weight as its rate, so each is the nearest in proportion to its weight.
pub(super) fn distance(conversation: u64, backend: &Backend) -> f64 {
    let Backend::Remote(remote) = backend else { return 0.0 };
    let uniform = draw(conversation, &remote.place) as f64 / u64::MAX as f64;
    -uniform.ln() / remote.weight
}

fn draw(conversation: u64, place: &Place) -> u64 {
    let Place { base_url, upstream_name, api_key_env, headers } = place;
    let mut hash = StableHash::default();
    hash.add(&conversation.to_string());
    hash.add(base_url.as_str());
    hash.add(upstream_name);
    hash.add(api_key_env.as_deref().unwrap_or_default());
    for (name, value) in headers {
        hash.add(name);
        hash.add(value);
    }
    hash.finish()
}

/// Replicas of different builds serve side by side during an upgrade, and the standard library's hash may differ between them.
#[derive(Default)]
struct StableHash(Sha256);

impl StableHash {
    /// The length keeps "ab", "c" apart from "a", "bc".
    fn add(&mut self, text: &str) {
        self.0.update((text.len() as u64).to_be_bytes());
        self.0.update(text);
    }

    fn finish(self) -> u64 {
        let digest = self.0.finalize();
        u64::from_be_bytes(std::array::from_fn(|at| digest[at]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values were computed with Python's `hashlib`.
    #[test]
    fn every_build_draws_the_same_for_a_session_and_an_endpoint() {
        let mut prompt = Prompt::from_query("Hello");
        prompt.parameters.session = Some("chat-1".into());
        let place = Place {
            base_url: "http://localhost/v1".parse().unwrap(),
            upstream_name: "small".into(),
            api_key_env: None,
            headers: [("x-region".into(), "north".into())].into(),
        };
        let conversation = conversation_key("default", &prompt);
        assert_eq!(conversation, 6_137_309_564_130_491_868);
        assert_eq!(draw(conversation, &place), 17_824_772_380_877_729_742);
    }
}
