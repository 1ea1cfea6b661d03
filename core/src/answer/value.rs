//! One answer's value, and when two are the same.

use super::{
    MAX_ANSWER_BYTES, collection,
    direction::Direction,
    letter_case::differ_in_case,
    markup, pattern,
    quantity::{PERCENT, Quantity, is_known_unit},
};
use regex::Regex;
use std::{fmt, sync::LazyLock};

/// Room for a JSON reply, or a tool call, of the size that two models might both write.
pub(super) const MAX_VALUE_BYTES: usize = 4000;
/// Bounds the passes over a value, and the stack.
const MAX_DEPTH: usize = 12;
/// "B. Paris" names its choice. More words than this explain it.
const MAX_LABEL_WORDS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    kind: Kind,
    /// The same for every way of writing the value.
    key: String,
    /// What tells equal keys apart, if both have one: a unit, the variable that was solved for, or a choice's label.
    qualifier: String,
    /// As it was written, without any quotes.
    spelling: String,
    /// In quotes, every letter and space counts.
    is_quoted: bool,
    /// Of a change, where the words around its number say so.
    direction: Option<Direction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Number,
    Choice,
    Other,
}

impl Value {
    /// From text that is the answer and nothing else.
    pub fn of(text: &str) -> Self {
        Self::at_depth(text, 0)
    }

    pub(super) fn at_depth(text: &str, depth: usize) -> Self {
        if text.len() > MAX_VALUE_BYTES || depth > MAX_DEPTH {
            return Self::new(Kind::Other, text.trim().into(), String::new()).spelled(text, false);
        }
        let bare = markup::unwrapped(text);
        match markup::quoted(bare) {
            Some(inner) => Self::read(markup::unwrapped(inner), depth).spelled(inner, true),
            None => Self::read(bare, depth).spelled(text, false),
        }
    }

    fn new(kind: Kind, key: String, qualifier: String) -> Self {
        Self { kind, key, qualifier, spelling: String::new(), is_quoted: false, direction: None }
    }

    fn spelled(self, text: &str, is_quoted: bool) -> Self {
        Self { spelling: markup::one_way_of_escaping(text), is_quoted, ..self }
    }

    fn read(text: &str, depth: usize) -> Self {
        if let Some(quantity) = Quantity::plain(text) {
            return quantity.into();
        }
        // Text in quotes must reach the collection as it was written.
        let plain = if text.contains(['"', '\'']) { text.into() } else { markup::plain(text) };
        let plain = markup::unwrapped(&plain);
        let short = Some(plain).filter(|plain| plain.len() <= MAX_ANSWER_BYTES);
        if let Some(value) = short.and_then(|short| Self::choice(short).or_else(|| Self::mathematics(short, depth))) {
            return value;
        }
        let key = collection::key(plain, depth + 1).unwrap_or_else(|| markup::folded(plain));
        Self::new(Kind::Other, key, String::new())
    }

