//! Which way a number goes. A fall of 20% is not a rise of 20%, and 5 km north is not 5 km east.

use super::{pattern, sentence::sentences};
use regex::Regex;
use std::sync::LazyLock;

/// The words of each direction.
const DIRECTIONS: [&str; 10] = [
    "increas[a-z]*|ris(?:e|es|en|ing)|rose|gr(?:ew|ows?|own|owth)|gain(?:s|ed)?|profit|surplus|markup|up|\
     higher|more|greater|larger|longer|faster|older|later|above",
    "decreas[a-z]*|declin[a-z]*|reduc[a-z]*|f[ae]ll(?:s|en)?|drop(?:s|ped)?|shr[aiu]nks?|los(?:s|t|es?)|deficit|discount|down|\
     lower|less|fewer|smaller|shorter|slower|younger|earlier|below",
    "north",
    "south",
    "east",
    "west",
    "clockwise",
    "(?:counter|anti)-?clockwise",
    "(?-i:BCE?)",
    "(?-i:AD|CE)",
];
/// A reply often says which way in one sentence, and then gives the bare number as its answer.
const SENTENCES_READ: usize = 2;

/// A position in `DIRECTIONS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Direction(usize);

impl Direction {
    /// By the last sentences of `text` that have the number.
    pub fn of_number(number: &str, text: &str) -> Option<Self> {
        let digits = number.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?;
        let has_number = |sentence: &&str| sentence.split(|c: char| !c.is_ascii_digit()).any(|run| run == digits);
        let with_number: Vec<&str> = sentences(text).filter(has_number).collect();
        with_number.into_iter().rev().take(SENTENCES_READ).find_map(Self::of)
    }

    /// `None` unless it speaks of one alone.
    fn of(sentence: &str) -> Option<Self> {
        static ANY: LazyLock<Regex> =
            LazyLock::new(|| pattern(&format!(r"(?i)(?-u:\b)(?:({}))(?-u:\b)", DIRECTIONS.join(")|("))));
        let mut found =
            ANY.captures_iter(sentence).filter_map(|words| words.iter().skip(1).position(|word| word.is_some()));
        let first = found.next()?;
        found.all(|other| other == first).then_some(Self(first))
    }
}
