//! The text of a conversation by which it is routed.

use atlas_router_core::{Message, Role, estimate_tokens};
use std::borrow::Cow;

/// With the tail, about as much as an encoder reads.
const HEAD_BYTES: usize = 500;
/// More than the head, since a question tends to follow its context.
const TAIL_BYTES: usize = 700;
/// A turn this short is taken for a follow-up.
const SHORT_TOKENS: u64 = 12;

/// The last user turn, with those before it while it is too short to stand alone. Of a long text, its start and its end.
///
/// System prompts are left out: they are shared by requests that have nothing else in common.
pub fn view(messages: &[Message]) -> Cow<'_, str> {
    let user_turns = messages.iter().rev().filter(|message| message.role == Role::User);
    let mut turns = user_turns.map(|message| ends(message.text()));
    let mut text = turns.next().or_else(|| messages.last().map(|message| ends(message.text()))).unwrap_or_default();
    // Only the earliest turn so far is counted, so that a run of short follow-ups reaches back to its question.
    let mut earliest_tokens = estimate_tokens(&text);
    while earliest_tokens <= SHORT_TOKENS && text.len() < TAIL_BYTES {
        let Some(earlier) = turns.next() else { break };
        earliest_tokens = estimate_tokens(&earlier);
        text = Cow::Owned(format!("{earlier}\n{text}"));
    }
    ends(text)
}

fn ends(text: Cow<'_, str>) -> Cow<'_, str> {
    let content = text.trim();
    if content.len() > HEAD_BYTES + TAIL_BYTES + 1 {
        let head = content.floor_char_boundary(HEAD_BYTES);
        let tail = content.ceil_char_boundary(content.len() - TAIL_BYTES);
        return Cow::Owned(format!("{}\n{}", &content[..head], &content[tail..]));
    }
    if content.len() == text.len() { text } else { Cow::Owned(content.to_owned()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_core::Json;
    use atlas_router_dialect::{Allowance, chat::read_messages};
    use serde_json::json;

    fn view_of(messages: serde_json::Value) -> String {
        view(&read_messages(&Json::of(&messages), &mut Allowance::unlimited()).unwrap()).into_owned()
    }

    #[test]
    fn a_follow_up_is_read_with_its_question_and_without_the_system_prompt() {
        let question = "What does a return ticket from Lyon to Turin cost in dollars?";
        let turn = |role, text| json!({"role": role, "content": text});
        let turns = [
            ("system", "Be brief."),
            ("user", "Hi"),
            ("user", question),
            ("assistant", "90"),
            ("user", "and in euros?"),
        ];
        assert_eq!(
            view_of(turns.iter().map(|(role, text)| turn(*role, *text)).collect()),
            format!("{question}\nand in euros?")
        );
    }

    #[test]
    fn parts_read_as_one_string_does() {
        let parts = ["What is ", "2 + 2?"].map(|text| json!({"type": "text", "text": text}));
        assert_eq!(view_of(json!([{"role": "user", "content": parts}])), "What is 2 + 2?");
    }

    #[test]
    fn a_long_prompt_keeps_its_start_and_its_end() {
        let text = view_of(json!([{"role": "user", "content": format!("Start {} end", "日本".repeat(500_000))}]));
        assert!(text.starts_with("Start") && text.ends_with("end") && text.len() <= 1201);
    }
}