    /// "b", "(B)", "option B", "B. Paris" or "B - Paris".
    fn choice(text: &str) -> Option<Self> {
        static CHOICE: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r"^(?i:option |choice )?(?:\(?([A-Ja-j])\)[.:]?|([A-Ja-j])(?:[.:]|$))(?:\s+(.*))?$")
        });
        static ANOTHER: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"\b[A-Ja-j]\)|(?:^|, |and )[A-Z]\. |^(?:or|and) |^[-+*/=]\s"));
        static LABELLED: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"^([A-J]) (?:[-–—] (\p{L}{2}.*)|\((\p{L}{2}[^()]*)\))$"));
        // "E. coli" is a name.
        static SPECIES: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[A-J]\. \p{Ll}"));
        let text = LABELLED.replace(text, "$1: $2$3");
        let found = CHOICE.captures(&text).filter(|_| !SPECIES.is_match(&text))?;
        let rest = found.get(3).map_or("", |rest| rest.as_str());
        if ANOTHER.is_match(rest) {
            return None;
        }
        let letter = found.get(1).or(found.get(2))?.as_str().to_lowercase();
        // With a full stop the letter may be an initial, as in "J. Smith".
        let may_be_initial = found.get(2).is_some() && rest.split_whitespace().count() <= MAX_LABEL_WORDS;
        Some(Self::new(Kind::Choice, letter, if may_be_initial { markup::folded(rest) } else { String::new() }))
    }

    /// A quantity or a formula, which may be given as "x = ...".
    fn mathematics(text: &str, depth: usize) -> Option<Self> {
        static SOLVED: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([A-Za-z]|\\[a-z]+) *(?:=|\\in\b) *([^=]+)$"));
        let Some(solved) = SOLVED.captures(text) else { return Quantity::of(text).map(Self::from) };
        let mut value = Self::at_depth(&solved[2], depth + 1);
        // Within a list, the names say which value is which.
        if depth > 0 || value.qualifier.is_empty() {
            value.qualifier = format!("{}= {}", &solved[1], value.qualifier).trim_end().into();
        }
        Some(value)
    }

    /// Where the answer is what a program gives, a text is exact even without quotes.
    pub(super) fn into_output(self) -> Self {
        let is_text = match self.kind {
            Kind::Number => !self.qualifier.is_empty() || self.spelling.starts_with('0') && !self.key.starts_with('0'),
            Kind::Choice => false,
            Kind::Other => !self.key.starts_with(['(', '[', '{']) && !["true", "false", "null"].contains(&&*self.key),
        };
        Self { is_quoted: self.is_quoted || is_text, ..self }
    }

    /// A unit or a label may be left out or cut short, and may not differ: "5" is "5 minutes", and "5 seconds" is not.
    pub fn agrees_with(&self, other: &Self) -> bool {
        if self.is_quoted || other.is_quoted {
            return self.spelling == other.spelling;
        }
        let is_opposite = self.direction.zip(other.direction).is_some_and(|(own, other)| own != other);
        let is_other_symbol = self.kind == Kind::Other && differ_in_case(&self.spelling, &other.spelling);
        self.has_value_of(other) && !is_opposite && !is_other_symbol
    }

    /// Takes note of what `text` says around this number: which way it goes, and a unit that follows its box.
    pub(super) fn in_context(self, text: &str) -> Self {
        static AFTER_BOX: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"\\boxed\{[^{}]*\}(?:\$|\\\)|\*\*| )*(([A-Za-z]+)(?: per [a-z]+)?)"));
        if !self.is_number() {
            return self;
        }
        let last_box = text.rfind("\\boxed").filter(|_| self.qualifier.is_empty());
        let words = last_box.and_then(|at| AFTER_BOX.captures(&text[at..])).filter(|words| is_known_unit(&words[2]));
        let with_unit = words.map(|words| Self::of(&format!("{} {}", self.spelling, &words[1])));
        let qualifier = with_unit.filter(|value| value.key == self.key).map(|value| value.qualifier);
        let direction = Direction::of_number(&self.spelling, text);
        Self { direction, qualifier: qualifier.unwrap_or(self.qualifier), ..self }
    }

    /// A reference is known to be right, so more is forgiven: quotes that it lacks, and a percent sign that either lacks.
    pub fn matches(&self, reference: &Self) -> bool {
        if reference.is_quoted {
            return self.spelling == reference.spelling;
        }
        let drops_sign = |percentage: &Self, bare: &Self| {
            bare.qualifier.is_empty() && percentage.in_percent().is_some_and(|percent| percent == bare.key)
        };
        self.has_value_of(reference) || drops_sign(self, reference) || drops_sign(reference, self)
    }

    fn has_value_of(&self, other: &Self) -> bool {
        let mut words = self.qualifier.split_whitespace().zip(other.qualifier.split_whitespace());
        let is_rate = |value: &Self| value.qualifier.split(' ').any(|word| word == "per");
        let has_no_unit = self.qualifier.is_empty() || other.qualifier.is_empty();
        self.key == other.key
            && (has_no_unit || is_rate(self) == is_rate(other))
            && words.all(|(own, other)| own == other)
    }

    fn in_percent(&self) -> Option<String> {
        let share: f64 = self.key.parse().ok().filter(|_| self.qualifier.starts_with(PERCENT))?;
        super::number::rounded(100.0 * share)
    }

    pub fn is_number(&self) -> bool {
        self.kind == Kind::Number
    }

    /// The letter, if this is a choice.
    pub fn letter(&self) -> Option<&str> {
        (self.kind == Kind::Choice).then_some(&self.key)
    }

    pub(super) fn shape(&self) -> usize {
        match self.kind {
            Kind::Number if self.key.bytes().all(|byte| byte.is_ascii_digit()) => 0,
            Kind::Number => 1,
            Kind::Choice | Kind::Other => 2,
        }
    }

    /// Equal for equal items of a collection.
    pub(super) fn as_item(&self) -> String {
        match self.qualifier.as_str() {
            _ if self.is_quoted => format!("{:?}", self.spelling),
            "" | PERCENT => self.key.clone(),
            qualifier => format!("{} {qualifier}", self.key),
        }
    }
}

impl From<Quantity> for Value {
    fn from(quantity: Quantity) -> Self {
        Self::new(if quantity.has_variables { Kind::Other } else { Kind::Number }, quantity.amount, quantity.unit)
    }
}

/// As a log holds it: in the one spelling of its value, if that reads back as the same.
impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_quoted {
            return write!(formatter, "'{}'", self.spelling);
        }
        let has_unit = self.is_number() && !self.qualifier.starts_with(PERCENT) && !self.qualifier.contains('=');
        let usual = if has_unit { format!("{} {}", self.key, self.qualifier) } else { self.key.clone() };
        let usual = usual.trim_end();
        formatter.write_str(if Self::of(usual).agrees_with(self) { usual } else { &self.spelling })
    }
}
