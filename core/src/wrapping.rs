//! Tells a user's words from the notes, reminders and descriptions that an agent's harness wraps them in.
//!
//! Such text is known by its form. In doubt it is kept, since notes only blur a question, and a lost question is worse.

use crate::{
    Message, Part, Prompt, Role,
    blocks::{Block, Stretch, stretches},
};
use std::borrow::Cow;

/// Bounds the work on a long conversation.
const MOST_TURNS: usize = 32;
/// Few questions have this many lines, and most notes do.
const LINES_OF_NOTES: usize = 5;
/// Bare text that is shorter may only introduce a block, as "Answer the following." does.
const SHORTEST_QUESTION_BYTES: usize = 40;
/// Code has a bracket, a semicolon or an equals sign within this many bytes on average, and prose has not.
const BYTES_FOR_A_SIGN_OF_CODE: usize = 30;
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

impl Prompt {
    /// From the latest back. A turn that is all the harness's is skipped.
    pub fn users_words(&self) -> impl Iterator<Item = Words<'_>> {
        let positions = (0..self.messages.len()).rev().filter(|position| self.messages[*position].role == Role::User);
        positions
            .take(MOST_TURNS)
            .filter_map(|position| self.own_words(position).or_else(|| self.words_in_block(position)))
    }

    fn own_words(&self, position: usize) -> Option<Words<'_>> {
        let turn = &self.messages[position];
        let mut words = Words { position, text: turn.text(), was_wrapped: false };
        if words.text.contains(['<', '[', '-', '='])
            && let Some(kept) = without_notes(&pieces(turn))
        {
            words = Words { position, text: kept.into(), was_wrapped: true };
        }
        if let Some(length) = self.instructions().last().and_then(|last| length_before_reminder(&words.text, last)) {
            words.text.to_mut().truncate(length);
            words.was_wrapped = true;
        }
        let is_all_wrapping = words.was_wrapped && words.text.trim().is_empty() && turn.attachments() == 0;
        (!is_all_wrapping).then_some(words)
    }

    /// Some harnesses put the user's words in a block too. That is so if the last of a run of the user's turns has only
    /// blocks, as the others do, and the run answers no tool call.
    fn words_in_block(&self, last: usize) -> Option<Words<'_>> {
        let is_users = |turn: &&Message| turn.role == Role::User;
        let earlier = self.messages[..last].iter().rev().take(MOST_TURNS).take_while(is_users).count();
        let first = last - earlier;
        let follows_result = self.messages[..first].last().is_some_and(|turn| turn.role == Role::Tool);
        let is_last = self.messages.get(last + 1).filter(is_users).is_none();
        if follows_result || !is_last || (first..last).any(|position| self.own_words(position).is_some()) {
            return None;
        }
        let pieces: Vec<_> = self.messages[first..=last].iter().flat_map(pieces).collect();
        let mut blocks = Vec::new();
        for stretch in pieces.iter().flat_map(|piece| stretches(piece)) {
            blocks.extend(if let Stretch::Block(block) = stretch { Some(block) } else { None });
        }
        blocks.retain(|block| !block.content.is_empty());
        // What a person types is plainer and shorter than what a harness adds.
        let form = |block: &Block| (block.holds_markup(), block.content.lines().count().max(LINES_OF_NOTES - 1));
        let plainest = blocks.iter().map(form).min()?;
        let contents: Vec<_> = blocks.iter().filter(|block| form(block) == plainest).map(|it| it.content).collect();
        Some(Words { position: last, text: contents.join("\n").into(), was_wrapped: true })
    }
}

fn pieces(turn: &Message) -> Vec<Cow<'_, str>> {
    turn.parts.iter().filter_map(|part| if let Part::Text(text) = part { Some(text.to_str()) } else { None }).collect()
}

/// `None` if the turn has no notes.
fn without_notes(pieces: &[Cow<'_, str>]) -> Option<String> {
    let by_piece: Vec<Vec<Stretch>> = pieces.iter().map(|piece| stretches(piece)).collect();
    let bare: Vec<&str> = by_piece.iter().flatten().filter_map(Stretch::bare).collect();
    let bare = Bare::of(&bare);
    let mut kept = Vec::new();
    let mut has_notes = false;
    for piece in &by_piece {
        let is_apart = piece.iter().all(|stretch| stretch.bare().is_none());
        for stretch in piece {
            match stretch {
                Stretch::Block(block) if block.is_notes(is_apart, &bare) => has_notes = true,
                Stretch::Bare(text) | Stretch::Block(Block { whole: text, .. }) => kept.push(*text),
            }
        }
    }
    has_notes.then(|| kept.join("\n"))
}

/// What a turn says outside its blocks.
struct Bare {
    /// In lower case, if it is too short to be a question by itself.
    lead_in: Option<String>,
    has_colon: bool,
}

impl Bare {
    fn of(stretches: &[&str]) -> Self {
        let bytes: usize = stretches.iter().map(|text| text.len()).sum();
        Self {
            lead_in: (1..SHORTEST_QUESTION_BYTES).contains(&bytes).then(|| stretches.join(" ").to_lowercase()),
            has_colon: stretches.iter().any(|text| text.ends_with([':', '：'])),
        }
    }
}

impl<'a> Stretch<'a> {
    fn bare(&self) -> Option<&'a str> {
        if let Self::Bare(text) = self { Some(text) } else { None }
    }
}

