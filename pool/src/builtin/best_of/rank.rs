//! Choosing among samples that differ, by another model or by a reward model.

use crate::tool::{DATA_RULE, Run, WebService, instructed, quoted};
use atlas_router_core::{
    Failure, FailureKind, Message, Parameters, Prompt,
    answer::{pattern, without_reasoning},
    text::shorten,
};
use regex::Regex;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use std::sync::LazyLock;

/// Of the question, and of each sample. A worked answer fits, and sixteen of them fit a usual window.
const TEXT_BYTES: usize = 8000;
/// Room for a verifier that reasons first.
const VERDICT_TOKENS: u32 = 2000;
const VERIFY: &str =
    "Check each attempt at the question, and decide which is best. End your reply with \"Best: attempt N\".";

pub(super) enum Ranker {
    /// A model of the pool.
    Verifier(String),
    /// A rerank endpoint, as Cohere, Jina, vLLM and llama.cpp have.
    Scorer { service: Box<WebService>, model: Option<String> },
}

#[derive(Deserialize)]
struct Ranking {
    results: Vec<Score>,
}

#[derive(Deserialize)]
struct Score {
    index: usize,
    relevance_score: f64,
}

impl Ranker {
    /// The position of the best of `texts`.
    pub async fn best(&self, run: &mut Run<'_>, texts: &[&str]) -> Result<usize, Failure> {
        let question = question_of(run.prompt);
        let texts: Vec<&str> = texts.iter().map(|text| with_its_end(without_reasoning(text))).collect();
        match self {
            Self::Verifier(model) => by_verifier(run, model, &question, &texts).await,
            Self::Scorer { service, model } => by_scorer(service, model.as_deref(), &question, &texts).await,
        }
    }
}

/// With its system prompt and the turns before it, which may change what is right.
fn question_of(prompt: &Prompt) -> String {
    if let [only] = prompt.messages.as_slice() {
        return with_its_end(&only.text()).to_owned();
    }
    let (instructions, turns): (Vec<_>, Vec<_>) = prompt.messages.iter().partition(|turn| turn.is_instruction());
    let written = |turns: Vec<&Message>| -> String {
        turns.iter().map(|turn| format!("{}: {}\n", turn.role.label(), turn.text())).collect()
    };
    shorten(&written(instructions), TEXT_BYTES) + with_its_end(&written(turns))
}

/// That is where a reply has its answer, and a conversation its question.
fn with_its_end(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(TEXT_BYTES))..]
}

async fn by_verifier(run: &mut Run<'_>, model: &str, question: &str, texts: &[&str]) -> Result<usize, Failure> {
    let mut shown = vec![quoted("question", question, question.len())];
    shown.extend(texts.iter().zip(1..).map(|(text, number)| quoted(&format!("attempt {number}"), text, TEXT_BYTES)));
    let parameters = Parameters { max_output_tokens: Some(VERDICT_TOKENS), ..Parameters::default() };
    let prompt = Prompt { parameters, ..Prompt::from_query(shown.join("\n")) };
    let verdict = run.ask_helper(model, &instructed(&prompt, &format!("{VERIFY} {DATA_RULE}"))).await?.text;
    let named = attempt_named(without_reasoning(&verdict)).filter(|number| (1..=texts.len()).contains(number));
    Ok(named.ok_or_else(|| FailureKind::NoAnswer.because("the verifier named no attempt"))? - 1)
}

/// In the form that was asked for, or else as the only attempt that it mentions. Its other numbers may be anything.
fn attempt_named(verdict: &str) -> Option<usize> {
    static ASKED_FOR: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)(?:best\W*:\W*attempt\W*|^\W*)(\d+)\W*$"));
    static MENTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)attempt\W*(\d+)"));
    if let Some(found) = ASKED_FOR.captures(verdict) {
        return found[1].parse().ok();
    }
    let mut mentioned = MENTION.captures_iter(verdict).map(|found| found[1].parse().ok());
    let first = mentioned.next()?;
    first.filter(|_| mentioned.all(|other| other == first))
}

pub(super) async fn by_scorer(
    service: &WebService,
    model: Option<&str>,
    question: &str,
    texts: &[&str],
) -> Result<usize, Failure> {
    let mut body = json!({"query": question, "documents": texts});
    if let Some(model) = model {
        body["model"] = model.into();
    }
    let mut request = service.request(Method::POST, service.url.clone())?.json(&body);
    if let Some(key) = service.key()? {
        request = request.bearer_auth(key);
    }
    let ranking: Ranking = service.send(request, |_| None).await?;
    // Of equals, the one that the vote prefers.
    let best = ranking
        .results
        .into_iter()
        .max_by(|a, b| a.relevance_score.total_cmp(&b.relevance_score).then(b.index.cmp(&a.index)));
    best.map(|score| score.index)
        .filter(|index| *index < texts.len())
        .ok_or_else(|| FailureKind::ToolDown.because("the scorer ranked no sample"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_is_read_only_where_it_is_plain() {
        for (verdict, named) in [
            ("Attempt 1 is off by 3.\n**Best: attempt 2**", Some(2)),
            ("2.", Some(2)),
            ("Attempt 2 is the best of the 3. The answer is 1.", Some(2)),
            ("Attempt 2 beats attempt 1", None),
            ("The answer is 1", None),
        ] {
            assert_eq!(attempt_named(verdict), named, "{verdict}");
        }
    }

    #[test]
    fn the_question_comes_with_its_conversation() {
        let turns = [("system", "Use base 8."), ("user", "3+4?"), ("assistant", "7"), ("user", "Plus 1?")];
        let messages = turns.map(|(role, text)| Message::new(atlas_router_core::Role::named(role), text)).into();
        let question = question_of(&Prompt { messages, ..Prompt::default() });
        assert_eq!(question, "system: Use base 8.\nuser: 3+4?\nassistant: 7\nuser: Plus 1?\n");
    }
}
