//! Which way a change goes. A fall of 20% is not a rise of 20%, though both come to the same number.

use super::{pattern, sentence::sentences};
use regex::Regex;
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Up,
    Down,
}

impl Direction {
    /// By the last sentence of `text` that has the number, if that speaks of one direction alone.
    pub fn of_number(number: &str, text: &str) -> Option<Self> {
        let digits = number.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?;
        let has_number = |sentence: &&str| sentence.split(|c: char| !c.is_ascii_digit()).any(|run| run == digits);
        Self::of(sentences(text).filter(has_number).last()?)
    }

    fn of(sentence: &str) -> Option<Self> {
        static UP: LazyLock<Regex> = LazyLock::new(|| {
            pattern(concat!(
                r"(?i)(?-u:\b)(?:increas[a-z]*|ris(?:e|es|en|ing)|rose|gr(?:ew|ows?|own|owth)|gain(?:s|ed)?|profit|surplus|up|",
                r"higher|more|greater|larger|longer|faster|older|later|above|north|east)(?-u:\b)",
            ))
        });
        static DOWN: LazyLock<Regex> = LazyLock::new(|| {
            pattern(concat!(
                r"(?i)(?-u:\b)(?:decreas[a-z]*|declin[a-z]*|reduc[a-z]*|f[ae]ll(?:s|en)?|drop(?:s|ped)?|shr[aiu]nks?|los(?:s|t|es?)|",
                r"deficit|down|lower|less|fewer|smaller|shorter|slower|younger|earlier|below|south|west)(?-u:\b)",
            ))
        });
        match (UP.is_match(sentence), DOWN.is_match(sentence)) {
            (true, false) => Some(Self::Up),
            (false, true) => Some(Self::Down),
            _ => None,
        }
    }
}
