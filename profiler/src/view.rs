//! What of a request it is routed by.

use crate::kinds::Wording;
use atlas_router_core::Prompt;

/// With the tail, about as much as an encoder reads.
const HEAD_BYTES: usize = 500;
/// More than the head, since a question tends to follow its context.
const TAIL_BYTES: usize = 700;
/// Bounds the work on a conversation that is all follow-ups.
const MOST_EARLIER_TURNS: usize = 6;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    /// The user's words in the last turn that has any. Of a long text, its start and its end.
    pub text: String,
    /// The same of the turns before that one, from the latest back.
    pub earlier: Vec<String>,
    pub has_image: bool,
    pub(crate) instructions: Wording,
}

impl View {
    pub fn of(prompt: &Prompt) -> Self {
        Self { instructions: Wording::of(prompt), ..Self::without_instructions(prompt) }
    }

    /// Quicker, and as good for a profile that has no kinds of instructions.
    pub fn without_instructions(prompt: &Prompt) -> Self {
        let mut turns = prompt.users_words().map(|words| ends(&words.text));
        let text = turns.next().or_else(|| prompt.messages.last().map(|last| ends(&last.text())));
        Self {
            text: text.unwrap_or_default(),
            earlier: turns.take(MOST_EARLIER_TURNS).collect(),
            has_image: prompt.has_image(),
            instructions: Wording::default(),
        }
    }
}

pub(crate) fn ends(text: &str) -> String {
    let text = text.trim();
    if text.len() <= HEAD_BYTES + TAIL_BYTES + 1 {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(HEAD_BYTES);
    let tail = text.ceil_char_boundary(text.len() - TAIL_BYTES);
    format!("{}\n{}", &text[..head], &text[tail..])
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_core::Json;
    use atlas_router_dialect::{Allowance, chat::read_messages};
    use serde_json::json;

    fn view_of(messages: serde_json::Value) -> View {
        let messages = read_messages(&Json::of(&messages), &mut Allowance::unlimited()).unwrap();
        View::of(&Prompt { messages, ..Prompt::default() })
    }

    #[test]
    fn only_the_users_turns_are_read_as_text() {
        let turns = [("system", "Be brief."), ("user", "Hi"), ("user", "Sum?"), ("assistant", "90"), ("user", "Why?")];
        let view = view_of(turns.iter().map(|(role, text)| json!({"role": role, "content": text})).collect());
        assert_eq!((&*view.text, view.earlier), ("Why?", vec!["Sum?".to_owned(), "Hi".to_owned()]));
    }

    #[test]
    fn parts_read_as_one_string_does() {
        let parts = ["What is ", "2 + 2?"].map(|text| json!({"type": "text", "text": text}));
        assert_eq!(view_of(json!([{"role": "user", "content": parts}])).text, "What is 2 + 2?");
    }

    #[test]
    fn a_long_prompt_keeps_its_start_and_its_end() {
        let text = view_of(json!([{"role": "user", "content": format!("Start {} end", "日本".repeat(500_000))}])).text;
        assert!(text.starts_with("Start") && text.ends_with("end") && text.len() <= 1201);
    }
}
