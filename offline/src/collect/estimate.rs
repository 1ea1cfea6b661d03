//! What calls may cost, before anything is known of their replies.

use super::{journal::Journal, query::PendingQuery};
use atlas_router_core::{Pair, Prompt};
use atlas_router_pool::Pool;
use atlas_router_profiler::log::Grader;

/// A reply of a few paragraphs.
const ASSUMED_OUTPUT_TOKENS: u32 = 300;
/// A judge's instructions, with a few claims or checks.
const INSTRUCTION_TOKENS: f64 = 200.0;
/// Its scores, and a little reasoning.
const VERDICT_TOKENS: f64 = 100.0;

/// Dollars for one run of a pair.
pub(crate) fn of_run(pool: &Pool, pair: &Pair, prompt: &Prompt) -> f64 {
    pool.spec().estimate(pair, &prompt.needs(), reply_tokens(prompt))
}

/// What it takes to complete a query.
#[derive(Default)]
pub(crate) struct Work {
    /// Of pairs, apart from those that the journal holds.
    pub runs: usize,
    pub runs_usd: f64,
    pub judge_usd: f64,
}

impl Work {
    pub fn of(pool: &Pool, query: &PendingQuery, journal: &Journal, judge: Option<&str>) -> Self {
        let mut work = Self::default();
        for pair in query.wanted.iter().filter(|pair| !journal.has(pair, &query.prompt)) {
            work.runs += 1;
            work.runs_usd += of_run(pool, pair, &query.prompt);
        }
        let judge = judge.filter(|model| query.record.allows_model(model));
        if let Some(judge) = judge.filter(|_| work.runs > 0 || query.is_unsettled(true)) {
            work.judge_usd = of_judging(pool, judge, query);
        }
        work
    }

    pub fn usd(&self) -> f64 {
        self.runs_usd + self.judge_usd
    }
}

fn of_judging(pool: &Pool, judge: &str, query: &PendingQuery) -> f64 {
    let reading = |replies: usize| {
        let input = INSTRUCTION_TOKENS + query.prompt.estimated_tokens() as f64;
        pool.spec().token_cost(judge, input + replies as f64 * reply_tokens(&query.prompt), VERDICT_TOKENS)
    };
    let each_alone = (query.wanted.len() + query.ungraded()) as f64 * reading(1);
    match query.grader {
        Grader::Claims => each_alone,
        Grader::Rubric => each_alone + of_run(pool, &Pair::new(judge, None), &query.prompt),
        Grader::Relative | Grader::Consensus => reading(query.wanted.len() + query.record.outcomes.len()),
        _ => 0.0,
    }
}

fn reply_tokens(prompt: &Prompt) -> f64 {
    prompt.parameters.max_output_tokens.map_or(ASSUMED_OUTPUT_TOKENS, |most| most.min(ASSUMED_OUTPUT_TOKENS)).into()
}