impl Block<'_> {
    /// `is_apart` means that its part of the turn has nothing but blocks.
    fn is_notes(&self, is_apart: bool, bare: &Bare) -> bool {
        // As in `project-notes`, `editorContext` or `RULES`. HTML's names are single words.
        let is_coined =
            self.name.is_empty() || self.name.contains(['-', '_']) || self.name.chars().skip(1).any(char::is_uppercase);
        if is_apart {
            return is_coined || bare.lead_in.is_none();
        }
        let is_long = self.content.lines().nth(LINES_OF_NOTES - 1).is_some();
        if self.holds_markup() {
            return is_coined && !bare.has_colon && !self.is_named_in(bare);
        }
        if is_long {
            return !self.is_named_in(bare) && (is_coined || !self.holds_code());
        }
        let may_be_the_question = bare.lead_in.is_some() || bare.has_colon || self.content.ends_with(['?', '？', '؟']);
        is_coined && !may_be_the_question
    }

    fn holds_markup(&self) -> bool {
        self.content.starts_with('<') || self.whole.ends_with("/>")
    }

    fn holds_code(&self) -> bool {
        let signs = self.content.bytes().filter(|byte| b"(){};=".contains(byte)).count();
        signs * BYTES_FOR_A_SIGN_OF_CODE >= self.content.len()
    }

    /// As `<math_problem>` is in "Solve the problem."
    fn is_named_in(&self, bare: &Bare) -> bool {
        let noun = self.name.rsplit(['-', '_']).next().filter(|noun| !noun.is_empty());
        bare.lead_in.as_ref().zip(noun).is_some_and(|(text, noun)| text.contains(&noun.to_lowercase()))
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

    const TASK: &str = "Add 17 and 25, and follow the instructions.";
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
            format!("## Notes\n<memo>\nIt ends at </memo> below.\n{NOTES}?\n</memo>"),
            format!("<time-now zone=\"UTC\"/>\n<user_instructions>\n{NOTES}\n</user_instructions>"),
            format!("[A NOTE]\n{NOTES}\n[/A NOTE]\n<!-- {NOTES} -->"),
            format!("--- From a file ---\n{NOTES}\n--- End of the file ---"),
        ];
        for block in &blocks {
            assert_eq!(words(&[&[block, TASK, block]]), [TASK], "{block}");
            assert_eq!(words(&[&[block], &[TASK], &[block]]), [TASK], "{block}");
            assert_eq!(words(&[&[&format!("{block}\n\n{TASK}")]]), [TASK], "{block}");
            assert_eq!(words(&[&[&format!("{TASK}\n{block}")]]), [TASK], "{block}");
        }
        assert_eq!(words(&[&["<env><file>a</file></env>", TASK]]), [TASK]);
        assert_eq!(words(&[&[&format!("Context.\n{}\n{TASK}", blocks[4])]]), [format!("Context.\n{TASK}")]);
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
            "Answer the following.\n<input_text>\nAdd 17 and 25.\n</input_text>",
            "<Card>\n<Title>a</Title>\n</Card>\nWhy is the title of this component not shown at all?",
            "Say what this function gives for the argument 1.\n[PYTHON]\ndef f(a):\n\n\n\n    return a\n[/PYTHON]",
            "Why does nothing happen when the page is loaded?\n<script>\na();\nb();\nc();\nd();\ne();\n</script>",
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
        let tagged = format!("<user_query>{TASK}</user_query>");
        let turns = [(Role::User, "Hi"), (Role::Assistant, "Hello"), (Role::User, &tagged), (Role::Assistant, "42")];
        let mut prompt =
            Prompt { messages: turns.map(|(role, text)| Message::new(role, text)).into(), ..Prompt::default() };
        prompt.messages.extend([Message::tool_result("c".into(), "Done"), Message::new(Role::User, details)]);
        assert_eq!(Vec::from_iter(prompt.users_words().map(|words| words.text)), [TASK, "Hi"]);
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
