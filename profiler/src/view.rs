//! The text of a conversation by which it is routed.

use crate::follow_up::Turn;
use atlas_router_core::{Message, Role};
use std::borrow::Cow;

/// With the tail, about as much as an encoder reads.
const HEAD_BYTES: usize = 500;
/// More than the head, since a question tends to follow its context.
const TAIL_BYTES: usize = 700;
/// Bounds the work on a conversation that is all follow-ups.
const MOST_TURNS: usize = 32;

/// The user's last turn or, if that is a follow-up, the turn that it leans on and then the follow-ups. Of a long text,
/// its start and its end.
///
/// System prompts are left out: they are shared by requests that have nothing else in common.
pub fn view(messages: &[Message]) -> Cow<'_, str> {
    let user_turns = messages.iter().rev().filter(|message| message.role == Role::User).take(MOST_TURNS);
    let mut turns = user_turns.map(|message| ends(message.text())).peekable();
    let last = turns.peek().cloned().or_else(|| messages.last().map(|message| ends(message.text())));
    // From the latest back to the subject.
    let mut thread = Vec::new();
    while let Some(text) = turns.next() {
        let is_only_turn = thread.is_empty() && turns.peek().is_none();
        let turn = if is_only_turn { Turn::NewSubject } else { Turn::of(&text) };
        if turn != Turn::Prompting {
            thread.push(text);
        }
        if turn == Turn::NewSubject {
            break;
        }
    }
    let Some(subject) = thread.pop() else { return last.unwrap_or_default() };
    if thread.is_empty() {
        return subject;
    }
    // An embedding is a mean, so follow-ups that were longer than their subject would drown it.
    let follow_ups = thread.join("\n");
    let kept = follow_ups.floor_char_boundary(subject.len() / 2);
    ends(Cow::Owned(format!("{subject}\n{}", &follow_ups[..kept])))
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
    fn a_new_subject_is_read_alone_and_a_request_for_more_adds_nothing() {
        let asked =
            |texts: &[&str]| view_of(texts.iter().map(|text| json!({"role": "user", "content": text})).collect());
        assert_eq!(asked(&["Capital of Peru?", "What is 6 times 7?"]), "What is 6 times 7?");
        assert_eq!(asked(&["Capital of Peru?", "What is 6 times 7?", "why?", "Go on"]), "What is 6 times 7?");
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
