//! The graders, and the work of those that compare a reply with a reference.

use atlas_router_core::answer::{Answer, normalise, number, pattern};
use atlas_router_profiler::log::{Grader, Record};
use regex::Regex;
use std::sync::LazyLock;

/// The query's own grader, or the one asked for, or the one that suits what the query brings.
pub(super) fn grader_for(record: &Record, asked: Option<Grader>, has_judge: bool) -> Result<Grader, String> {
    let reference = record.reference.as_deref().map(normalise).filter(|reference| !reference.is_empty());
    let reference = reference.as_deref();
    let has_claims = record.claims.as_ref().is_some_and(|claims| !claims.is_empty());
    let grader = record.grader.or(asked).unwrap_or_else(|| suitable_grader(reference, has_claims));

    if grader == Grader::Claims && !has_claims {
        return Err("the claims grader needs `claims`".into());
    }
    if grader == Grader::Relative && reference.is_none() && !has_judge {
        return Err("give the query a `reference`, or name a --judge".into());
    }
    if !grader.is_judged() {
        check_reference(grader, reference)?;
    } else if !has_judge {
        return Err("its grader needs a --judge".into());
    }
    Ok(grader)
}

/// `reference` is normalised.
fn suitable_grader(reference: Option<&str>, has_claims: bool) -> Grader {
    if has_claims {
        return Grader::Claims;
    }
    let Some(reference) = reference else { return Grader::Relative };
    let is_choice_letter = matches!(reference.as_bytes(), [b'a'..=b'j']);
    if number(reference).is_some() {
        Grader::Numeric
    } else if is_choice_letter {
        Grader::MultipleChoice
    } else {
        Grader::Exact
    }
}

fn check_reference(grader: Grader, reference: Option<&str>) -> Result<(), String> {
    let Some(reference) = reference else {
        return Err("its grader needs a `reference`".into());
    };
    if grader == Grader::Numeric && number(reference).is_none() {
        return Err("the reference is not a number".into());
    }
    if grader == Grader::MultipleChoice && choice(reference).is_none() {
        return Err("the reference is not a choice's letter".into());
    }
    Ok(())
}

/// Whether a reply is right, by a grader that needs no judge.
pub(super) fn accepts(grader: Grader, reply: &str, reference: &str) -> bool {
    let reference = normalise(reference);
    let whole = normalise(reply);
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
    let last = DIGITS.find_iter(text).last()?;
    number(last.as_str())
}

/// The letter of "b", "(b) Paris" or "option b".
fn choice(text: &str) -> Option<&str> {
    static LETTER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:option |choice )?\(?([a-z0-9])(?:$|[).:])"));
    let letter = LETTER.captures(text)?.get(1)?;
    Some(letter.as_str())
}

/// "12" is not in "112", nor "Rome" in "Jerome".
fn holds_as_words(text: &str, part: &str) -> bool {
    let in_word = |c: char| c.is_ascii_alphanumeric();
    for (start, _) in text.match_indices(part) {
        let end = start + part.len();
        let starts_mid_word = text[..start].ends_with(in_word) && part.starts_with(in_word);
        let ends_mid_word = part.ends_with(in_word) && text[end..].starts_with(in_word);
        if !starts_mid_word && !ends_mid_word {
            return true;
        }
    }
    false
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
