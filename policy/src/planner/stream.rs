//! The answer in a turn that is still being written.

use super::protocol::{CLOSE_ANSWER, CLOSE_THOUGHT, OPEN_ANSWER, OPEN_THOUGHT, TAG, may_become_tag, split_thought};

#[derive(Default)]
pub struct AnswerStream {
    stage: Stage,
    /// What has come, and has been neither passed on nor ruled out.
    held: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Before,
    AfterThought,
    /// The tag is open, and nothing but white space has followed.
    Opened,
    Within,
    /// The answer has ended, or the turn is no plain answer and must be read whole.
    Over,
}

impl AnswerStream {
    /// Takes the turn's next piece, and gives what is now sure to be the answer's.
    pub fn push(&mut self, piece: &str) -> String {
        if self.stage == Stage::Over {
            return String::new();
        }
        let is_first = self.stage == Stage::Before && self.held.is_empty();
        self.held += if is_first { piece.trim_start() } else { piece };
        let mut searched = self.searched_before(piece);
        // Within a thought, the answer's tag is only a word.
        if self.stage == Stage::Before && self.held.starts_with(OPEN_THOUGHT) {
            let Some(length) = self.held[searched..].find(CLOSE_THOUGHT) else { return String::new() };
            searched += length;
            self.stage = Stage::AfterThought;
        }
        if matches!(self.stage, Stage::Before | Stage::AfterThought) {
            self.look_for_opening(searched);
        }
        if self.stage == Stage::Opened {
            self.held = self.held.trim_start().to_owned();
        }
        if !matches!(self.stage, Stage::Opened | Stage::Within) || self.held.is_empty() {
            return String::new();
        }
        self.stage = Stage::Within;
        self.take_answer(self.searched_before(piece))
    }

    /// How much of what is held need not be searched again. Of the tags that are sought, none is longer than this one.
    fn searched_before(&self, piece: &str) -> usize {
        self.held.floor_char_boundary(self.held.len().saturating_sub(piece.len() + CLOSE_ANSWER.len()))
    }

    fn look_for_opening(&mut self, from: usize) {
        let Some(start) = self.held[from..].find(OPEN_ANSWER).map(|at| from + at) else { return };
        let follows_thought = split_thought(&self.held[..start]).is_ok_and(|(_, between)| between.is_empty());
        self.stage = if follows_thought { Stage::Opened } else { Stage::Over };
        self.held.drain(..start + OPEN_ANSWER.len());
    }

    /// Holds back what may be the start of a tag, and the white space before it.
    fn take_answer(&mut self, from: usize) -> String {
        let end = if let Some(length) = self.held[from..].find(CLOSE_ANSWER) {
            self.stage = Stage::Over;
            from + length
        } else if let Some(tag) = TAG.find(&self.held) {
            // Only a closing tag can show that this one is mentioned, and that the planner has not gone on to plan.
            tag.start()
        } else {
            self.held.rfind('<').filter(|at| may_become_tag(&self.held[*at..])).unwrap_or(self.held.len())
        };
        let sure = self.held[..end].trim_end().len();
        self.held.drain(..sure).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_is_the_same_however_the_turn_is_cut() {
        for (turn, answer) in [
            ("<think>é</think>\n<answer>\n 1 < 2 </a> é\n</answer> more", "1 < 2 </a> é"),
            (" <think>It goes in <answer> tags.</think><answer>1</answer>", "1"),
            ("<think>t</think><answer>4 <think>Or not.</think><route>a: q</route>", "4"),
            ("<think>t</think><answer>Use a <route> element.</answer>", "Use a <route> element."),
            ("<answer>Cut sho", "Cut sho"),
            ("<think>An <answer>0</answer> would be rash.</think><route>a: q</route>", ""),
            ("<think>t</think><route>a: <answer>0</answer></route>", ""),
        ] {
            let letters: Vec<char> = turn.chars().collect();
            for size in 1..=letters.len() {
                let mut stream = AnswerStream::default();
                let sent: String = letters.chunks(size).map(|piece| stream.push(&String::from_iter(piece))).collect();
                assert_eq!(sent, answer, "{turn} in pieces of {size}");
            }
        }
    }
}
