//! Which grader a query gets, and the work of those that compare a reply's text with a reference.

use super::structured::{expected_calls, expected_json};
use atlas_router_core::answer::{Answer, Value, numbers_in, without_reasoning};
use atlas_router_profiler::log::{Grader, Record, Reference};

/// The query's own grader, or the one asked for, or the one that suits what the query brings.
pub(super) fn grader_for(record: &Record, asked: Option<Grader>, has_judge: bool) -> Result<Grader, String> {
    let reference = record.reference.as_ref().filter(|reference| !reference.as_str().trim().is_empty());
    let has_claims = record.claims.as_ref().is_some_and(|claims| !claims.is_empty());
    let has_tests = record.tests.as_ref().is_some_and(|tests| !tests.trim().is_empty());
    let suitable = || match reference {
        _ if has_claims => Grader::Claims,
        _ if has_tests => Grader::Tests,
        Some(reference) => grader_of(reference, record.tools.is_some()),
        None => Grader::Relative,
    };
    let grader = record.grader.or(asked).unwrap_or_else(suitable);
    match grader {
        Grader::Claims if !has_claims => return Err("the claims grader needs `claims`".into()),
        Grader::Tests if !has_tests => return Err("the tests grader needs `tests`".into()),
        Grader::Tests | Grader::Consensus => {}
        Grader::Relative if reference.is_none() && !has_judge => {
            return Err("give the query a `reference`, name a --judge, or choose the grader `consensus`".into());
        }
        _ if grader.is_judged() && !has_judge => return Err("its grader needs a --judge".into()),
        _ if grader.is_judged() => {}
        _ => check_reference(grader, reference.ok_or("its grader needs a `reference`")?)?,
    }
    Ok(grader)
}

fn grader_of(reference: &Reference, has_tools: bool) -> Grader {
    if has_tools && expected_calls(reference).is_some() {
        return Grader::ToolCall;
    }
    let Reference::Text(text) = reference else { return Grader::Json };
    // A sheet holds an object as text.
    if expected_json(reference).is_some_and(|json| json.as_object().is_some_and(|fields| !fields.is_empty())) {
        return Grader::Json;
    }
    let value = expected_value(text);
    // With any more than a letter, "E. coli" would be choice E.
    let is_letter = value.letter().is_some() && text.matches(char::is_alphanumeric).count() == 1;
    if value.is_number() {
        Grader::Numeric
    } else if is_letter {
        Grader::MultipleChoice
    } else {
        Grader::Exact
    }
}

fn check_reference(grader: Grader, reference: &Reference) -> Result<(), String> {
    let value = expected_value(reference.as_str());
    let (is_usable, wanted) = match grader {
        Grader::Numeric => (value.is_number(), "a number"),
        Grader::MultipleChoice => (choice(reference.as_str()).is_some(), "a choice's letter"),
        Grader::Json => (expected_json(reference).is_some(), "JSON"),
        Grader::ToolCall => {
            (expected_calls(reference).is_some(), "a call with `name` and `arguments`, or a list of them")
        }
        _ => return Ok(()),
    };
    if is_usable { Ok(()) } else { Err(format!("the reference is not {wanted}")) }
}

/// A worked solution that marks its answer, with "#### 18" or a box, stands for that answer.
fn expected_value(reference: &str) -> Value {
    if let Some((_, answer)) = reference.rsplit_once("####").filter(|(_, answer)| !answer.trim().contains('\n')) {
        return Value::of(answer.trim());
    }
    match reference.contains("\\boxed{").then(|| Answer::in_text(reference, "")) {
        Some(Answer::Value(value)) => value,
        _ => Value::of(reference.trim()),
    }
}

/// Whether a reply, which comes to `answer`, is right.
pub(super) fn accepts(grader: Grader, reply: &str, answer: &Answer, reference: &str) -> bool {
    let reply = without_reasoning(reply);
    let expected = expected_value(reference);
    let stated = match answer {
        Answer::Value(value) if value.matches(&expected) => return true,
        Answer::Value(value) => Some(value),
        Answer::Open => None,
        Answer::Missing => return grader == Grader::Exact && Value::of(reply).matches(&expected),
    };
    match (grader, stated) {
        (Grader::Numeric, Some(value)) if value.is_number() => false,
        // "2 dozen eggs" is right if 2 is, and "2 or 3" is not.
        (Grader::Numeric, Some(value)) => matches!(&*numbers_in(&value.to_string()), [only] if only.matches(&expected)),
        (Grader::Numeric, None) => numbers_in(reply).last().is_some_and(|last| last.matches(&expected)),
        (Grader::MultipleChoice, _) => {
            let given =
                stated.and_then(|value| value.letter().map(str::to_owned).or_else(|| choice(&value.to_string())));
            given.or_else(|| choice(reply)) == choice(reference)
        }
        (Grader::Contains, _) => holds_as_words(&folded(reply), &folded(reference)),
        _ => Value::of(reply).matches(&expected),
    }
}

/// The letter or digit of "b", "(b) Paris" or "option b".
fn choice(text: &str) -> Option<String> {
    let text = folded(text);
    let text = text.strip_prefix("option ").or(text.strip_prefix("choice ")).unwrap_or(&text);
    let mut characters = text.trim_start_matches(['(', '*']).chars();
    let letter = characters.next().filter(char::is_ascii_alphanumeric)?;
    let is_alone = characters.next().is_none_or(|next| ").:".contains(next));
    let is_another = |word: &str| matches!(word.trim_start_matches('(').as_bytes(), [b'a'..=b'j', b')', ..]);
    (is_alone && !characters.as_str().split(' ').any(is_another)).then(|| letter.into())
}

