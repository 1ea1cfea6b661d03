//! Choosing among samples that differ, by another model or by a reward model.

use crate::tool::{DATA_RULE, Run, WebService, instructed, quoted};
use atlas_router_core::{Failure, FailureKind, Parameters, Prompt, answer::without_reasoning, text::shorten};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

/// Of the question, and of each sample. A worked answer fits, and sixteen of them fit a usual window.
const TEXT_BYTES: usize = 8000;
/// Room for a verifier that reasons first.
const VERDICT_TOKENS: u32 = 2000;
const VERIFY: &str =
    "Check each attempt at the question, and decide which is best. End your reply with that attempt's number.";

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
        let question = shorten(&run.prompt.last_user_text(), TEXT_BYTES);
        let texts: Vec<&str> = texts.iter().map(|text| with_its_end(without_reasoning(text))).collect();
        match self {
            Self::Verifier(model) => by_verifier(run, model, &question, &texts).await,
            Self::Scorer { service, model } => by_scorer(service, model.as_deref(), &question, &texts).await,
        }
    }
}

/// That is where a reply has its answer.
fn with_its_end(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(TEXT_BYTES))..]
}

async fn by_verifier(run: &mut Run<'_>, model: &str, question: &str, texts: &[&str]) -> Result<usize, Failure> {
    let mut shown = vec![quoted("question", question, TEXT_BYTES)];
    shown.extend(texts.iter().zip(1..).map(|(text, number)| quoted(&format!("attempt {number}"), text, TEXT_BYTES)));
    let parameters = Parameters { max_output_tokens: Some(VERDICT_TOKENS), ..Parameters::default() };
    let prompt = Prompt { parameters, ..Prompt::from_query(shown.join("\n")) };
    let verdict = run.ask_helper(model, &instructed(&prompt, &format!("{VERIFY} {DATA_RULE}"))).await?.text;
    let last_number = without_reasoning(&verdict)
        .rsplit(|c: char| !c.is_ascii_digit())
        .find_map(|digits| digits.parse::<usize>().ok());
    let named = last_number.filter(|number| (1..=texts.len()).contains(number));
    Ok(named.ok_or_else(|| FailureKind::NoAnswer.because("the verifier named no attempt"))? - 1)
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
