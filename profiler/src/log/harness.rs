//! The files that lm-evaluation-harness writes with `--log_samples`: one for each model and task.

use super::{LogFile, Outcome, Record, Score, lines::describe};
use atlas_router_core::{Pair, Usage, answer::Answer, estimate_tokens};
use serde_json::Value;

/// The prompt as sent has examples and a chat template, which differ from model to model.
const QUESTION_FIELDS: [&str; 6] = ["question", "Question", "query", "problem", "prompt", "input"];

pub(super) struct Samples {
    pair: Pair,
    task: Option<String>,
    /// A task with several filters repeats every sample for each.
    filter: Value,
}

impl Samples {
    pub fn recognise(first_line: &str, source: &LogFile, pairs: &[Pair]) -> Result<Option<Self>, String> {
        let sample: Value = serde_json::from_str(first_line).unwrap_or_default();
        if sample.get("doc_id").is_none() || sample.get("resps").is_none() {
            return Ok(None);
        }
        let folder = source
            .path
            .canonicalize()
            .ok()
            .and_then(|path| Some(path.parent()?.file_name()?.to_str()?.replace("__", "/")));
        let name = source.model.clone().or(folder).unwrap_or_default();
        let named = |name: &str| pairs.iter().find(|pair| pair.is_called(name));
        let pair = named(&name).or_else(|| named(name.rsplit('/').next()?)).ok_or_else(|| {
            format!("these are lm-evaluation-harness samples, and no model of the pool is named {name}: give them as MODEL=FILE")
        })?;
        let stem = source.path.file_stem().and_then(|stem| stem.to_str()?.strip_prefix("samples_")?.rsplit_once('_'));
        Ok(Some(Self {
            pair: pair.clone(),
            task: stem.map(|(task, _date)| task.into()),
            filter: sample["filter"].clone(),
        }))
    }

    pub fn record(&self, line: &str) -> Result<Option<Record>, String> {
        let sample: Value = serde_json::from_str(line).map_err(describe)?;
        if sample["filter"] != self.filter {
            return Ok(None);
        }
        let prompt = sample["arguments"]["gen_args_0"]["arg_0"].as_str().or(sample["arguments"][0][0].as_str());
        let prompt = prompt.ok_or("the sample has no prompt in `arguments`")?;
        let query = QUESTION_FIELDS.iter().find_map(|field| sample["doc"][field].as_str()).unwrap_or(prompt);
        let listed = sample["metrics"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let metric = ["exact_match", "acc"].into_iter().chain(listed).find_map(|metric| sample.get(metric));
        let score = metric.and_then(|score| Score::parse(&score.to_string()).ok());
        let Score(score) = score.ok_or("the sample has no metric from 0 to 1")?;
        let (answer, output_tokens) = match sample["filtered_resps"][0].as_str() {
            Some(text) => {
                let answer = if text == "[invalid]" { Answer::Missing } else { Answer::in_reply(text) };
                (answer, estimate_tokens(sample["resps"][0][0].as_str().unwrap_or(text)))
            }
            None => (likeliest_choice(&sample["filtered_resps"]).map_or(Answer::Open, Answer::Value), 1),
        };
        let usage = Usage { input_tokens: estimate_tokens(prompt), output_tokens, cached_tokens: 0, estimated: true };
        let outcomes = vec![Outcome::new(&self.pair, score, usage).with_answer(answer)];
        Ok(Some(Record { task: self.task.clone(), query: Some(query.into()), outcomes, ..Record::default() }))
    }
}

fn likeliest_choice(choices: &Value) -> Option<String> {
    let likelihood = |choice: &Value| choice[0].as_f64().or_else(|| choice[0].as_str()?.parse().ok());
    let likelihoods = choices.as_array()?.iter().map(likelihood).collect::<Option<Vec<f64>>>()?;
    let best = (0..likelihoods.len()).max_by(|a, b| likelihoods[*a].total_cmp(&likelihoods[*b]))?;
    Some(format!("choice {best}"))
}