/// In lower case, with single spaces, and without the punctuation around it.
fn folded(text: &str) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    words.join(" ").to_lowercase().trim_matches(['*', '"', '\'', '`']).trim_end_matches('.').into()
}

/// "12" is not in "112", nor "Rome" in "Jerome".
fn holds_as_words(text: &str, part: &str) -> bool {
    let in_word = |c: char| c.is_ascii_alphanumeric();
    for (start, _) in text.match_indices(part) {
        let end = start + part.len();
        let starts_mid_word = text[..start].ends_with(in_word) && part.starts_with(in_word);
        let ends_mid_word = part.ends_with(in_word) && text[end..].starts_with(in_word);
        if !starts_mid_word && !ends_mid_word && !is_within_number(&text[..start], part, &text[end..]) {
            return true;
        }
    }
    false
}

/// As "12" is within "12.5", "3,12" and "-12".
fn is_within_number(before: &str, part: &str, after: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let follows_digits = before.strip_suffix(['.', ',']).is_some_and(|before| before.ends_with(is_digit));
    let is_negated = before == "-" || before.ends_with(" -");
    let has_more_digits = after.strip_prefix(['.', ',']).is_some_and(|after| after.starts_with(is_digit));
    part.starts_with(is_digit) && (follows_digits || is_negated) || part.ends_with(is_digit) && has_more_digits
}

#[cfg(test)]
mod tests {
    use super::{Grader::*, *};

    #[test]
    fn replies_are_graded_by_value() {
        for (grader, reply, reference, expected) in [
            (Exact, "The capital of Japan is Tokyo.", "Tokyo", true),
            (Exact, "Answer: \"Tokyo\"", "tokyo", true),
            (Exact, "Not Tokyo", "Tokyo", false),
            (Exact, "Answer: ab", "'Ab'", false),
            (Exact, "(0.5, 2)", "So it is $\\boxed{(\\frac12, 2)}$.", true),
            (Numeric, "Answer: 1,000", "1000.0", true),
            (Numeric, "Answer: $18", "She sells 9 eggs.\n9 * 2 = <<9*2=18>>18\n#### 18", true),
            (Numeric, "Answer: 9", "She sells 9 eggs.\n#### 18", false),
            (Numeric, "Answer: 25%", "25", true),
            (Numeric, "Answer: 2 dozen eggs", "2", true),
            (Numeric, "Answer: 2 or 3", "3", false),
            (Numeric, "5 seconds", "5 minutes", false),
            (Numeric, "She had 7. After losing 10 she owes, leaving -3 in all.", "-3", true),
            (Numeric, "Work.\nThe change is -$15.", "15", false),
            (Numeric, "Answer: 12\nThat took 3 steps.", "3", false),
            (Numeric, "<think>It is 3.</think>That is hard.\nI pass.", "3", false),
            (MultipleChoice, "The answer is (B) Paris", "b", true),
            (MultipleChoice, "B. Paris is on the Seine", "(B)", true),
            (Numeric, "Answer: –5", "5", false),
            (Numeric, "Answer: - 5", "5", false),
            (Numeric, "Answer: more than 5", "5", false),
            (Numeric, "Answer: \\ln 5", "5", false),
            (Numeric, "It's $\\frac{1}{3}$.\nThanks", "3", false),
            (MultipleChoice, "A cat sat", "a", false),
            (MultipleChoice, "Answer: (A) and (C)", "a", false),
            (Exact, "E. faecalis is the most common cause.", "E. coli", false),
            (Contains, "It is 12.5 or -12, and not 12,000", "12", false),
            (Contains, "I would go to New  York. It is large.", "new york", true),
            (Contains, "It is 112 or so, by Jerome", "12", false),
        ] {
            assert_eq!(accepts(grader, reply, &Answer::in_text(reply, ""), reference), expected, "{reply}");
        }
    }

    #[test]
    fn a_query_gets_the_grader_that_suits_it_or_is_refused() {
        let grader = |json: &str| grader_for(&serde_json::from_str(json).unwrap(), None, false);
        assert_eq!(grader(r#"{"reference": 12}"#), Ok(Numeric));
        assert_eq!(grader(r#"{"reference": "Nine and nine.\n#### 18"}"#), Ok(Numeric));
        assert_eq!(grader(r#"{"reference": "E. coli"}"#), Ok(Exact));
        assert_eq!(grader(r#"{"reference": "b", "grader": "Multiple choice"}"#), Ok(MultipleChoice));
        assert_eq!(grader(r#"{"reference": {"name": "f", "arguments": {}}}"#), Ok(Json));
        assert_eq!(grader(r#"{"reference": {"name": "f", "arguments": {}}, "tools": []}"#), Ok(ToolCall));
        assert_eq!(grader(r#"{"tests": ["assert f(1)"]}"#), Ok(Tests));
        assert!(grader("{}").unwrap_err().contains("--judge"));
        assert!(grader(r#"{"reference": "x", "grader": "numeric"}"#).unwrap_err().contains("not a number"));
        assert!(grader(r#"{"reference": "x", "grader": "json"}"#).unwrap_err().contains("not JSON"));
    }
}
