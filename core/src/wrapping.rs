//! Tells a user's words from the notes, reminders and descriptions that an agent's harness wraps them in.
//!
//! Such text is known by its form. In doubt it is kept, since notes only blur a question, and a lost question is worse.

use crate::{Message, Part, Prompt, Role};
use std::borrow::Cow;

/// Bounds the work on a long conversation.
const MOST_TURNS: usize = 32;
/// Beside the user's words, a block with a plain name and fewer lines may well be the question itself.
const FEWEST_LINES_OF_NOTES: usize = 5;
/// A turn and the instructions may end alike by chance, but not for this long.
const SHORTEST_REMINDER_BYTES: usize = 200;

/// What the user wrote in one turn.
pub struct Words<'a> {
    /// The turn's position among the messages.
    pub position: usize,
    pub text: Cow<'a, str>,
    /// Some of the turn is left out.
    pub was_wrapped: bool,
}

/// An element that stands on lines of its own.
struct Block<'a> {
    name: &'a str,
    content: &'a str,
}

impl Prompt {
    /// From the latest back. A turn that is all the harness's is skipped.
    pub fn users_words(&self) -> impl Iterator<Item = Words<'_>> {
        let turns = self.messages.iter().enumerate().rev().filter(|(_, turn)| turn.role == Role::User);
        let turns = turns.take(MOST_TURNS);
        let mut own = turns.clone().filter_map(|(position, _)| self.words_at(position)).peekable();
        let last = turns.map(|(position, _)| position).next().filter(|_| own.peek().is_none());
        own.chain(last.map(|position| words_in_block(position, &self.messages[position])))
    }

    fn words_at(&self, position: usize) -> Option<Words<'_>> {
        let turn = &self.messages[position];
        let mut words = Words { position, text: turn.text(), was_wrapped: false };
        if words.text.contains("</") {
            let kept = without_notes(turn);
            words.was_wrapped = kept.is_some();
            words.text = kept.map_or(words.text, Cow::Owned);
        }
        if let Some(length) = self.instructions().last().and_then(|last| length_before_reminder(&words.text, last)) {
            words.text.to_mut().truncate(length);
            words.was_wrapped = true;
        }
        let is_all_wrapping = words.was_wrapped && words.text.trim().is_empty() && turn.attachments() == 0;
        (!is_all_wrapping).then_some(words)
    }
}

fn pieces(turn: &Message) -> Vec<Cow<'_, str>> {
    turn.parts.iter().filter_map(|part| if let Part::Text(text) = part { Some(text.to_str()) } else { None }).collect()
}

/// `None` if the turn has no notes.
fn without_notes(turn: &Message) -> Option<String> {
    let pieces = pieces(turn);
    let bare_pieces: Vec<&str> = pieces.iter().map(|piece| peel(piece, |_| true)).collect();
    let bare = bare_pieces.join("\n").trim().to_lowercase();
    let mut kept = Vec::new();
    let mut has_notes = false;
    for (piece, bare_piece) in pieces.iter().zip(bare_pieces) {
        let rest = peel(piece, |block| block.is_notes(bare_piece.is_empty(), &bare));
        has_notes |= rest != piece.trim();
        kept.push(rest);
    }
    has_notes.then(|| kept.join("\n"))
}

/// Some harnesses put the user's words in a block too. What a person types has fewer lines than what they add.
fn words_in_block(position: usize, turn: &Message) -> Words<'_> {
    let pieces = pieces(turn);
    let mut contents = Vec::new();
    for piece in &pieces {
        peel(piece, |block| {
            contents.push(block.content);
            true
        });
    }
    contents.retain(|content| !content.is_empty());
    if contents.len() < 2 {
        return Words { position, text: turn.text(), was_wrapped: false };
    }
    let fewest_lines = contents.iter().map(|content| content.lines().count()).min();
    contents.retain(|content| Some(content.lines().count()) == fewest_lines);
    Words { position, text: contents.join("\n").into(), was_wrapped: true }
}

