//! The files that lm-evaluation-harness writes with `--log_samples`: one for each model and task.

use super::{
    json,
    lines::Item,
    record::{Outcome, Record, Score},
    source::{Batch, LogFile},
};
use atlas_router_core::{Json, Pair, Prompt, Usage, answer::Answer, estimate_tokens};
use atlas_router_dialect::{Allowance, chat};
use serde_json::Value;
use std::{collections::BTreeMap, path::Path};

/// The prompt as sent has examples and a chat template, which differ from model to model.
const QUESTION_FIELDS: [&str; 6] = ["question", "Question", "query", "problem", "prompt", "input"];
/// The metrics that mean right or wrong, which are taken before any other that a sample lists.
const PREFERRED_METRICS: [&str; 2] = ["exact_match", "acc"];
/// What the harness writes where its filter found no answer in the reply.
const NO_ANSWER: &str = "[invalid]";
/// A multiple-choice task compares likelihoods and generates nothing. A reply would take a token to name the choice.
const CHOICE_TOKENS: u64 = 1;

/// The samples of one file.
pub(super) struct HarnessFile {
    pair: Pair,
    task: Option<String>,
    /// A task with several filters repeats every sample for each.
    by_filter: BTreeMap<String, Batch>,
}

impl HarnessFile {
    /// `None` if the file is not one of the harness's.
    pub fn recognise(first_line: &str, source: &LogFile, pairs: &[Pair]) -> Result<Option<Self>, String> {
        let sample: Value = serde_json::from_str(first_line).unwrap_or_default();
        if sample.get("doc_id").is_none() || sample.get("resps").is_none() {
            return Ok(None);
        }
        let name = match &source.model {
            Some(model) => model.clone(),
            None => model_in_folder_name(&source.path).unwrap_or_default(),
        };
        let Some(pair) = find_pair(&name, pairs) else {
            return Err(format!(
                "these are lm-evaluation-harness samples, and no model of the pool is named {name}: give them as MODEL=FILE"
            ));
        };
        Ok(Some(Self { pair: pair.clone(), task: task_in_file_name(&source.path), by_filter: BTreeMap::new() }))
    }

    pub fn add(&mut self, item: &Item) -> Result<(), String> {
        let sample: Value = json::parse(&item.text)?;
        let prompt = prompt(&sample).ok_or("the sample has no prompt in `arguments`")?;
        let query = QUESTION_FIELDS.iter().find_map(|field| sample["doc"][field].as_str()).unwrap_or(&prompt.question);
        let Score(score) = score(&sample).ok_or("the sample has no metric from 0 to 1")?;
        let usage = Usage {
            input_tokens: prompt.tokens,
            output_tokens: output_tokens(&sample),
            estimated: true,
            ..Usage::default()
        };
        let outcomes = vec![Outcome::new(&self.pair, score, usage).with_answer(answer(&sample))];
        let record = Record { task: self.task.clone(), query: Some(query.into()), outcomes, ..Record::default() };
        let filter = sample["filter"].as_str().unwrap_or_default();
        self.by_filter.entry(filter.into()).or_default().push((item.line, record));
        Ok(())
    }

    /// A filter that misses an answer marks it wrong, so the one that scores highest has read the replies best.
    pub fn into_best_filter(mut self, path: &Path) -> Batch {
        let scores: Vec<(String, f64)> =
            self.by_filter.iter().map(|(filter, samples)| (filter.clone(), mean_score(samples))).collect();
        let Some((best, _)) = scores.iter().max_by(|a, b| a.1.total_cmp(&b.1)) else { return Batch::new() };
        if scores.len() > 1 {
            let all: Vec<_> = scores.iter().map(|(filter, score)| format!("{filter} {:.0}%", 100.0 * score)).collect();
            tracing::warn!(
                "{}: of its filters ({}), {best} is used. For another, give only that filter's lines",
                path.display(),
                all.join(", ")
            );
        }
        self.by_filter.remove(best).unwrap_or_default()
    }
}

