//! Cache markers for a provider that needs them, from callers whose own provider caches unasked.

use super::{Accepts, Turns};
use crate::{Rules, cache::has_cache_marker, fields::object};
use atlas_router_core::{Dialect, Json, LEAST_CACHED_TOKENS, Message, Prompt, Raw, Role};

/// A model may count twice the tokens that the router guesses.
const LEAST_MARKED_TOKENS: u64 = LEAST_CACHED_TOKENS / 2;

/// What of a prompt a model keeps in its cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CachedPart {
    Nothing,
    /// With the tools.
    Instructions,
    Whole,
}

impl Rules {
    pub fn cached_part(&self, prompt: &Prompt) -> CachedPart {
        if Accepts::of_dialect(self.dialect).needs_cache_markers && !has_cache_marker(prompt) {
            return to_add(prompt, self);
        }
        CachedPart::Whole
    }

    /// Whether the caller or the router asks the model to cache some of the prompt.
    pub fn asks_to_cache(&self, prompt: &Prompt) -> bool {
        has_cache_marker(prompt) || to_add(prompt, self) != CachedPart::Nothing
    }
}

/// Writing to the cache costs more than plain input, so only what is likely to be sent again is marked.
pub(super) fn to_add(prompt: &Prompt, rules: &Rules) -> CachedPart {
    let parameters = &prompt.parameters;
    let is_needed = Accepts::of_dialect(rules.dialect).needs_cache_markers
        && parameters.dialect != rules.dialect
        && !rules.settles("cache_control")
        && !has_cache_marker(prompt);
    if !is_needed {
        return CachedPart::Nothing;
    }
    let has_reply = prompt.messages.iter().any(|turn| turn.role == Role::Assistant);
    // A summary's `tool_choice` makes Anthropic read the turns anew, and they are not sent again.
    let is_read_once = rules.compacts_in_words(prompt) && !parameters.tools.is_empty();
    let may_go_on = !is_read_once && (has_reply || !parameters.tools.is_empty() || parameters.session.is_some());
    let part = if may_go_on { CachedPart::Whole } else { CachedPart::Instructions };
    let tokens = if may_go_on { prompt.estimated_tokens() } else { prompt.instruction_tokens() };
    if tokens < LEAST_MARKED_TOKENS { CachedPart::Nothing } else { part }
}

/// Anthropic takes four, and looks for an earlier write only a few blocks back from each.
pub(super) fn add(turns: &mut Turns, part: CachedPart) {
    if part == CachedPart::Nothing {
        return;
    }
    let mut ends = vec![Message::leading_instructions(turns)];
    if part == CachedPart::Whole {
        let previous_request = turns.iter().rposition(|turn| turn.role == Role::Assistant);
        // Some clients rewrite what follows their last finished exchange, such as the text of open files.
        let is_answer = |turn: &Message| turn.role == Role::Assistant && turn.tool_calls.is_empty();
        let finished_exchanges = turns.iter().rposition(is_answer).map(|at| at + 1);
        ends.extend(previous_request.into_iter().chain(finished_exchanges).chain([turns.len()]));
    }
    let marker = Raw { dialect: Dialect::Anthropic, json: object! {"type": Json::of("ephemeral")} };
    for last in ends.into_iter().filter_map(|end| end.checked_sub(1)) {
        let turn = turns.to_mut()[last].edit();
        turn.cache_markers = vec![(turn.parts.len(), marker.clone())];
    }
}
