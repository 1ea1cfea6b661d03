//! Markdown and LaTeX that change how an answer looks, and not what it is.

use super::pattern;
use regex::Regex;
use std::sync::LazyLock;

/// These open and close around an answer.
const WRAPPERS: [(&str, &str); 6] = [("*", "*"), ("__", "__"), ("`", "`"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]")];
const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];
/// A box around bold text around a unit.
const MOST_NESTED_STYLES: usize = 3;
/// Each symbol with the one spelling that the parsers know. A longer one comes before any that it starts with.
const SPELLINGS: [(&str, &str); 44] = [
    ("\\left", ""),
    ("\\right", ""),
    ("\\displaystyle", ""),
    ("\\!", ""),
    ("\\,", " "),
    ("\\;", " "),
    ("\\ ", " "),
    ("\\quad", " "),
    ("\\(", ""),
    ("\\)", ""),
    ("{,}", ","),
    ("\\dfrac", "\\frac"),
    ("\\tfrac", "\\frac"),
    ("\\%", "%"),
    ("\\$", "$"),
    ("\\{", "{"),
    ("\\}", "}"),
    ("^{\\circ}", " degree "),
    ("^\\circ", " degree "),
    ("°", " degree "),
    ("\\times", "*"),
    ("\\cdot", "*"),
    ("\\div", "/"),
    ("×", "*"),
    ("·", "*"),
    ("÷", "/"),
    ("−", "-"),
    ("–", "-"),
    ("π", "\\pi "),
    ("√", "\\sqrt "),
    ("∞", "\\infty"),
    ("∪", "\\cup "),
    ("\\emptyset", "{}"),
    ("\\varnothing", "{}"),
    ("∅", "{}"),
    ("²", "^2"),
    ("³", "^3"),
    ("½", " 1/2"),
    ("⅓", " 1/3"),
    ("⅔", " 2/3"),
    ("¼", " 1/4"),
    ("¾", " 3/4"),
    ("\u{a0}", " "),
    ("\u{202f}", " "),
];

/// Without the markup and the full stop around it.
pub(super) fn unwrapped(text: &str) -> &str {
    let mut core = text.trim();
    while let Some(inner) = without_a_layer(core).map(str::trim).filter(|inner| !inner.is_empty()) {
        core = inner;
    }
    core
}

fn without_a_layer(text: &str) -> Option<&str> {
    if let Some(sentence) = text.strip_suffix(['.', '。']) {
        return Some(sentence);
    }
    let inside = |(open, close): (&str, &str)| text.strip_prefix(open)?.strip_suffix(close);
    // Bold may open before the answer, as in "**Answer: 12**", or close after it.
    WRAPPERS
        .into_iter()
        .find_map(inside)
        .or_else(|| text.strip_suffix("**").or(text.strip_prefix("**")).filter(|rest| !rest.contains("**")))
}

/// What its quotes hold.
pub(super) fn quoted(text: &str) -> Option<&str> {
    QUOTES.into_iter().find_map(|(open, close)| text.strip_prefix(open)?.strip_suffix(close))
}

/// A line break and a quote may or may not be escaped, by the language that a string is written in.
pub(super) fn one_way_of_escaping(text: &str) -> String {
    static ESCAPED_QUOTE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\\+(["'])"#));
    if !text.contains(['\n', '\t', '\\']) {
        return text.into();
    }
    ESCAPED_QUOTE.replace_all(text, "$1").replace('\n', "\\n").replace('\t', "\\t")
}

/// With no styles or delimiters inside it, and one spelling for each symbol.
pub(super) fn plain(text: &str) -> String {
    static STYLE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox|boxed|fbox) *\{((?:[^{}]|\{[^{}]*\})*)\}")
    });
    static BOLD: LazyLock<Regex> = LazyLock::new(|| pattern(r"\*\*([^*]+)\*\*"));
    static INLINE_MATHEMATICS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(^|[^\\])\$([^$]*[^$\\ ])\$"));
    let mut text = BOLD.replace_all(text, "$1").into_owned();
    text = INLINE_MATHEMATICS.replace_all(&text, "$1$2").into_owned();
    for _ in 0..MOST_NESTED_STYLES {
        text = STYLE.replace_all(&text, " $1").into_owned();
    }
    if text.contains('\\') || !text.is_ascii() || text.contains("{,}") {
        for (symbol, spelling) in SPELLINGS {
            if text.contains(symbol) {
                text = text.replace(symbol, spelling);
            }
        }
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Equal for the same words. In a formula, case counts and spaces do not.
pub(super) fn folded(text: &str) -> String {
    let words = text.split_whitespace();
    if text.contains(['\\', '=', '^', '<', '>']) {
        return words.collect();
    }
    let lower = words.collect::<Vec<_>>().join(" ").to_lowercase();
    match lower.as_str() {
        // Python's word for JSON's null.
        "none" => "null".into(),
        other => other.strip_prefix("the ").unwrap_or(other).into(),
    }
}