fn mean_score(samples: &Batch) -> f64 {
    let scores = samples.iter().flat_map(|(_, record)| &record.outcomes).filter_map(|outcome| outcome.correct);
    scores.map(Score::get).sum::<f64>() / samples.len() as f64
}

/// The harness names the folder `owner__model`.
fn model_in_folder_name(path: &Path) -> Option<String> {
    let path = path.canonicalize().ok()?;
    let folder = path.parent()?.file_name()?.to_str()?;
    Some(folder.replace("__", "/"))
}

/// The harness names the file `samples_TASK_DATE.jsonl`.
fn task_in_file_name(path: &Path) -> Option<String> {
    let stem = path.file_stem()?.to_str()?;
    let (task, _date) = stem.strip_prefix("samples_")?.rsplit_once('_')?;
    Some(task.into())
}

/// By the whole name, or else by the name without its owner.
fn find_pair<'a>(name: &str, pairs: &'a [Pair]) -> Option<&'a Pair> {
    if let Some(pair) = pairs.iter().find(|pair| pair.is_called(name)) {
        return Some(pair);
    }
    let (_owner, model) = name.rsplit_once('/')?;
    pairs.iter().find(|pair| pair.is_called(model))
}

struct Asked {
    question: String,
    tokens: u64,
}

/// The arguments are either named or in a list. For a model behind a chat API, a list holds the conversation's JSON.
fn prompt(sample: &Value) -> Option<Asked> {
    let arguments = &sample["arguments"];
    let first = arguments["gen_args_0"].get("arg_0").unwrap_or(&arguments[0][0]);
    if let Some(text) = first.as_str() {
        return Some(Asked { question: text.into(), tokens: estimate_tokens(text) });
    }
    let turns = first[0].as_str().map_or_else(|| Some(Json::of(first)), |text| Json::parse(text.to_owned()).ok())?;
    let prompt =
        Prompt { messages: chat::read_messages(&turns, &mut Allowance::unlimited()).ok()?, ..Prompt::default() };
    (!prompt.is_blank()).then(|| Asked { question: prompt.last_user_text().into(), tokens: prompt.estimated_tokens() })
}

fn score(sample: &Value) -> Option<Score> {
    let mut metrics = PREFERRED_METRICS.to_vec();
    if let Some(listed) = sample["metrics"].as_array() {
        metrics.extend(listed.iter().filter_map(Value::as_str));
    }
    let value = metrics.into_iter().find_map(|metric| sample.get(metric))?;
    Score::parse(&value.to_string()).ok()
}

fn answer(sample: &Value) -> Answer {
    let filtered = &sample["filtered_resps"];
    match filtered[0].as_str() {
        Some(NO_ANSWER) => Answer::Missing,
        Some(text) => Answer::in_text(text, ""),
        None => likeliest_choice(filtered).map_or(Answer::Open, |choice| Answer::of(&choice)),
    }
}

fn output_tokens(sample: &Value) -> u64 {
    let Some(filtered) = sample["filtered_resps"][0].as_str() else { return CHOICE_TOKENS };
    let reply = sample["resps"][0][0].as_str().unwrap_or(filtered);
    estimate_tokens(reply)
}

fn likeliest_choice(choices: &Value) -> Option<String> {
    let mut likelihoods: Vec<f64> = Vec::new();
    for choice in choices.as_array()? {
        let likelihood = match &choice[0] {
            Value::String(text) => text.parse().ok()?,
            number => number.as_f64()?,
        };
        likelihoods.push(likelihood);
    }
    let best = (0..likelihoods.len()).max_by(|a, b| likelihoods[*a].total_cmp(&likelihoods[*b]))?;
    Some(format!("choice {best}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn the_prompt_of_a_chat_model_is_its_conversation() {
        let turns = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]);
        for first in [json!("Why?"), json!([turns.to_string()]), turns] {
            assert_eq!(prompt(&json!({"arguments": {"gen_args_0": {"arg_0": first}}})).unwrap().question, "Why?");
        }
    }
}
