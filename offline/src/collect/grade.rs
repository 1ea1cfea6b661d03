//! The graders, and the work of those that compare a reply with a reference.

use atlas_router_core::answer::{Answer, normalise, number, pattern};
use atlas_router_profiler::log::{Grader, Record};
use regex::Regex;
use std::sync::LazyLock;

/// The query's own grader, or the one asked for, or the one that suits what the query brings.
pub(super) fn grader_for(record: &Record, asked: Option<Grader>, has_judge: bool) -> Result<Grader, String> {
    let reference = record.reference.as_deref().map(normalise).filter(|reference| !reference.is_empty());
    let has_claims = record.claims.as_ref().is_some_and(|claims| !claims.is_empty());
    let grader = record.grader.or(asked).unwrap_or(match &reference {
        _ if has_claims => Grader::Claims,
        Some(reference) if number(reference).is_some() => Grader::Numeric,
        Some(reference) if matches!(reference.as_bytes(), [b'a'..=b'j']) => Grader::MultipleChoice,
        Some(_) => Grader::Exact,
        None => Grader::Relative,
    });
    match (grader, reference) {
        (Grader::Claims, _) if !has_claims => Err("the claims grader needs `claims`".into()),
        (Grader::Relative, None) if !has_judge => Err("give the query a `reference`, or name a --judge".into()),
        _ if grader.is_judged() && !has_judge => Err("its grader needs a --judge".into()),
        _ if grader.is_judged() => Ok(grader),
        (_, None) => Err("its grader needs a `reference`".into()),
        (Grader::Numeric, Some(text)) if number(&text).is_none() => Err("the reference is not a number".into()),
        (Grader::MultipleChoice, Some(text)) if choice(&text).is_none() => {
            Err("the reference is not a choice's letter".into())
        }
        _ => Ok(grader),
    }
}

pub(super) fn accepts(grader: Grader, reply: &str, reference: &str) -> bool {
    let (reference, whole) = (normalise(reference), normalise(reply));
    let answer = match Answer::in_reply(reply) {
        Answer::Value(value) => value,
        Answer::Open | Answer::Missing => whole.clone(),
    };
    match grader {
        Grader::Numeric => number(&answer).or_else(|| last_number(&answer)) == Some(reference),
        Grader::MultipleChoice => choice(&answer).or_else(|| choice(&whole)) == choice(&reference),
        Grader::Contains => answer == reference || holds_as_words(&whole, &reference),
        _ => answer == reference || whole == reference,
    }
}

fn last_number(text: &str) -> Option<String> {
    static DIGITS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u:\B-)?[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?"));
    number(DIGITS.find_iter(text).last()?.as_str())
}

/// The letter of "b", "(b) Paris" or "option b".
fn choice(text: &str) -> Option<&str> {
    static LETTER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:option |choice )?\(?([a-z0-9])(?:$|[).:])"));
    Some(LETTER.captures(text)?.get(1)?.as_str())
}

/// "12" is not in "112", nor "Rome" in "Jerome".
fn holds_as_words(text: &str, part: &str) -> bool {
    let word = |c: char| c.is_ascii_alphanumeric();
    text.match_indices(part).any(|(at, _)| {
        !(text[..at].ends_with(word) && part.starts_with(word)
            || text[at + part.len()..].starts_with(word) && part.ends_with(word))
    })
}

#[cfg(test)]
mod tests {
    use super::{Grader::*, *};

    #[test]
    fn replies_are_graded_by_value() {
        for (grader, reply, reference, expected) in [
            (Exact, "The capital of Japan is Tokyo.", "Tokyo", true),
            (Exact, "Not Tokyo", "Tokyo", false),
            (Numeric, "Answer: 1,000", "1000.0", true),
            (Numeric, "She had 7. After losing 10 she owes, leaving -3 in all.", "-3", true),
            (Numeric, "Answer: 12\nThat took 3 steps.", "3", false),
            (MultipleChoice, "The answer is (B) Paris", "b", true),
            (MultipleChoice, "B. Paris is on the Seine", "(B)", true),
            (MultipleChoice, "A cat sat", "a", false),
            (Contains, "I would go to New  York. It is large.", "new york", true),
            (Contains, "It is 112 or so, by Jerome", "12", false),
        ] {
            assert_eq!(accepts(grader, reply, reference), expected, "{reply}");
        }
    }

    #[test]
    fn a_query_that_cannot_be_graded_is_refused() {
        let grader = |json: &str| grader_for(&serde_json::from_str(json).unwrap(), None, false);
        assert_eq!(grader(r#"{"reference": 12}"#), Ok(Numeric));
        assert_eq!(grader(r#"{"reference": "b", "grader": "Multiple choice"}"#), Ok(MultipleChoice));
        assert!(grader("{}").unwrap_err().contains("--judge"));
        assert!(grader(r#"{"reference": "x", "grader": "numeric"}"#).unwrap_err().contains("not a number"));
    }
}
