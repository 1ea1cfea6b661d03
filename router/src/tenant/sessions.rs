//! Which pairs have lately read which conversations of one tenant, and so have them in their caches.
//!
//! It holds hashes and no text. It only sharpens prices, so each replica keeps its own.

use atlas_router_core::{Message, Pair, Part, Prompt};
use atlas_router_policy::Seen;
use foldhash::{HashMap, quality::RandomState};
use parking_lot::Mutex;
use std::{
    hash::{BuildHasher, Hash, Hasher},
    sync::LazyLock,
    time::{Duration, Instant},
};

/// What OpenAI and Anthropic promise of their caches.
const CACHE_LIFETIME: Duration = Duration::from_secs(300);
/// In each of two generations. That is some megabytes, and 30 requests a second for a cache's lifetime.
const GENERATION_PREFIXES: usize = 10_000;

/// Names each prefix of a conversation within its session. Without a session's name, the opening stands for one.
pub struct Prefixes {
    /// One for each message: of it, and of all before it.
    hashes: Vec<u64>,
    /// Sets a prefix of this session apart from the same one in another.
    session: u64,
    question: usize,
    /// The last message of a named session's system prompt, and the tokens so far. Its other questions share that much.
    instructions: Option<(usize, u64)>,
}

impl Prefixes {
    pub fn of(prompt: &Prompt, session: Option<&str>) -> Self {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        let mut hasher = KEY.build_hasher();
        for tool in &prompt.parameters.tools {
            tool.json().as_str().hash(&mut hasher);
        }
        let mut hashes = Vec::with_capacity(prompt.messages.len());
        for message in &prompt.messages {
            add_message(message, &mut hasher);
            hashes.push(hasher.finish());
        }
        let instructions = session.and_then(|_| {
            let instructions = prompt.instructions();
            Some((instructions.len().checked_sub(1)?, instructions.iter().map(Message::estimated_tokens).sum()))
        });
        Self { hashes, session: KEY.hash_one(session), question: prompt.question_position(), instructions }
    }

    /// Of the first `count` messages, in whichever session.
    fn of_first(&self, count: usize) -> Option<u64> {
        self.hashes.get(count.checked_sub(1)?).copied()
    }
}

fn add_message(message: &Message, hasher: &mut impl Hasher) {
    message.role.label().hash(hasher);
    for part in &message.parts {
        match part {
            Part::Text(text) | Part::Image(text) => text.as_written().hash(hasher),
            Part::Unknown(unknown) => unknown.json.as_str().hash(hasher),
        }
    }
    for call in &message.tool_calls {
        call.arguments.as_written().hash(hasher);
    }
}

struct Reading {
    pair: Pair,
    tokens: u64,
    time: Instant,
}

/// The readings of each prefix, latest first.
type Generation = HashMap<u64, Vec<Reading>>;

/// When the newer generation is full, it takes the place of the older.
#[derive(Default)]
pub struct Sessions {
    newer_and_older: Mutex<[Generation; 2]>,
}

impl Sessions {
    /// For each pair, the most that it has read of what precedes the last message. Those that read furthest come first.
    pub fn seen(&self, prefixes: &Prefixes, now: Instant) -> Vec<Seen> {
        let mut seen: Vec<Seen> = Vec::new();
        let generations = self.newer_and_older.lock();
        for (at, hash) in prefixes.hashes.iter().enumerate().rev().skip(1) {
            let key = hash ^ prefixes.session;
            for Reading { pair, tokens, time } in generations.iter().filter_map(|known| known.get(&key)).flatten() {
                if now < *time + CACHE_LIFETIME && seen.iter().all(|longer| longer.pair != *pair) {
                    seen.push(Seen { pair: pair.clone(), tokens: *tokens, includes_question: at >= prefixes.question });
                }
            }
        }
        seen
    }

    /// `pair` has read the whole conversation, and has cached so many `tokens` of it.
    pub fn record(&self, prefixes: &Prefixes, tokens: u64, pair: &Pair, now: Instant) {
        let whole = prefixes.hashes.len().checked_sub(1).map(|last| (last, tokens));
        let read = whole.into_iter().chain(prefixes.instructions.map(|(at, own)| (at, own.min(tokens))));
        self.add(read.map(|(at, tokens)| (prefixes.hashes[at] ^ prefixes.session, tokens)), pair, now);
    }

    /// As a provider's cache does, this knows no sessions. Each reading is a count of messages, and their tokens.
    pub fn record_for_any_session(&self, prefixes: &Prefixes, readings: [(usize, u64); 2], pair: &Pair, now: Instant) {
        let keyed = readings.into_iter().filter_map(|(count, tokens)| Some((prefixes.of_first(count)?, tokens)));
        self.add(keyed, pair, now);
    }

    /// The tokens of the first `count` messages, if `record_for_any_session` has lately been told that `pair` read them.
    pub fn tokens_read(&self, prefixes: &Prefixes, count: usize, pair: &Pair, now: Instant) -> Option<u64> {
        let key = prefixes.of_first(count)?;
        let generations = self.newer_and_older.lock();
        let mut readings = generations.iter().filter_map(|known| known.get(&key)).flatten();
        readings
            .find(|reading| reading.pair == *pair && now < reading.time + CACHE_LIFETIME)
            .map(|reading| reading.tokens)
    }

    fn add(&self, read: impl Iterator<Item = (u64, u64)>, pair: &Pair, now: Instant) {
        let [newer, older] = &mut *self.newer_and_older.lock();
        if newer.len() >= GENERATION_PREFIXES {
            *older = std::mem::take(newer);
        }
        for (key, tokens) in read {
            let readings = newer.entry(key).or_default();
            readings.retain(|earlier| earlier.pair != *pair);
            readings.insert(0, Reading { pair: pair.clone(), tokens, time: now });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_core::Role;

    fn prefixes(turns: &[&str], session: Option<&str>) -> Prefixes {
        let mut messages = vec![Message::new(Role::System, "Be very brief.")];
        messages.extend(turns.iter().map(|text| Message::new(Role::User, *text)));
        Prefixes::of(&Prompt { messages, ..Prompt::default() }, session)
    }

    #[test]
    fn a_pair_has_seen_only_a_true_prefix_of_its_own_session_and_only_for_a_while() {
        let sessions = Sessions::default();
        let start = Instant::now();
        for session in [None, Some("a")] {
            sessions.record(&prefixes(&["one"], session), 50, &Pair::new("large", None), start);
        }
        let seen = |turns, session, now| sessions.seen(&prefixes(turns, session), now).first().map(|seen| seen.tokens);
        assert_eq!(seen(&["one", "two"], None, start), Some(50));
        assert_eq!(seen(&["one", "two"], None, start + CACHE_LIFETIME), None);
        assert_eq!(seen(&["one", "two"], Some("b"), start), None);
        assert_eq!(seen(&["other", "two"], None, start), None);
        assert_eq!(seen(&["other"], Some("a"), start), Some(4));
    }

    #[test]
    fn old_prefixes_make_way() {
        let sessions = Sessions::default();
        let now = Instant::now();
        for count in 0..=2 * GENERATION_PREFIXES {
            sessions.record(&prefixes(&[&count.to_string()], None), 50, &Pair::new("large", None), now);
        }
        let is_known = |count: usize| !sessions.seen(&prefixes(&[&count.to_string(), "more"], None), now).is_empty();
        assert_eq!([is_known(0), is_known(GENERATION_PREFIXES)], [false, true]);
    }
}
