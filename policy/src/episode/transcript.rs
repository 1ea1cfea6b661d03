//! What has been asked, thought and said so far.

use crate::terms::Estimate;
use atlas_router_core::{Checks, Failure, FailureKind, Prompt, Reply, Usage, answer::Answer};
use std::sync::Arc;

pub struct Transcript<'a> {
    pub prompt: &'a Prompt,
    /// In the order in which the calls were asked for.
    pub exchanges: Vec<Exchange>,
    /// The planner's turns and sub-queries, whose replies are no answer to the request.
    pub workings: Vec<Exchange>,
    /// The strategy's latest thought, until the calls that it asked for have been made.
    pub thought: Option<Thought>,
    /// How many times it has waited for calls, which may have been several at once.
    pub rounds: usize,
    /// The slowest call of each round, added up.
    pub waited_ms: f64,
}

impl Transcript<'_> {
    pub fn all_calls(&self) -> impl DoubleEndedIterator<Item = &Exchange> {
        self.workings.iter().chain(&self.exchanges)
    }

    /// A tool may have written, or the caller has read some of a reply, so no other pair may be called.
    pub fn is_irreversible(&self) -> bool {
        self.all_calls().any(|done| done.result.wrote || done.result.streamed)
    }

    pub fn spent_usd(&self) -> f64 {
        self.all_calls().fold(0.0, |sum, exchange| sum + exchange.result.cost_usd)
    }

    /// Each with its pair's position. That a pair had no answer to a sub-query says nothing against it.
    pub fn failures(&self) -> impl DoubleEndedIterator<Item = (usize, &Failure)> {
        self.all_calls().filter_map(|exchange| {
            let failure = exchange.result.reply.as_ref().err()?;
            let is_telling = exchange.call.is_whole() || failure.kind != FailureKind::NoAnswer;
            is_telling.then_some((exchange.pair(), failure))
        })
    }
}

#[derive(Clone, Debug)]
pub struct Thought {
    /// For each exchange, the chance that its reply is right.
    pub beliefs: Vec<f32>,
    /// The exchange whose reply to give if the episode ends now.
    pub best: Option<usize>,
    pub action: Action,
    /// What the planner thought, and what came of that.
    pub notes: Vec<String>,
    /// What was wrong with the planner's last turn.
    pub format_error: Option<String>,
    /// The planner would have done otherwise with more money or time.
    pub is_constrained: bool,
}

impl Thought {
    /// With nothing weighed.
    pub fn of(action: Action) -> Self {
        Self { beliefs: Vec::new(), best: None, action, notes: Vec::new(), format_error: None, is_constrained: false }
    }

    /// Ahead of the notes that it has.
    pub fn noting(mut self, note: &str) -> Self {
        self.notes.insert(0, note.into());
        self
    }
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Ask these pairs, all at once.
    Route(Vec<Route>),
    /// Ask this pair, and give its reply as it comes.
    Commit(Route),
    /// Give the best reply so far.
    Answer,
    /// Have the planner write its next turn.
    Consult(Route),
    /// Give this, which the planner's last turn holds.
    Compose(Reply),
    /// End with no answer.
    GiveUp,
}

#[derive(Clone, Debug)]
pub struct Route {
    /// The pair, and what is expected of it.
    pub estimate: Estimate,
    pub input: Input,
}

/// What a call asks.
#[derive(Clone, Debug)]
pub enum Input {
    /// The caller's own request.
    Whole,
    SubQuery(Arc<Prompt>),
    /// All that the planner has read and written.
    Turn(Arc<Prompt>),
}

impl Route {
    pub fn whole(estimate: Estimate) -> Self {
        Self { estimate, input: Input::Whole }
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub route: Route,
    /// Any reply to it is the answer, so its text may go to the caller as it comes.
    pub is_final: bool,
    /// It is load that an upstream's trouble adds.
    pub is_retry: bool,
}

impl Call {
    pub fn is_whole(&self) -> bool {
        matches!(self.route.input, Input::Whole)
    }
}

#[derive(Debug)]
pub struct CallResult {
    pub reply: Result<Reply, Failure>,
    /// What the reply comes to. That of a final call is never compared, and so may be left open.
    pub answer: Answer,
    pub checks: Checks,
    pub usage: Usage,
    pub cost_usd: f64,
    /// A log may have none.
    pub latency_ms: Option<f64>,
    /// A tool may have changed something, so the work must not be repeated.
    pub wrote: bool,
    /// Some of the reply has reached the caller, so no other pair can take over.
    pub streamed: bool,
    /// If the pair chose among several samples, the share that gave its answer.
    pub agreement: Option<f64>,
}

impl CallResult {
    /// Of a call that cost nothing.
    pub fn failed(failure: Failure) -> Self {
        let usage = Usage::default();
        Self {
            reply: Err(failure),
            answer: Answer::Missing,
            checks: Checks::default(),
            usage,
            cost_usd: 0.0,
            latency_ms: None,
            wrote: false,
            streamed: false,
            agreement: None,
        }
    }

    /// It has an answer, in a form that the caller can use.
    pub fn is_usable(&self) -> bool {
        self.answer != Answer::Missing && !self.checks.is_malformed()
    }
}

#[derive(Debug)]
pub struct Exchange {
    pub call: Call,
    pub result: CallResult,
}

impl Exchange {
    /// Its position in the profile.
    pub fn pair(&self) -> usize {
        self.call.route.estimate.pair
    }
}
