//! What the reading of a reply needs to know of its question.

use super::{pattern, sentence::sentences};
use regex::Regex;
use std::{cell::OnceCell, collections::HashSet, sync::LazyLock};

/// A reply restates the question, which follows its context.
const TAIL_BYTES: usize = 1000;

pub(super) struct Question<'a> {
    text: &'a str,
    /// Most replies mark their answer, and so never need these.
    words: OnceCell<HashSet<String>>,
}

impl<'a> Question<'a> {
    pub fn new(text: &'a str) -> Self {
        let text = &text[text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES))..];
        Self { text, words: OnceCell::new() }
    }

    /// In any case, and with or without a final "s".
    pub fn has(&self, word: &str) -> bool {
        let words = self.words.get_or_init(|| self.text.split_whitespace().map(stem).collect());
        words.contains(&stem(word))
    }

    pub fn shows_code(&self) -> bool {
        static CODE: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?m)```|^\s*(?:def \w+\(|assert |>>> )|\b(?:print(?:f|ln)?|console\.log)\("));
        CODE.is_match(self.text)
    }

    /// As "Is 91 a prime number?" does, and "Can you factor 91?" does not.
    pub fn asks_yes_or_no(&self) -> bool {
        static OPENING: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r"(?i)^(?:is|are|was|were|does|do|did|can|could|will|would|has|have|should) (\S+)")
        });
        let opening = OPENING.captures(self.asking());
        opening.is_some_and(|opening| !["you", "anyone", "there", "I", "we"].contains(&&opening[1]))
            && !self.has_parts()
    }

    /// It offers a choice, or asks two things. Its own words may then be a part of the answer.
    pub fn has_parts(&self) -> bool {
        static PARTS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i) or |\band (?:by )?(?:how|wh)|\bwhich of\b"));
        PARTS.is_match(self.asking()) || self.text.matches('?').count() > 1
    }

    /// The sentence with the question mark, or else the last.
    fn asking(&self) -> &str {
        let until_mark = self.text.rfind('?').map_or(self.text, |mark| &self.text[..mark]);
        sentences(until_mark).last().unwrap_or_default()
    }
}

pub(super) fn stem(word: &str) -> String {
    let bare = word.trim_matches(|c: char| !c.is_alphanumeric() && c != '-').to_lowercase();
    bare.trim_end_matches('s').trim_end_matches(['\'', '’']).into()
}
