//! Words as a reader sees them, whatever a typesetter has done to them.

use atlas_router_core::answer::pattern;
use regex::{Captures, Regex};
use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
    sync::LazyLock,
};
use unicode_normalization::UnicodeNormalization;

/// Shown only where it breaks a line.
const SOFT_HYPHEN: char = '\u{ad}';
/// Unicode's own hyphen, which pdftotext does not take for one.
const HYPHEN: char = '\u{2010}';

static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\p{L}\p{N}]+"));

/// With ligatures and other presentation forms spelt out, and without soft hyphens.
///
/// The rest is not normalised, since that would turn 10³ into 103, and some Arabic signs into whole phrases.
pub(super) fn plain(text: &str) -> Cow<'_, str> {
    static TYPESET: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"[\u{fb00}-\u{fdef}\u{fe70}-\u{fefc}]|\u{ad}(?:\r?\n)?|\u{2010}"));
    TYPESET.replace_all(text, |found: &Captures| match &found[0] {
        found if found.starts_with(SOFT_HYPHEN) => String::new(),
        found if found.starts_with(HYPHEN) => "-".into(),
        found => found.nfkc().collect(),
    })
}

/// The words of a page that have a hyphen at the end of a line. pdftotext drops every such hyphen, which is right for
/// "reim-bursement", hides the halves of "well-known", and makes "10-20" a wrong number.
pub(super) struct BrokenWords {
    /// For each such word without its hyphen, and each time that the page has it, the length of its first half there.
    breaks: HashMap<String, Vec<Option<usize>>>,
}

impl BrokenWords {
    /// `lines` is the page with its lines as they are set.
    pub fn in_lines(lines: &str) -> Self {
        let mut joined = String::new();
        let mut hyphens = BTreeSet::new();
        for line in lines.lines().map(str::trim) {
            match line.strip_suffix('-') {
                Some(start) => {
                    joined += start;
                    hyphens.insert(joined.len());
                }
                None => joined.extend([line, "\n"]),
            }
        }
        let mut breaks: HashMap<String, Vec<Option<usize>>> = HashMap::new();
        for word in WORD.find_iter(&joined) {
            let first_half = hyphens.range(word.range()).next().map(|at| at - word.start());
            breaks.entry(word.as_str().into()).or_default().push(first_half);
        }
        breaks.retain(|_, places| places.iter().any(Option::is_some));
        Self { breaks }
    }

    /// Joins the words that a typesetter may have broken, and gives the others their hyphens.
    pub fn restore_hyphens(&self, text: &str) -> String {
        static STILL_BROKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r"([\p{L}\p{N}])-\n([\p{L}\p{N}])"));
        let joined = STILL_BROKEN.replace_all(text, "$1$2");
        let mut places: HashMap<&str, _> = self.breaks.iter().map(|(word, places)| (&**word, places.iter())).collect();
        let restored = WORD.replace_all(&joined, |found: &Captures| {
            let word = found.get_match();
            let first_half = places.get_mut(word.as_str()).and_then(|places| *places.next()?);
            let has_its_sign = || joined[..word.start()].trim_end().ends_with('-');
            match first_half.and_then(|length| word.as_str().split_at_checked(length)) {
                Some(("", _)) if has_its_sign() => word.as_str().to_owned(),
                Some((first, second)) if !is_syllable_break(first, second) => format!("{first}-{second}"),
                _ => word.as_str().to_owned(),
            }
        });
        restored.into_owned()
    }

    /// The halves of the joined words in `text`, since only a reader can tell whether they are words themselves.
    pub fn halves_in(&self, text: &str) -> String {
        let halves = WORD.find_iter(text).filter_map(|word| {
            let length = self.breaks.get(word.as_str())?.iter().find_map(|length| *length)?;
            word.as_str().split_at_checked(length).filter(|(first, second)| is_syllable_break(first, second))
        });
        halves.map(|(first, second)| format!("{first} {second} ")).collect()
    }
}

/// A typesetter breaks a word between letters, and never where a capital follows a small one.
fn is_syllable_break(first: &str, second: &str) -> bool {
    let starts_name = first.ends_with(char::is_lowercase) && second.starts_with(char::is_uppercase);
    first.ends_with(char::is_alphabetic) && second.starts_with(char::is_alphabetic) && !starts_name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ligatures_and_soft_hyphens_go_and_other_signs_stay() {
        assert_eq!(plain("o\u{fb03}ce re\u{ad}pay\u{ad}\nment 10³ ½ e\u{2010}mail"), "office repayment 10³ ½ e-mail");
    }

    #[test]
    fn only_a_break_between_syllables_is_joined() {
        let broken = BrokenWords::in_lines("A well-\nknown Anglo-\nSaxon, (10-\n20) years, re-\npaid -\n5");
        let text = broken.restore_hyphens("A wellknown AngloSaxon, (1020) years, re-\npaid 2020");
        assert_eq!(text, "A wellknown Anglo-Saxon, (10-20) years, repaid 2020");
        assert_eq!(broken.halves_in(&text), "well known re paid ");
    }

    #[test]
    fn a_hyphen_goes_back_only_where_it_was() {
        let broken = BrokenWords::in_lines("In 2024 it is 20-\n24 months, 2024 dollars and -\n5 degrees, not 5");
        let text = broken.restore_hyphens("In 2024 it is 2024 months, 2024 dollars and 5 degrees, not 5");
        assert_eq!(text, "In 2024 it is 20-24 months, 2024 dollars and -5 degrees, not 5");
    }
}