/// What is left once the blocks that `goes` holds for are taken off both ends.
fn peel<'a>(text: &'a str, mut goes: impl FnMut(&Block<'a>) -> bool) -> &'a str {
    let mut rest = text.trim();
    while let Some((_, after)) = Block::starting(rest).filter(|(block, _)| goes(block)) {
        rest = after;
    }
    while let Some((before, _)) = Block::ending(rest).filter(|(_, block)| goes(block)) {
        rest = before;
    }
    rest
}

impl<'a> Block<'a> {
    /// With what follows it. A heading just before it is part of it.
    fn starting(text: &'a str) -> Option<(Self, &'a str)> {
        let element = if text.starts_with("# ") { text.split_once('\n')?.1.trim_start() } else { text };
        let (tag, rest) = element.strip_prefix('<')?.split_once('>')?;
        let name = tag.split_whitespace().next().filter(|name| name.starts_with(char::is_alphabetic))?;
        // A name of several words is closed by all of them, and attributes are not repeated.
        let closing = format!("</{}>", if tag.contains('=') { name } else { tag });
        let (content, after) = rest.split_once(&closing)?;
        let ends_line = after.trim_start_matches([' ', '\r']).chars().next().is_none_or(|next| "\n<".contains(next));
        ends_line.then(|| (Self { name, content: content.trim() }, after.trim_start()))
    }

    /// With what comes before it.
    fn ending(text: &'a str) -> Option<(&'a str, Self)> {
        let (_, name) = text.strip_suffix('>')?.rsplit_once("</")?;
        let start = text.rfind(&format!("\n<{name}"))?;
        let (block, after) = Self::starting(&text[start + 1..])?;
        after.is_empty().then(|| (text[..start].trim_end(), block))
    }

    /// `is_apart` means that its part of the turn has nothing but blocks. `bare` is the turn's other text, in lower case.
    fn is_notes(&self, is_apart: bool, bare: &str) -> bool {
        // As in `project-notes`, `editorContext` or `RULES`. HTML's names are single words in lower case.
        let has_coined_name = self.name.contains(|c: char| "-_".contains(c) || c.is_uppercase());
        if is_apart && has_coined_name {
            return true;
        }
        let holds_markup = self.content.starts_with('<');
        let is_long = self.content.lines().count() >= FEWEST_LINES_OF_NOTES;
        let has_form_of_notes = has_coined_name || (!holds_markup && (is_apart || is_long));
        has_form_of_notes && !self.is_subject_of(bare)
    }

    /// The user's words lead into it, or speak of it, or it is what asks.
    fn is_subject_of(&self, bare: &str) -> bool {
        let noun = self.name.rsplit(['-', '_']).next().unwrap_or(self.name).to_lowercase();
        let is_mentioned = bare.split(|c: char| !c.is_alphanumeric()).any(|word| word == noun);
        is_mentioned || bare.ends_with([':', '：']) || self.content.ends_with(['?', '？', '؟'])
    }
}

/// A harness may repeat the last lines of its instructions after the user's words, with no tags.
fn length_before_reminder(text: &str, instructions: &Message) -> Option<usize> {
    let text = text.trim_end();
    if text.len() <= SHORTEST_REMINDER_BYTES {
        return None;
    }
    let instructions = instructions.text();
    let backwards = text.bytes().rev().zip(instructions.trim_end().bytes().rev());
    let shared_bytes = backwards.take_while(|(own, other)| own == other).count();
    let start = text.ceil_char_boundary(text.len() - shared_bytes);
    (shared_bytes >= SHORTEST_REMINDER_BYTES && start > 0).then_some(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TASK: &str = "Add 17 and 25.";
    const NOTES: &str = "Keep changes small.\nRun the tests.\nUse tabs.\nAsk first.\nBe kind.";

    /// Each turn is a list of parts.
    fn words(turns: &[&[&str]]) -> Vec<String> {
        let turn = |parts: &&[&str]| {
            Message::with_parts(Role::User, parts.iter().map(|text| Part::Text((*text).into())).collect())
        };
        let prompt = Prompt { messages: turns.iter().map(turn).collect(), ..Prompt::default() };
        prompt.users_words().map(|words| words.text.trim().to_owned()).collect()
    }

    #[test]
    fn notes_are_left_out_whatever_their_tag_and_wherever_they_stand() {
        let blocks = [
            "<a-reminder>Be brief.</a-reminder>".to_owned(),
            "<machine_state>\n  <shell>bash</shell>\n</machine_state>".to_owned(),
            format!("# Rules for /work\n\n<RULES>\n{NOTES}\n</RULES>\n<openFiles count=\"0\">\n</openFiles>"),
            format!("<house rules>\r\n{NOTES}\r\n</house rules>\r\n"),
            format!("<memo>\n{NOTES}\n</memo>"),
        ];
        for block in &blocks {
            assert_eq!(words(&[&[block, TASK, block]]), [TASK], "{block}");
            assert_eq!(words(&[&[block], &[TASK], &[block]]), [TASK], "{block}");
            assert_eq!(words(&[&[&format!("{block}\n\n{TASK}")]]), [TASK], "{block}");
        }
        assert_eq!(words(&[&[&format!("{TASK}\n{}\n{}", blocks[0], blocks[1])]]), [TASK]);
    }

    #[test]
    fn markup_that_is_asked_about_is_read() {
        let questions = [
            "Why is this not centred?\n<div>\n<p>a</p>\n<p>b</p>\n<p>c</p>\n<p>d</p>\n<p>e</p>\n</div>",
            "Convert this to JSON:\n<order_list>\n<item>pen</item>\n</order_list>",
            "<my-button>Save</my-button> does not render.",
            "What does it do?\n```xml\n<build_step>make</build_step>\n```",
            "Solve the problem.\n<math_problem>\nAdd 17 and 25.\n</math_problem>",
            "<user_input>\nWhat is 17 and 25?\n</user_input>\nThink first.",
            "<task>Add 17 and 25.</task>\nThink first.",
            "<only_this>Add 17 and 25.</only_this>",
            "<never_closed>\nAdd 17 and 25.</other>",
        ];
        for question in questions {
            assert_eq!(words(&[&[question]]), [question]);
        }
        assert_eq!(words(&[&["Is it valid?", "<ul><li>a</li></ul>"]]), ["Is it valid?\n<ul><li>a</li></ul>"]);
    }

    #[test]
    fn words_that_are_in_a_block_themselves_are_found() {
        let details = format!("<machine_state>\n{NOTES}\n</machine_state>");
        assert_eq!(words(&[&[&format!("<job>\n{TASK}\n</job>"), &details]]), [TASK]);
    }

    #[test]
    fn a_reminder_of_the_instructions_is_left_out_and_counts_as_context() {
        let reminder = NOTES.repeat(4);
        let system = Message::new(Role::System, format!("You edit files\n\n{reminder}\n"));
        let turn = Message::new(Role::User, format!("{TASK}\n\n{reminder}"));
        let prompt = Prompt { messages: vec![system, turn], ..Prompt::default() };
        assert_eq!(prompt.users_words().next().unwrap().text, TASK);
        assert_eq!(prompt.needs().question_tokens, Prompt::from_query(TASK).needs().question_tokens);
    }
}
